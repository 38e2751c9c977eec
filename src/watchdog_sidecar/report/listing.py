"""What matches and why, for `watchdog ps`. Names stand for command lines, which can hold passwords."""

from collections.abc import Iterator
from typing import Any

from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.policy.engine import Policy
from watchdog_sidecar.policy.state import Node, Pool
from watchdog_sidecar.report.status_words import Row, table
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import show_duration, show_size


def list_processes(policy: Policy, now: float) -> dict[str, Any]:
    return {"pools": [{"name": pool.name, "processes": _rows(pool, policy, now)} for pool in policy.pools.values()]}


def _rows(pool: Pool, policy: Policy, now: float) -> list[Row]:
    census = policy.census
    roles, processes = census.pools[pool.name], census.tree.processes
    left = dict(roles.left)
    for pid in roles.places.keys() & census.places.keys() - pool.nodes.keys():
        left[pid] = f"taken by pool {census.places[pid][0]}"
    if runtime := pool.config.runtime:
        for pid, process in processes.items():
            if runtime.name in process.cmdline and pid not in census.places and pid != census.tree.own_pid:
                wraps = any(child.pid in pool.nodes for child in census.tree.subtree(process))
                left.setdefault(pid, f"{'a wrapper: it only starts' if wraps else 'only mentions'} {runtime.name}")
    rows = [_row(processes[pid], "other", why, now) for pid, why in left.items() if pid not in pool.nodes]
    return sorted(rows + [_node_row(node, now) for node in pool.nodes.values()], key=lambda row: row["pid"])


def _row(process: Process, role: str, verdict: str, now: float) -> Row:
    age = round(now - process.started, 1)
    return {"pid": process.pid, "ppid": process.ppid, "name": process.name, "role": role, "age": age} | {
        "rss": None,
        "jobs": None,
        "limits": {},
        "verdict": verdict,
    }


def _node_row(node: Node, now: float) -> Row:
    limits = {level.rule.kind.key: level.limit for level in (*node.levels, *node.job_levels)}
    figures = {"rss": node.rss, "jobs": node.report.jobs if node.report else None, "limits": limits}
    return _row(node.process, node.role.value, _verdict(node), now) | figures


def _verdict(node: Node) -> str:
    if node.role not in (Role.WORKER, Role.JOB):
        return f"left alone: {node.place.why or 'a master is never recycled'}"
    notes = ["orphan"] * node.place.orphan + ["draining"] * node.draining
    notes += ["may not be signalled"] * (node.figures.get("may_signal") is False)
    if node.offence and "dry run" not in node.said:
        notes += [f"held: {why}" for cause, why in node.pool.holds.items() if cause in ("needs_adapter", "unsafe")]
    if node.role is Role.WORKER and not node.ready:
        notes.append("booting" if node.booting else "within boot_time")
    notes += [f"{level.rule.kind.key} unknown" for level in node.levels if None in (level.value, level.limit)]
    return "; ".join([f"would stop: {node.offence}" if node.offence else "ok", *notes])


def show_listing(listing: dict[str, Any]) -> Iterator[str]:
    for pool in listing["pools"]:
        rows = pool["processes"]
        workers = sum(row["role"] == "worker" for row in rows)
        yield f"{pool['name']}: {workers} worker{'s' * (workers != 1)}"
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
