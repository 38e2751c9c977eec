"""What matches and why, for `watchdog ps`. It shows process names, since command lines can hold passwords."""

from collections.abc import Iterator
from typing import Any

from watchdog_sidecar.report.status_words import Row, show_job, table
from watchdog_sidecar.snapshot import PoolView, ProcessView, Snapshot
from watchdog_sidecar.text import printable
from watchdog_sidecar.units import counted, show_duration, show_size


def list_processes(snapshot: Snapshot) -> dict[str, Any]:
    return {"pools": list(map(_pool, snapshot.pools))}


def _pool(pool: PoolView) -> Row:
    return {
        "name": pool.config.name,
        "observes": pool.config.observes,
        "paused_for": round(pool.paused_for, 1),
        "holds": dict(pool.holds),
        "processes": [process_row(process) for process in sorted(pool.processes, key=lambda one: one.pid)],
    }


def process_row(process: ProcessView) -> Row:
    return {key: getattr(process, key) for key in ("pid", "ppid", "name", "role", "rss", "ceiling")} | {
        "age": round(process.age, 1),
        "jobs": process.report.jobs if process.report else None,
        "oldest_job": oldest_job(process),
        "limits": {limit.rule.kind.key: limit.mark for limit in process.limits},
        "unsafe": process.unsafe,
        "verdict": _verdict(process),
    }


def oldest_job(process: ProcessView) -> Row | None:
    if not process.report or process.job_seconds is None:
        return None
    return {"name": process.report.job, "seconds": round(process.job_seconds, 1), "may_hang": process.may_hang}


def _verdict(process: ProcessView) -> str:
    if process.role == "other":
        return process.why
    if process.role not in ("worker", "job"):
        return f"left alone: {process.why or 'a master is never recycled'}"
    if process.state in ("stopping", "lingering", "killed", "stuck"):
        notes = [f"stopping: {process.offence}"]
    elif process.held:
        notes = [process.offence, f"held: {process.held}"]
    else:
        notes = [f"would stop: {process.offence}" if process.offence else "ok"]
    if process.unsafe and process.ready and not process.offence:
        notes.append("a recycle would be held")
    if process.warning:
        notes.append(process.warning)
    if job := oldest_job(process):
        notes.append(f"in {show_job(job)}")
    if process.orphan:
        notes.append("orphan")
    if process.report and process.report.draining:
        notes.append("draining")
    if process.may_signal is False:
        notes.append("may not be signalled")
    if process.role == "worker" and not process.ready:
        notes.append("booting" if process.booting else "within boot_time")
    notes += (f"{limit.rule.kind.key} unknown" for limit in process.limits if None in (limit.value, limit.mark))
    return "; ".join(notes)


def show_listing(listing: dict[str, Any]) -> Iterator[str]:
    placed = {row["pid"] for pool in listing["pools"] for row in pool["processes"] if row["role"] != "other"}
    for pool in listing["pools"]:
        # With a pool for each app of a runtime, every pool would list the processes of all the others.
        rows = [row for row in pool["processes"] if not (row["pid"] in placed and row["verdict"].startswith("`match`"))]
        workers = counted(sum(row["role"] == "worker" for row in rows), "worker")
        yield printable(f"{pool['name']}: {'; '.join((workers, *_remarks(pool)))}")
        if rows:
            sizes = ["rss", *(key for key in ("uss", "ceiling") if any(row.get(key) for row in rows))]
            heads = "pid", "role", "name", *sizes, "age", "jobs", "verdict"
            yield from (f"  {line}" for line in table(heads, list(_cells(rows, sizes))))


def _remarks(pool: Row) -> Iterator[str]:
    if pool.get("observes"):
        yield "only observed"
    if pool.get("paused_for"):
        yield f"paused for another {show_duration(pool['paused_for'])}"
    for message in pool.get("holds", {}).values():
        if not any(message in row["verdict"] for row in pool["processes"]):
            yield f"held: {message}"
    if "verdict" in pool:
        yield pool["verdict"]


def _cells(rows: list[Row], sizes: list[str]) -> Iterator[tuple[str, ...]]:
    pids = {row["pid"] for row in rows}
    children: dict[int | None, list[Row]] = {}
    for row in reversed(rows):
        children.setdefault(row["ppid"] if row["ppid"] in pids else None, []).append(row)
    pending = [(row, 0) for row in children.get(None, [])]
    while pending:
        row, depth = pending.pop()
        pending += ((child, depth + 1) for child in children.get(row["pid"], []))
        yield (
            f"{'  ' * depth}{row['pid']}",
            row["role"],
            row["name"],
            *("-" if row.get(key) is None else show_size(row[key]) for key in sizes),
            show_duration(row["age"]),
            "-" if row["jobs"] is None else f"{row['jobs']:,}",
            row["verdict"],
        )
