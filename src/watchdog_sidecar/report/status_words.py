"""A status in words: the phrases that the page and the terminal share, and the terminal's layout."""

from collections.abc import Callable, Iterator
from typing import Any

from watchdog_sidecar.messages.suspects import Suspect, show_suspects
from watchdog_sidecar.text import printable
from watchdog_sidecar.units import COUNT, counted, show_duration, show_size

Row = dict[str, Any]

SHOWN_WORKERS = 20  # of each pool
SHOWN_RECYCLES = 10
NO_WORKERS = "No worker matches. If they are running, `watchdog ps` says why."
_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 12


def headline(status: Row) -> str:
    dry_run = ", a dry run that signals nothing" if status["dry_run"] else ""
    return f"{status['version']}, up {show_duration(status['uptime'])}{dry_run}"


def pool_summary(pool: Row) -> str:
    counts = pool["recycles"]
    reasons = f" ({', '.join(f'{reason} {count:,}' for reason, count in sorted(counts.items()))})" if counts else ""
    parts = (
        pool["runtime"],
        f"{pool['ready']:,} of {counted(pool['worker_count'], 'worker')} ready",
        memory(pool),
        counted(sum(counts.values()), "recycle") + reasons,
    )
    return ", ".join(filter(None, parts))


def suspects(row: Row) -> str:
    return show_suspects([Suspect(**one) for one in row["suspects"]]) if row["suspects"] else ""


def memory(row: Row) -> str:
    if not (nearest := row["memory"]):
        return _out_of(show_size, row["rss"], None)
    rule = "" if nearest["rule"] == "max_rss" else f" ({nearest['rule']})"
    return f"{'≤ ' * nearest['at_most']}{_out_of(show_size, nearest['used'], nearest['limit'])}{rule}"


def rss_limit(worker: Row) -> int | None:
    """The limit, where it can be drawn beside RSS."""
    nearest = worker["memory"]
    return nearest["limit"] if nearest and nearest["rule"] in ("max_rss", "hard_rss", "max_growth") else None


def worker_cells(worker: Row) -> tuple[str, str, str, str]:
    """Age, jobs, state and top suspect."""
    state = "busy" if worker["state"] == "ready" and worker["busy"] else worker["state"]
    return (
        _out_of(show_duration, worker["age"], worker["max_age"]),
        _out_of(COUNT.show, worker["jobs"], worker["max_jobs"]),
        f"{state} ({worker['broken']})" if worker["broken"] else state,
        _top_suspect(worker),
    )


RECYCLE_HEADS = ("When", "Pool", "PID", "Why", "After", "Stop", "Suspect")


def recycle_cells(row: Row) -> tuple[str, ...]:
    stop = "under way" if row["stop_seconds"] is None else show_duration(row["stop_seconds"])
    return (
        f"{show_duration(max(round(row['ago']), 1))} ago",
        row["pool"],
        f"{row['pid']}{' (job)' * (row['role'] == 'job')}",
        row["offence"],
        show_duration(row["age"]) + ("" if row["jobs"] is None else f", {counted(row['jobs'], 'job')}"),
        stop + (f", {counted(row['interrupted'], 'job')} interrupted" if row["interrupted"] else ""),
        _top_suspect(row),
    )


def _top_suspect(row: Row) -> str:
    return next((f"{one['name']} ({show_size(one['kept'])})" for one in row["suspects"]), "")


def _out_of(show: Callable[[float], str], value: float | None, limit: float | None) -> str:
    return ("-" if value is None else show(value)) + (f" of {show(limit)}" if limit else "")


def show_status(status: Row, everything: bool) -> Iterator[str]:
    yield f"watchdog-sidecar {headline(status)}"
    for pool in status["pools"]:
        lines = [f"held: {hold['message']}" for hold in pool["holds"]]
        lines += [*(f"blind: {rule['message']}" for rule in pool.get("blind", ())), suspects(pool)]
        workers = pool["workers"][: None if everything else SHOWN_WORKERS]
        rows = [(str(one["pid"]), memory(one), _spark(one), *worker_cells(one)) for one in workers]
        lines += table(("PID", "Memory", "RSS", "Age", "Jobs", "State", "Suspect"), rows) if rows else [NO_WORKERS]
        if hidden := pool["worker_count"] - len(workers):
            lines.append(f"and {hidden:,} more, further from their limits; --all shows them")
        yield "\n" + printable(f"{pool['name']}: {pool_summary(pool)}")
        yield from (printable(f"  {line}") for line in lines if line)
    if recycles := status["recycles"][: None if everything else SHOWN_RECYCLES]:
        yield "\nRecent recycles"
        yield from (f"  {line}" for line in table(RECYCLE_HEADS, list(map(recycle_cells, recycles))))


def table(heads: tuple[str, ...], rows: list[Any]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in (map(str.upper, heads), *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _spark(worker: Row) -> str:
    if not (points := worker["history"]):
        return ""
    top = max(rss_limit(worker) or 1, *(rss for _, rss in points))
    moments = (points[0][0] * step / (_SPARK_WIDTH - 1) for step in reversed(range(_SPARK_WIDTH)))
    values = ([rss for ago, rss in points if ago >= moment][-1] for moment in moments)
    return "".join(_BARS[round(rss / top * (len(_BARS) - 1))] for rss in values)
