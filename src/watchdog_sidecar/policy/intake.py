"""Files a reading with its process."""

from typing import Any

from watchdog_sidecar.messages.events import Worked
from watchdog_sidecar.messages.readings import Figure, Report
from watchdog_sidecar.policy.state import Node, Turn
from watchdog_sidecar.runtimes.model import Role

_UNREADABLE = {
    "smaps": "PSS and USS",
    "swap": "swap",
    "fds": "open descriptors",
    "threads": "threads",
    "cpu_time": "CPU time",
    "rss": "RSS",
}


def take_reading(node: Node, figure: Figure, value: Any, turn: Turn, watching_since: float) -> None:
    # Unchanged figures are not passed on, so the change took one period at most.
    elapsed = max(min(turn.now - node.read_at.get(figure, 0.0), node.period), 1e-3)
    if figure == "rss":
        node.rss_rate = (value - node.rss) / elapsed if value and node.rss else 0.0
        node.pool.budget.rss_total += (value or 0) - (node.rss or 0)
    elif figure == "report" and value and node.role is Role.WORKER:
        _take_report(node, value, elapsed, turn, watching_since)
    elif figure == "may_signal" and not value:
        deny(node, turn)
    if value is None and figure in _UNREADABLE and node.first_time(figure):
        message = (
            f"cannot read {_UNREADABLE[figure]} of {node.role.value} {node.pid}, so rules that need the "
            "figure are not applied to it. Run the watchdog with the workers' uid and gid, or CAP_SYS_PTRACE"
        )
        node.pool.problem(turn, "unreadable", message, topic=figure)
    node.figures[figure] = value
    node.read_at[figure] = turn.now
    if node.asked:
        node.asked = tuple(other for other in node.asked if other != figure)


def deny(node: Node, turn: Turn) -> None:
    node.figures["may_signal"] = False
    if node.role in (Role.WORKER, Role.JOB) and node.first_time("permission"):
        node.pool.problem(turn, "permission", permission_advice(node))


def permission_advice(node: Node) -> str:
    return (
        f"may not signal {node.role.value} {node.pid}, of uid {node.process.uid}. "
        "Run the watchdog as that user, or as root with CAP_KILL"
    )


def _take_report(worker: Node, report: Report, elapsed: float, turn: Turn, watching_since: float) -> None:
    # What was done before the watchdog started would look like a burst of jobs after each restart.
    found_at_start = worker.process.started < watching_since and turn.now - watching_since < turn.interval
    old = worker.report or (report if found_at_start else Report(0))
    jobs, gc_runs = max(report.jobs - old.jobs, 0), max(report.gc_runs - old.gc_runs, 0)
    if jobs or gc_runs:
        gc_seconds = max(report.gc_seconds - old.gc_seconds, 0)
        turn.events.append(Worked(worker.pool.name, "", jobs, gc_runs, gc_seconds))
    if jobs:
        worker.pool.futility.clear("max_time_without_job")
    if report.jobs != old.jobs or not worker.figures.get("report") or report.ready != old.ready:
        worker.progress_at = turn.now
    worker.job_rate = jobs / elapsed
    worker.report = report
