"""Starts, escalates and calls off the stop of one process."""

from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.policy.intake import deny
from watchdog_sidecar.policy.levels import Offence
from watchdog_sidecar.policy.state import Node, Slot, Turn
from watchdog_sidecar.policy.stopping import Stop, describe, steps_for
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.steps import show_steps

VETO_PAUSE = 30.0
_CONFIRMED_FOR = 0.25


def try_stop(node: Node, offence: Offence, turn: Turn) -> bool:
    """Begin the stop, unless the process must first be read again: it may have become something else."""
    if turn.dry_run:
        if node.first_time("dry run"):
            steps = show_steps(steps_for(node, offence, turn))
            message = f"dry run: would stop {describe(node, offence, turn.now)}; with {steps}"
            turn.events.append(Event(node.pool.name, message))
        return True
    if "description" not in node.read_at or turn.now - node.read_at["description"] > _CONFIRMED_FOR:
        node.ask("description", turn)
        return False
    if _kill_job_instead(node, offence, turn):
        return True
    node.stop = Stop(node, offence, turn)
    if group := node.group:
        group.offenders.pop(node.pid, None)
        group.last_stop_at = turn.now
        has_slot = any(slot.replacement is node for slot in group.slots)
        # One that its master retires, on a reload or to scale down, has its successor already or needs none.
        retired = node.draining and group.master and node.pool.config.runtime
        if not has_slot and not retired and not node.pool.config.max_unavailable.is_all:
            group.slots.append(Slot(node, turn.now))
    node.stop.advance(turn)
    return True


def carry_on(node: Node, turn: Turn) -> None:
    """Take a stop under way further, or end a job's process, which never waits for a turn."""
    refusal, hook_succeeded = node.figures.pop("refusal", None), node.figures.pop("hook", None)
    offence, stop = node.offence, node.stop
    if refusal == "denied":
        deny(node, turn)
    if stop is None:
        if offence and node.role is Role.JOB and node.figures.get("may_signal"):
            try_stop(node, offence, turn)
        return
    if refusal == "denied" and stop.signals_sent <= 1:
        _call_off(node)
        return
    if stop.hooked and hook_succeeded is not None:
        hook = node.pool.config.before
        vetoed = hook and hook.veto and not hook_succeeded and not (offence and offence.runaway)
        if vetoed:
            node.vetoed_until = turn.now + VETO_PAUSE
        if vetoed or not offence:
            _call_off(node)
            return
        stop.unhook(turn)
    if offence and offence.is_hard and not _kill_job_instead(node, offence, turn):
        stop.escalate(offence, turn)
    stop.advance(turn)


def _kill_job_instead(worker: Node, offence: Offence, turn: Turn) -> bool:
    """Where a job's process is what breaks a hard limit, the worker can stay and record the failure."""
    jobs = worker.job_processes
    if not offence.is_hard or not jobs:
        return False
    job = max(jobs, key=lambda job: job.rss or 0)
    if offence.rule.kind.scope == "worker" and (worker.rss or 0) > offence.limit:
        return False
    if job.stop:
        job.stop.escalate(offence, turn)
    else:
        job.stop = Stop(job, offence, turn)
    job.stop.advance(turn)
    return True


def _call_off(node: Node) -> None:
    node.stop = None
    if group := node.group:
        group.slots = [slot for slot in group.slots if slot.worker is not node]
        if node.offence:
            group.offenders[node.pid] = node
