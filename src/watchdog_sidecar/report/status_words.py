"""A status in words: the phrases that the page and the terminal share."""

from collections.abc import Callable, Iterator
from typing import Any

from watchdog_sidecar.messages.suspects import Suspect
from watchdog_sidecar.text import printable
from watchdog_sidecar.units import COUNT, counted, show_duration, show_size

Row = dict[str, Any]

SHOWN_WORKERS = 20  # of each pool
NEAR = 0.85  # the share of a limit above which a worker counts as near it
NO_WORKERS = "no worker matches. If they are running, `watchdog ps` says why"
_LABELS = {
    "config": "config refused",
    "oom": "OOM-killed",
    "crash": "died in a job",
    "killed": "stopped with KILL",
    "interrupted": "work was cut",
    "hang": "a job may hang",
    "unsafe": "cannot be stopped safely",
    "risky": "a recycle can lose work",
    "left_alone": "over a limit",
    "dry_run": "dry run",
    "exit": "exited",
}


def label(kind: str) -> str:
    """The words for a kind of item that needs attention, or for an exit's cause."""
    return _LABELS.get(kind, kind)


def ago(seconds: float) -> str:
    return f"{show_duration(max(round(seconds), 1))} ago"


def headline(status: Row) -> str:
    dry_run = ", a dry run that signals nothing" if status["dry_run"] else ""
    return f"{status['version']}, up {show_duration(status['uptime'])}{dry_run}"


def pool_summary(pool: Row) -> str:
    counts, has_workers = pool["recycles"], pool["worker_count"] > 0
    reasons = f" ({', '.join(f'{reason} {count:,}' for reason, count in sorted(counts.items()))})" if counts else ""
    of_cgroup = pool["memory"] and pool["memory"]["with"] == "cgroup"
    parts = (
        pool["runtime"],
        f"{pool['ready']:,} of {counted(pool['worker_count'], 'worker')} ready" if has_workers else "no workers",
        pool["rss"]
        and (f"its cgroup uses {memory(pool)}" if of_cgroup else f"{memory(pool)} with any master and children"),
        counted(sum(counts.values()), "recycle") + reasons,
    )
    return ", ".join(filter(None, parts))


def unlisted_workers(pool: Row, listed: list[Row]) -> str:
    """A phrase for the workers that are not listed. Empty if all are listed."""
    if not (count := pool["worker_count"] - len(listed)):
        return ""
    over = pool.get("over_limit", 0) - sum(bool(worker["broken"]) for worker in listed)
    return f"{count:,} more, {f'{over:,} of them over a limit' if over > 0 else 'further from their limits'}"


def suspects(pool: Row) -> str:
    named = []
    for one in pool["suspects"]:
        date = f" (last seen {ago(one['ago'])})" if one["ago"] else ""
        named.append(f"{Suspect(one['name'], one['kept'], one['jobs'])}{date}")
    return f"{'suspects' if len(named) > 1 else 'suspect'}: {', '.join(named)}" if named else ""


def fullness(nearest: Row | None) -> float:
    return (nearest["used"] or 0) / nearest["limit"] if nearest else 0


def memory(row: Row) -> str:
    if not (nearest := row["memory"]):
        return _out_of(show_size, row["rss"], None)
    notes: tuple[Any, ...] = (
        nearest["rule"] != "max_rss" and nearest["rule"],
        nearest["with"] in ("descendants", "swap") and f"with {nearest['with']}",
        nearest["log_only"] and "only logs",
    )
    figure = f"{'≤ ' if nearest['at_most'] else ''}{_out_of(show_size, nearest['used'], nearest['limit'])}"
    return f"{figure} ({', '.join(filter(None, notes))})" if any(notes) else figure


def chart(worker: Row) -> tuple[list[tuple[int, int]], int | None]:
    """The history of the memory that the worker's nearest limit counts, and that limit if it is a limit on RSS."""
    nearest = worker["memory"] or {}
    of_rss = nearest.get("rule") in ("max_rss", "hard_rss", "max_growth")
    return nearest.get("history") or worker["history"], nearest["limit"] if of_rss else None


_WAITS = {
    "not_ready": "its boot",
    "spare": "a spare",
    "spread": "other replicas",
    "trim": "a trim",
    "turn": "its turn",
}


def state(worker: Row, pool: Row) -> str:
    word = worker["state"]
    if worker["stuck"] or worker["killed"]:
        word = "stuck" if worker["stuck"] else "sent KILL"
    elif worker["lingering"]:
        word = "replaced, finishing its work"
    elif word == "due" and pool["observing"]:
        # A pause holds every worker, but is not shown where nothing is signalled anyway.
        is_held = worker["unsafe"] if pool["pause"] else worker["held"]
        word = "would be held" if is_held else "would be recycled"
    elif word == "due" and worker["held"] and pool["holds"]:
        word = "held"
    elif word == "due" and (wait := worker["wait"]) and wait["cause"] in _WAITS:
        word = f"due, waiting for {_WAITS[wait['cause']]}"
    elif word == "ready" and worker["busy"]:
        word = "busy"
    if worker["broken"]:
        return f"{word} ({worker['broken']})"
    for limit in worker.get("pending", ()):
        word += f", over {limit['rule']} for {_out_of(show_duration, limit['seconds'], limit['for'])}"
    return f"{word}, over {', '.join(worker['logged'])} (only logs)" if worker["logged"] else word


def show_job(job: Row) -> str:
    return f"{job['name'] or 'a job'} for {show_duration(job['seconds'])}"


WORKER_HEADS = ("Age", "Jobs", "Oldest job", "Suspect")


def worker_cells(worker: Row) -> tuple[str, ...]:
    age, job = _out_of(show_duration, worker["age"], worker["max_age"]), worker.get("oldest_job")
    jobs = _out_of(COUNT.show, worker["jobs"], worker["max_jobs"])
    return age, jobs, show_job(job) if job else "", _top_suspect(worker)


RECYCLE_HEADS = ("When", "Pool", "PID", "Why", "After", "Stop", "Verdict")
EXIT_HEADS = ("When", "Pool", "PID", "Cause", "After", "Last size", "Job")


def recycle_cells(row: Row) -> tuple[str, ...]:
    unfinished = "under way" if row["under_way"] else "unknown"
    stop = (
        unfinished if row["stop_seconds"] is None else show_duration(row["stop_seconds"]),
        row["killed"] and "with KILL",
        row["interrupted"] and f"{counted(row['interrupted'], 'job')} interrupted",
        row["job"],
    )
    after = show_duration(row["age"]) + ("" if row["jobs"] is None else f", {counted(row['jobs'], 'job')}")
    suspect, verdict = _top_suspect(row), row.get("verdict")
    evidence = verdict and verdict["words"], suspect and f"suspect: {suspect}"
    return *_who(row), row["offence"], after, ", ".join(filter(None, stop)), "; ".join(filter(None, evidence))


def exit_cells(row: Row) -> tuple[str, ...]:
    size = _out_of(show_size, row["rss"], None)
    return *_who(row), label(row["cause"]), show_duration(row["age"]), size, row["job"] or ""


def _who(row: Row) -> tuple[str, str, str]:
    return ago(row["ago"]), row["pool"], f"{row['pid']} (job)" if row["role"] == "job" else str(row["pid"])


def findings(observed: Row) -> Iterator[tuple[str, str]]:
    """What has been learnt of an observed pool, as pairs of a heading and a phrase."""
    fresh, per_hour, per_job = observed["fresh_rss"], observed["growth_per_hour"], observed["growth_per_job"]
    yield "Observed for", show_duration(max(observed["seconds"], 1))
    yield "A fresh worker", show_size(fresh) if fresh else "not known until a worker starts. Restart one"
    if per_hour is None:
        yield "Growth", "not known until a worker has been watched for a minute"
    else:
        by_job = "; no jobs are reported" if per_job is None else f", {show_size(per_job)} a job"
        yield "Growth", f"{show_size(per_hour)} an hour for each worker{by_job}" if per_hour else "none"
    due = f"; {counted(observed['due'], 'worker')} would be due now" if observed["due"] else ""
    unforeseen = f"; not counting {', '.join(observed['unforeseen'])}" if observed["unforeseen"] else ""
    yield "Present limits", f"would recycle {_how_often(observed['recycles_per_hour'])}{due}{unforeseen}"
    if not (suggestion := observed["suggestion"]):
        yield "Suggested limit", f"none yet. It needs {observed['missing']}"
        return
    sentences: tuple[Any, ...] = (
        f"`{suggestion['rule']}: {suggestion['low'] >> 20}MiB..{suggestion['high'] >> 20}MiB`: {suggestion['why']}",
        f"It would recycle {_how_often(suggestion['recycles_per_hour'])}",
        suggestion["fits"] is False and "Not all workers fit in their cgroup at that size: add `max_pool_memory: 85%`",
        suggestion["limits_jobs"] and "It would also end large jobs: set `max_job_rss` to what they need, or to `off`",
        observed["seconds"] < 86400 and "Trust it once it has seen your busiest hours",
    )
    yield "Suggested limit", ". ".join(filter(None, sentences))


def _how_often(per_hour: float | None) -> str:
    if per_hour is None:
        return "at a rate that is not known yet"
    if per_hour < 1 / (30 * 24):
        return "no worker" if not per_hour else "less than one worker a month"
    return f"a worker about every {show_duration(_roughly(3600 / per_hour))}"


def _roughly(seconds: float) -> float:
    return round(seconds / 60) * 60 if seconds > 300 else max(round(seconds), 1)


def _top_suspect(row: Row) -> str:
    return next((f"{one['name']} ({show_size(one['kept'])})" for one in row["suspects"]), "")


def _out_of(show: Callable[[float], str], value: float | None, limit: float | None) -> str:
    return ("-" if value is None else show(value)) + (f" of {show(limit)}" if limit else "")


def table(heads: tuple[str, ...], rows: list[Any]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in (map(str.upper, heads), *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
