"""Takes a worker or a job's process from its turn to its first signal: confirmation, evidence, hook and eviction."""

from dataclasses import replace
from math import inf

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.messages.actions import RunHook
from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import EVICTION, HOOK, MAY_SIGNAL, Process
from watchdog_sidecar.policy.evidence import gathering
from watchdog_sidecar.policy.state.lifecycle import State, Trigger
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.parents import parent_of
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.stopping import Stop
from watchdog_sidecar.policy.stops import fleet
from watchdog_sidecar.policy.stops.announcing import describe, recycled, recycled_with_evidence
from watchdog_sidecar.policy.stops.signalling import advance, read_since
from watchdog_sidecar.policy.workers.readiness import inspect_since, stop_plan
from watchdog_sidecar.runtimes.model import Role, StopPlan
from watchdog_sidecar.steps import KILL, Signal, show_steps

VETO_PAUSE = 30.0
_UNCONFIRMED_PAUSE = 1.0
# The host ends a hook at its time-out, but the hook may first queue behind others. This deadline is for a lost answer.
_HOOK_ANSWERED_WITHIN = 20  # times the hook's time-out
_EVICTION_ANSWERED_WITHIN = 30.0
_HOOK_FOR_A_SLOW_JOB, _HOOK_FOR_A_LARGE_JOB = 5.0, 1.0


def give_turn(pool: Pool, member: Member, offence: Offence, step: Step) -> None:
    if pool.is_dry(step):
        steps = show_steps(_plan(pool, member, offence, step).steps)
        how = "by evicting the pod" if fleet.evicts(pool, member) else f"with {steps}"
        mode = "observing" if pool.config.observes else "dry run"
        event = Event(pool.name, f"{mode}: would stop {describe(member, offence, step.now)}; {how}")
        pool.notices.once(step, "dry run", event, member.pid)
        return
    member.life.on(Trigger.TURN_CAME, step.now)
    _confirm(pool, member, offence, step)
    if group := pool.group_of(member):
        # A worker that its master retires, in a reload or to scale down, already has a successor or needs none.
        retired = member.draining and group.master and member.runtime
        group.places.open(member, step, needs_replacement=not retired and not pool.config.max_unavailable.is_all)


def resume(member: Member, stop: Stop, step: Step) -> None:
    member.attempt.stop = stop
    member.life.on(Trigger.RESUMED, step.now)
    if stop.killed:
        member.life.on(Trigger.KILL_SENT, step.now)


def carry_on(pool: Pool, member: Member, step: Step) -> None:
    """Take the next step in the recycle of a member that has its turn."""
    offence, stop = member.verdict.offence, member.attempt.stop
    if stop:
        refused = member.samples.value(MAY_SIGNAL) is False and stop.signals_sent == 1
        # Observe mode cancels a stop only before its first signal: a half-stopped worker may never take a job again.
        is_unwanted = pool.config.observes and not stop.announced
        if (refused or is_unwanted) and member.life.state is not State.STUCK:
            _call_off(pool, member, step)
        else:
            advance(pool, member, stop, step)
    elif member.life.state is State.EVICTING:
        _await_eviction(pool, member, offence, step)
    elif pool.config.observes or (offence and pool.orders.pause_covers(offence, step.now)):
        _call_off(pool, member, step)
    elif member.life.state is State.HOOK:
        _await_hook(pool, member, offence, step)
    elif offence and member.life.state is State.EXPLAINING:
        _await_evidence(pool, member, offence, step)
    elif offence:
        _confirm(pool, member, offence, step)
    else:
        _call_off(pool, member, step)


def note_refused_parent(pool: Pool, member: Member, parent: Process, step: Step) -> None:
    """Call off the stops that depend on a refused signal to the parent.

    Those are this member's stop, and the stops of other workers that counted on the same reload.
    """
    pool.parents.note_refusal(parent, step)
    pool.notices.problem(step, "permission", pool.parents.why_refused(parent), topic="parent")
    if group := pool.group_of(member):
        group.note_reload(None)
    for one in group.workers.values() if group else [member]:
        stop, refused = one.attempt.stop, 1 if one is member else 0
        if stop and stop.signals_sent == refused and one.life.state is State.STOPPING and not one.draining:
            _call_off(pool, one, step)


def why_parent_bars(pool: Pool, member: Member, offence: Offence, step: Step) -> str:
    """Why the stop cannot be graceful, or "": its first signal is for a parent that may not be signalled."""
    why = pool.parents.why_refused(parent_of(member, step))
    if not why or member.draining:
        return ""
    signals = (one for one in _plan(pool, member, offence, step).steps if isinstance(one, Signal))
    return why if next(signals, KILL).to_parent else ""


def _call_off(pool: Pool, member: Member, step: Step) -> None:
    member.attempt.stop = None
    if member.life.state is not State.EVICTING:  # a refused eviction does not run the hook again
        member.attempt.hook_done = member.attempt.has_evidence = False
    member.life.on(Trigger.CALLED_OFF, step.now)
    step.wake(member.pid, step.now)  # its cause may have cleared
    if group := pool.group_of(member):
        group.places.give_back(member.pid, step)


def _confirm(pool: Pool, member: Member, offence: Offence, step: Step) -> None:
    """Read the process again, then go on to its evidence, hook, eviction or stop.

    If it has become another program, that reading removes it from the pool, so no check for that is needed here.
    """
    confirmed = read_since(member, member.life.since, step)
    # If only the tree shows its role, an unreadable relative leaves that role in doubt. With an unreadable child it may
    # be a master, and with an unreadable parent it may be a job.
    unread = step.discovery.unread
    if confirmed and (member.pid in unread.values() or (member.process.forked and member.process.ppid in unread)):
        confirmed = bool(member.runtime or member.placement.supervised or member.report)
    urgency = member.verdict.urgency
    graceful = urgency < Urgency.RUNAWAY and not fleet.leaves_to_master(pool, member)
    if (graceful and not inspect_since(member, member.life.since, step)) or confirmed is None:
        return
    member.attempt.unconfirmed_until = -inf if confirmed else step.now + _UNCONFIRMED_PAUSE
    hook, plan = pool.config.before, _plan(pool, member, offence, step)
    if not confirmed or (graceful and (plan.hold or plan.wait)):
        _call_off(pool, member, step)
    elif not member.attempt.has_evidence and gathering.is_wanted(pool, member, offence):
        member.life.on(Trigger.ASKED_WHY, step.now)
        _await_evidence(pool, member, offence, step)
    elif hook and _hook_time(member, offence) and not (member.attempt.hook_done or member.draining):
        member.life.on(Trigger.HOOK_BEGAN, step.now)
        event = recycled(pool, member, offence, f"about to recycle {describe(member, offence, step.now)}", step)
        step.actions.append(RunHook(hook, "before", event, member.process))
        member.samples.expect(member.process, HOOK, step, _HOOK_ANSWERED_WITHIN * hook.timeout)
    elif fleet.evicts(pool, member):
        member.life.on(Trigger.EVICTION_ASKED, step.now)
        member.attempt.evicted_for = offence
        step.actions.append(fleet.eviction(pool, member, plan, step))
        member.samples.expect(member.process, EVICTION, step, _EVICTION_ANSWERED_WITHIN)
    else:
        stop = member.attempt.stop = Stop(offence, plan.steps, step.now, step.now, plan.presumed_busy)
        member.life.on(Trigger.CONFIRMED, step.now)
        advance(pool, member, stop, step)


def _await_evidence(pool: Pool, member: Member, offence: Offence, step: Step) -> None:
    if gathering.is_complete(pool, member, offence, step):
        member.attempt.has_evidence = True
        member.life.on(Trigger.ANSWERED, step.now)
        _confirm(pool, member, offence, step)


def _hook_time(member: Member, offence: Offence | None) -> float:
    """The longest that the stop waits for the `before` hook. The hook's own time-out applies too."""
    if offence and offence.rule.kind.scope == "job":
        return _HOOK_FOR_A_LARGE_JOB if offence.rule.kind.is_memory else _HOOK_FOR_A_SLOW_JOB
    return inf if member.verdict.urgency < Urgency.PRESSED else 0


def _await_hook(pool: Pool, member: Member, offence: Offence | None, step: Step) -> None:
    hook, urgency = pool.config.before, member.verdict.urgency
    if member.samples.is_open(HOOK) and not step.passed(member.pid, member.life.since + _hook_time(member, offence)):
        return
    vetoed = hook and hook.veto and not member.samples.value(HOOK) and urgency < Urgency.RUNAWAY
    if vetoed:
        member.attempt.vetoed_until = step.now + VETO_PAUSE
    if vetoed or not offence:
        _call_off(pool, member, step)
    else:
        member.attempt.hook_done = True
        member.life.on(Trigger.HOOK_ENDED, step.now)
        _confirm(pool, member, offence, step)


def _await_eviction(pool: Pool, worker: Member, offence: Offence | None, step: Step) -> None:
    cause, samples = worker.attempt.evicted_for, worker.samples
    if not cause or (offence and not fleet.evicts(pool, worker)):  # the worker has become too urgent to wait
        _call_off(pool, worker, step)
    elif not samples.is_open(EVICTION):
        refusal = "the API server does not answer" if samples.failure(EVICTION) else samples.value(EVICTION)
        plan = _plan(pool, worker, cause, step)
        fleet.note_eviction(pool, refusal, plan, step)
        if refusal is not None:
            _call_off(pool, worker, step)
            return
        steps = fleet.steps_after_eviction(worker, plan, step)
        stop = worker.attempt.stop = Stop(cause, steps, step.now, step.now, plan.presumed_busy, announced=True)
        worker.life.on(Trigger.CONFIRMED, step.now)
        message = f"recycling {describe(worker, cause, step.now)}; evicted the pod"
        step.events.append(recycled_with_evidence(pool, worker, cause, message, step))
        advance(pool, worker, stop, step)


def _plan(pool: Pool, member: Member, offence: Offence, step: Step) -> StopPlan:
    if offence.is_hard:
        return StopPlan((KILL,))
    if member.role is Role.JOB:
        return StopPlan(pool.config.job_stop)
    plan = stop_plan(member, step.discovery.tree)
    return replace(plan, steps=pool.config.stop or plan.steps)
