"""What matches and why, for `watchdog ps`. Names stand for command lines, which can hold passwords."""

from collections.abc import Iterator
from typing import Any

from watchdog_sidecar.report.status_words import Row, table
from watchdog_sidecar.snapshot import ProcessView, Snapshot
from watchdog_sidecar.units import counted, show_duration, show_size


def list_processes(snapshot: Snapshot) -> dict[str, Any]:
    pools = [(pool.config.name, sorted(pool.processes, key=lambda one: one.pid)) for pool in snapshot.pools]
    return {"pools": [{"name": name, "processes": list(map(_row, processes))} for name, processes in pools]}


def _row(process: ProcessView) -> Row:
    return {key: getattr(process, key) for key in ("pid", "ppid", "name", "role")} | {
        "age": round(process.age, 1),
        "rss": process.rss,
        "jobs": process.report.jobs if process.report else None,
        "limits": {limit.rule.kind.key: limit.mark for limit in process.limits},
        "verdict": _verdict(process),
    }


def _verdict(process: ProcessView) -> str:
    if process.role == "other":
        return process.why
    if process.role not in ("worker", "job"):
        return f"left alone: {process.why or 'a master is never recycled'}"
    if process.state in ("stopping", "killed", "stuck"):
        notes = [f"stopping: {process.offence}"]
    elif process.held:
        notes = [process.offence, f"held: {process.held}"]
    else:
        notes = [f"would stop: {process.offence}" if process.offence else "ok"]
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
    for pool in listing["pools"]:
        rows = pool["processes"]
        workers = sum(row["role"] == "worker" for row in rows)
        yield f"{pool['name']}: {counted(workers, 'worker')}"
        if rows:
            heads = "PID", "ROLE", "NAME", "RSS", "AGE", "JOBS", "VERDICT"
            yield from (f"  {line}" for line in table(heads, list(_cells(rows))))


def _cells(rows: list[Row]) -> Iterator[tuple[str, ...]]:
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
            "-" if row["rss"] is None else show_size(row["rss"]),
            show_duration(row["age"]),
            "-" if row["jobs"] is None else f"{row['jobs']:,}",
            row["verdict"],
        )
