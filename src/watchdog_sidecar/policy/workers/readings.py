"""Stores each reading with its process, and updates the totals that depend on it."""

from typing import Any

from watchdog_sidecar.history import History
from watchdog_sidecar.messages.actions import StopSampling
from watchdog_sidecar.messages.events import Advice, Worked
from watchdog_sidecar.messages.readings import (
    CGROUP,
    CPU_TIME,
    FDS,
    MAY_SIGNAL,
    REPORT,
    RSS,
    SMAPS,
    SWAP,
    THREADS,
    TRIM,
    Failure,
    Figure,
    Report,
)
from watchdog_sidecar.policy.evidence import trims
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role

ACCESS_ADVICE = "Run the watchdog with the workers' uid and gid, or CAP_SYS_PTRACE"


def take_reading(pool: Pool, member: Member, figure: Figure[Any], value: Any, step: Step, began: float) -> None:
    """`began` is when the watchdog started."""
    if figure is REPORT and value and not value.drains:
        _note_adapter_stays_out(pool, member, value, step)
    if figure is REPORT and value and not (value.drains or value.jobs or value.busy):
        value = None  # an adapter that does not know its server counts nothing
    if figure is REPORT and value and member.role is Role.WORKER:
        _take_report(pool, member, value, step, began)
    member.samples.take(figure, value, step.now, member.period)
    if figure is RSS:
        pool.memory.note_size(member)
        if member.role is Role.WORKER and member.rss:
            history = member.progress.history = member.progress.history or History()
            history.note(step.now - member.process.started, member.rss)
    elif figure is TRIM and not isinstance(value, Failure):
        trims.note_answer(pool, member, value, step)
    elif figure is SMAPS:
        pool.memory.note_answer(member)
    # Check the role, since the process may have stopped being a worker after the reading was asked for.
    elif figure is CGROUP and not isinstance(value, Failure) and member.role is Role.WORKER:
        for pid in pool.cgroups.note(member.pid, value, step.now):
            step.wake(pid, step.now)
    elif figure is MAY_SIGNAL and not value and member.role in (Role.WORKER, Role.JOB):
        pool.notices.problem(step, "permission", permission_advice(member), member.pid)
    if value is Failure.UNREADABLE and figure in (RSS, SMAPS, SWAP, FDS, THREADS, CPU_TIME):
        message = f"cannot read {figure.name} of {member}, so rules that need the figure are not applied to it"
        pool.notices.problem(step, "unreadable", f"{message}. {ACCESS_ADVICE}", member.pid, figure.name)


def permission_advice(member: Member) -> str:
    return (
        f"may not signal {member}, of uid {member.process.uid}. Run the watchdog as that user, or as root with CAP_KILL"
    )


def _note_adapter_stays_out(pool: Pool, member: Member, report: Report, step: Step) -> None:
    why = report.why or "it does not know this version or worker class"
    member.progress.stays_out = note = f"the {report.adapter} adapter stays out: {why}"
    pool.notices.once(step, "stays out", Advice(pool.name, f"in {member}, {note}. See docs/adapters.md"))


def _take_report(pool: Pool, worker: Member, report: Report, step: Step, began: float) -> None:
    progress = worker.progress
    # Do not count jobs from before the watchdog started: they would look like a burst after each restart.
    was_there_before = not worker.process.started_since(began) and step.now < began + step.interval
    old = progress.report or (report if was_there_before else Report(0))
    jobs, gc_runs = max(report.jobs - old.jobs, 0), max(report.gc_runs - old.gc_runs, 0)
    if gc_runs:
        step.events.append(Worked(pool.name, "", 0, gc_runs, max(report.gc_seconds - old.gc_seconds, 0)))
    if jobs:
        step.jobs_done[pool.name] = step.jobs_done.get(pool.name, 0) + jobs
        pool.back_off.clear("max_time_without_job", step)
    if report.jobs != old.jobs or report.ready != old.ready or not worker.samples.value(REPORT):
        progress.advanced_at = step.now
    recent_jobs = max(report.jobs - max(old.jobs, report.untold_jobs), 0)
    progress.job_rate = recent_jobs / max(min(step.now - worker.samples.read_at(REPORT), worker.period), 1e-3)
    progress.report = report
    if not (pool.config.explain or progress.is_told_not_to_sample or step.dry_run):
        progress.is_told_not_to_sample = True
        step.actions.append(StopSampling(worker.process))
