"""A status for the terminal."""

from collections.abc import Iterator

from watchdog_sidecar.report import status_words as words
from watchdog_sidecar.report.status_words import Row, table
from watchdog_sidecar.text import printable

_SHOWN_RECYCLES = 10
_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 12


def show_status(status: Row, everything: bool) -> Iterator[str]:
    yield f"watchdog-sidecar {words.headline(status)}"
    yield from map(printable, _attention_lines(status))
    for pool in status["pools"]:
        yield "\n" + printable(f"{pool['name']}: {words.pool_summary(pool)}")
        yield from (printable(f"  {line}") for line in _pool_lines(pool, everything) if line)
    most = None if everything else _SHOWN_RECYCLES
    if recycles := status["recycles"][:most]:
        yield "\nRecent recycles"
        yield from (f"  {line}" for line in table(words.RECYCLE_HEADS, list(map(words.recycle_cells, recycles))))
    if exits := status["exits"]:
        yield "\nExits that the watchdog did not cause"
        yield from (f"  {line}" for line in table(words.EXIT_HEADS, list(map(words.exit_cells, exits))))


def _attention_lines(status: Row) -> Iterator[str]:
    matters = status["attention"]
    for pool in dict.fromkeys(matter["pool"] for matter in matters):
        yield from ("", f"{pool or 'The watchdog'} needs attention")
        yield from (f"  {words.label(one['kind'])}: {one['message']}" for one in matters if one["pool"] == pool)


def _pool_lines(pool: Row, everything: bool) -> Iterator[str]:
    if pool["observed"]:
        yield from (f"{heading.lower():<16} {phrase}" for heading, phrase in words.findings(pool["observed"]))
    yield words.suspects(pool)
    workers = pool["workers"][: None if everything else words.SHOWN_WORKERS]
    rows = [
        (str(one["pid"]), words.state(one, pool), words.memory(one), _spark(one), *words.worker_cells(one))
        for one in workers
    ]
    yield from table(("PID", "State", "Memory", "RSS", *words.WORKER_HEADS), rows) if rows else ()
    if unlisted := words.unlisted_workers(pool, workers):
        yield f"and {unlisted}; --all shows them"


def _spark(worker: Row) -> str:
    points, limit = words.chart(worker)
    if not points:
        return ""
    top = max(limit or 1, *(rss for _, rss in points))
    moments = (points[0][0] * step / (_SPARK_WIDTH - 1) for step in reversed(range(_SPARK_WIDTH)))
    values = ([rss for before, rss in points if before >= moment][-1] for moment in moments)
    return "".join(_BARS[round(rss / top * (len(_BARS) - 1))] for rss in values)
