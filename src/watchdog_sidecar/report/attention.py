"""What an operator should know first, the gravest at the top."""

from collections import Counter
from collections.abc import Iterable, Iterator

from watchdog_sidecar.report.listing import oldest_job
from watchdog_sidecar.report.status_words import NO_WORKERS, Row, ago, show_job
from watchdog_sidecar.snapshot import PoolView, ProcessView, Snapshot
from watchdog_sidecar.units import counted, show_duration, show_size

_LEVELS = {
    **dict.fromkeys(("stalled", "held", "config", "blind", "oom"), "error"),
    **dict.fromkeys(
        (
            "hang",
            "crash",
            "killed",
            "interrupted",
            "unsafe",
            "risky",
            "left_alone",
            "empty",
            "paused",
            "dry_run",
            "observing",
        ),
        "warning",
    ),
}
_NOT_PERMITTED = "signals are not permitted. Run the watchdog as the workers' user, or as root with CAP_KILL"
_RECENT = 3600
_SHOWN_MISTAKES = 3


def attention(snapshot: Snapshot, status: Row, unlisted: list[Row], stalled_for: float) -> list[Row]:
    ends = [*status["recycles"], *status["exits"], *unlisted]
    found: dict[str | None, Iterable[tuple[str, str]]] = {None: _of_the_watchdog(status, stalled_for)}
    for pool in snapshot.pools:
        found[pool.config.name] = *_of_pool(pool, snapshot.dry_run), *_of_recent_ends(pool.config.name, ends)
    rows: list[Row] = [
        {"pool": name, "kind": kind, "level": _LEVELS[kind], "message": message}
        for name, matters in found.items()
        for kind, message in matters
    ]
    return sorted(rows, key=lambda row: list(_LEVELS).index(row["kind"]))


def _of_the_watchdog(status: Row, stalled_for: float) -> Iterator[tuple[str, str]]:
    if stalled_for:
        yield "stalled", f"the loop has stood still for {show_duration(stalled_for)}, and enforces nothing"
    if status["config_error"]:
        mistakes = status["config_error"].splitlines()
        more = f" (and {len(mistakes) - _SHOWN_MISTAKES} more)" if len(mistakes) > _SHOWN_MISTAKES else ""
        outcome = "the last good one stays in force" if status["pools"] else "nothing is watched"
        yield "config", f"{outcome}. {'; '.join(mistakes[:_SHOWN_MISTAKES])}{more}"
    if status["dry_run"]:
        yield "dry_run", "nothing is signalled, so nothing is protected. Start it without `--dry-run` to enforce"


def _of_pool(pool: PoolView, dry_run: bool) -> Iterator[tuple[str, str]]:
    yield from (("held", message) for cause, message in sorted(pool.holds.items()) if cause != "paused")
    yield from (("blind", message) for _, message in sorted(pool.blind.items()))
    if hanging := [worker for worker in pool.processes if worker.may_hang]:
        yield "hang", _hang(hanging)
    # A booting worker's adapter may have yet to report.
    serving = [worker for worker in pool.processes if worker.ready and not worker.leaving]
    risks = Counter(worker.unsafe for worker in serving if worker.unsafe)
    if "permission" not in pool.holds:
        risks.update(_NOT_PERMITTED for worker in serving if worker.may_signal is False)
    for risk, count in risks.items():
        if not any(risk in message for message in pool.holds.values()):
            yield "unsafe", f"{counted(count, 'worker')} would be held at a limit: {risk}"
    if warning := next((worker.warning for worker in serving if worker.warning), ""):
        yield "risky", warning
    yield from (("left_alone", message) for message in pool.left_alone[:_SHOWN_MISTAKES])
    if not pool.workers:
        yield "empty", NO_WORKERS
    if pool.paused_for and not (pool.config.observes or dry_run):
        hard = ", hard limits too" if pool.pauses_hard_limits else ", though hard limits still act"
        left = show_duration(max(round(pool.paused_for), 1))
        yield "paused", f"for {left} more{hard if pool.config.has_hard_limits else ''}. `watchdog resume` ends that"
    if pool.config.observes:
        yield "observing", "nothing is signalled, so it is not protected. Remove `mode: observe` to enforce"


def _hang(workers: list[ProcessView]) -> str:
    worker = max(workers, key=lambda one: one.job_seconds or 0)
    job = _as_text(show_job(oldest_job(worker) or {}))
    others = f", and {counted(len(workers) - 1, 'other worker')} may hang too" if workers[1:] else ""
    return (
        f"worker {worker.pid} has been in {job}. That is far longer than usual{others}. "
        f"`watchdog why {worker.pid}` shows where"
    )


def _of_recent_ends(pool: str, ends: list[Row]) -> Iterator[tuple[str, str]]:
    kinds = {
        "oom": [row for row in ends if row.get("cause") == "oom"],
        "crash": [row for row in ends if row.get("cause") == "crash"],
        "killed": [row for row in ends if row.get("killed")],
        "interrupted": [row for row in ends if row.get("interrupted") and not row["killed"]],
    }
    for kind, rows in kinds.items():
        if recent := [row for row in rows if row["pool"] == pool and row["ago"] < _RECENT]:
            last = recent[0]
            size = f" at {show_size(last['rss'])}" if last["rss"] else ""
            job = f" in {_as_text(last['job'])}" if last.get("job") else ""
            others = f", and {len(recent) - 1} more within the hour" if len(recent) > 1 else ""
            yield kind, f"{last['role']} {last['pid']}{size}{job}, {ago(last['ago'])}{others}"


def _as_text(name: str) -> str:
    """In these messages, backticks mark a command."""
    return name.replace("`", "'")
