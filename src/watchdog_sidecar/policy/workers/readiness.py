"""Tells whether a worker has booted, and asks for the inspections that its runtime needs."""

from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.events import Advice
from watchdog_sidecar.messages.readings import INSPECTION
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import STOP, Evidence, Role, StopPlan, Worker
from watchdog_sidecar.runtimes.node import hides_its_handlers
from watchdog_sidecar.steps import KILL, Signal

_BASELINE_SAVED_WITHIN = 1.0

_HANDLER_ADVICE = "Have it finish its work on that signal, or set `stop` to a signal that it handles"


def restore_baseline(worker: Member, baseline: int | None) -> None:
    worker.readiness.baseline = baseline


def check_readiness(pool: Pool, worker: Member, step: Step) -> None:
    readiness, report, runtime = worker.readiness, worker.report, worker.runtime
    sign = (True if report.jobs else report.ready) if report else None
    if sign is None and runtime:
        seen = _evidence(worker, step.discovery.tree)
        if runtime.inspects and not seen.inspected and not worker.samples.has(INSPECTION):
            return
        sign = runtime.booted(seen)
    overdue = step.passed(worker.pid, worker.process.started + pool.config.boot_time)
    was_booting, readiness.booting = readiness.booting, sign is False
    readiness.ready = sign or (sign is None and overdue)
    if readiness.ready:
        readiness.ready_at = min(readiness.ready_at, step.now)
    # A worker that never gets ready needs a baseline too, so that its further growth can be seen.
    if (readiness.ready and was_booting) or ((readiness.ready or overdue) and readiness.baseline is None):
        readiness.baseline = worker.rss
        step.save(_BASELINE_SAVED_WITHIN)


def note_early_size(worker: Member) -> None:
    worker.readiness.early_peak = max(worker.readiness.early_peak, worker.rss or 0)


def has_adapter(worker: Member) -> bool:
    return bool(worker.runtime and worker.runtime.has_adapter(worker.report))


def stop_plan(worker: Member, tree: Tree) -> StopPlan:
    if not (runtime := worker.runtime):
        return StopPlan(STOP)
    ready, supervised = worker.readiness.ready, worker.placement.supervised
    return runtime.stop_plan(Worker(_evidence(worker, tree), worker.report, ready, supervised, has_adapter(worker)))


def inspect_since(worker: Member, moment: float, step: Step) -> bool:
    """Whether the worker was inspected after `moment`. If not, an inspection is asked for.

    A stop plan may rest on facts that change, so they must be recent.
    """
    runtime = worker.runtime
    if not runtime or not runtime.marker or worker.samples.read_at(INSPECTION) >= moment:
        return True
    worker.samples.ask(worker.process, INSPECTION, step, runtime.marker)
    return False


def keep_inspecting(member: Member, step: Step) -> None:
    """Inspect a process again while its role or readiness is in doubt.

    Each pause is a tenth of the process's age, so one that stays in doubt costs less and less.
    """
    runtime, report = member.runtime, member.report
    if not runtime or not runtime.inspects:
        return
    if member.role is Role.WORKER:
        wanted = not member.readiness.ready and not (report and report.ready is not None)
    else:  # a worker can look like a helper until it has set itself up
        wanted = member.role is Role.UNSURE or (member.role is Role.HELPER and not member.placement.owner)
    if not wanted:
        return
    last = member.samples.read_at(INSPECTION)
    if not member.samples.has(INSPECTION) or step.passed(
        member.pid, last + 0.05 + (last - member.process.started) / 10
    ):
        member.samples.ask(member.process, INSPECTION, step, runtime.marker)


def look_for_handler(pool: Pool, worker: Member, step: Step) -> None:
    """Warn if a worker has no handler for its stop signal.

    Only for a worker with no runtime and no report, where nothing else shows how it takes that signal.
    """
    if worker.role is not Role.WORKER or worker.runtime or worker.report:
        return
    if not worker.samples.has(INSPECTION):
        if worker.readiness.ready or worker.verdict.offence:
            worker.samples.ask(worker.process, INSPECTION, step)
    elif note := missing_handler(pool, worker):
        pool.notices.once(step, "handler", Advice(pool.name, f"{worker} has {note}"))


def missing_handler(pool: Pool, worker: Member) -> str:
    inspection = None if worker.runtime or worker.report else worker.samples.value(INSPECTION)
    first = next((one for one in pool.config.usual_stop if isinstance(one, Signal)), KILL)
    only_logs = all(rule.log_only for rule in (*pool.config.rules, *pool.config.written_job_rules))
    if not inspection or first == KILL or first.to_parent or (only_logs and not pool.config.observes):
        return ""
    if first.name in ("TERM", "INT") and hides_its_handlers(worker.process):
        return (
            f"no handler for {first} that can be seen in Node without `watchdog exec`, so a recycle may cut its work. "
            f"{_HANDLER_ADVICE}"
        )
    if first.name in inspection.caught:
        return ""
    return f"no handler for {first}, so a recycle cuts its work. {_HANDLER_ADVICE}"


def _evidence(worker: Member, tree: Tree) -> Evidence:
    return tree.evidence(worker.process, Role.MASTER if worker.placement.master else None)
