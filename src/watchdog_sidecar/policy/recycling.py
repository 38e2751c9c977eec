"""Takes a worker or a job's process from its turn to its exit: confirmation, hook, signals and their events."""

from dataclasses import replace
from math import inf

from watchdog_sidecar.messages.actions import RunHook, Send
from watchdog_sidecar.messages.events import Advice, Event, Exited, Problem, Recycled, Signalled
from watchdog_sidecar.messages.readings import DESCRIPTION, EVICTION, HOOK, MAY_SIGNAL
from watchdog_sidecar.messages.suspects import show_suspects, suspects_in
from watchdog_sidecar.policy import fleet
from watchdog_sidecar.policy.lifecycle import State, Trigger
from watchdog_sidecar.policy.limit import Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.readiness import inspect_since, stop_plan
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.policy.stopping import Stop
from watchdog_sidecar.runtimes.model import Role, StopPlan
from watchdog_sidecar.steps import KILL, Signal, show_steps
from watchdog_sidecar.units import counted, show_duration

VETO_PAUSE = 30.0
STUCK_AFTER = 10.0
_UNCONFIRMED_PAUSE = 1.0
# The host ends a hook at its time-out, but it may first wait behind others. This is for an answer that is lost.
_HOOK_ANSWERED_WITHIN = 20  # time-outs
_EVICTION_ANSWERED_WITHIN = 30.0
# Time for a signalled worker to stop taking jobs, before it is killed for the one that broke a limit.
_JOB_GRACE = 1.0
_TITLE_READ_EVERY = 0.5


def give_turn(pool: Pool, member: Member, offence: Offence, step: Step) -> None:
    if pool.is_dry(step):
        steps = show_steps(_plan(pool, member, offence, step).steps)
        how = "by evicting the pod" if fleet.evicts(pool, member, offence) else f"with {steps}"
        mode = "observing" if pool.config.observes else "dry run"
        event = Event(pool.name, f"{mode}: would stop {_describe(member, offence, step.now)}; {how}")
        pool.notices.once(step, "dry run", event, member.pid)
        return
    member.life.on(Trigger.TURN_CAME, step.now)
    _confirm(pool, member, offence, step)
    if group := pool.group_of(member):
        # One that its master retires, on a reload or to scale down, has its successor already or needs none.
        retired = member.draining and group.master and member.runtime
        group.places.open(member, step, needs_replacement=not retired and not pool.config.max_unavailable.is_all)


def resume(member: Member, stop: Stop, step: Step) -> None:
    member.attempt.stop = stop
    member.life.on(Trigger.RESUMED, step.now)
    if stop.killed:
        member.life.on(Trigger.KILL_SENT, step.now)


def carry_on(pool: Pool, member: Member, step: Step) -> None:
    """For a member that has its turn."""
    offence, stop = member.verdict.offence, member.attempt.stop
    if stop:
        refused = member.samples.value(MAY_SIGNAL) is False and stop.signals_sent == 1
        if (refused or pool.config.observes) and member.life.state is not State.STUCK:
            _call_off(pool, member, step)
        elif not pool.config.observes:
            _advance(pool, member, stop, step)
    elif member.life.state is State.EVICTING:
        _await_eviction(pool, member, offence, step)
    elif pool.config.observes or (offence and pool.orders.pause_covers(offence, step.now)):
        _call_off(pool, member, step)
    elif member.life.state is State.HOOK:
        _await_hook(pool, member, offence, step)
    elif offence:
        _confirm(pool, member, offence, step)
    else:
        _call_off(pool, member, step)


def note_exit(pool: Pool, member: Member, step: Step) -> None:
    stop, report = member.attempt.stop, member.report
    if not stop or not stop.announced:
        return
    interrupted: int | None = 1
    if member.role is Role.WORKER:
        interrupted = stop.jobs_killed or (report.busy if report else None)
        if interrupted is None and member.runtime and member.runtime.job_processes:
            interrupted = 0
    seconds = step.now - stop.began
    message = f"{member} exited in {show_duration(seconds)}"
    if interrupted and member.role is Role.WORKER:
        message += f", with {counted(interrupted, 'job')} interrupted"
    elif interrupted is None and stop.killed:
        message += "; it did not report its jobs, so one may have been cut"
    event = Exited(pool.name, message, member.pid, stop.cause.reason, member.role.value, seconds, interrupted)
    step.events.append(event)
    if pool.config.after:
        step.actions.append(RunHook(pool.config.after, "after", event))


def why_stuck(member: Member) -> str:
    if member.attempt.stop and member.attempt.stop.killed:
        return f"{member} is still there after KILL. It is stuck in the kernel: check its disks and mounts"
    return f"{member} is still there after the last step of `stop`. End the sequence with KILL"


def _call_off(pool: Pool, member: Member, step: Step) -> None:
    member.attempt.stop = None
    member.attempt.hook_done &= member.life.state is State.EVICTING  # a refused eviction does not run it again
    member.life.on(Trigger.CALLED_OFF, step.now)
    step.wake(member.pid, step.now)  # its cause may have cleared
    if group := pool.group_of(member):
        group.places.give_back(member.pid, step)


def _read_since(member: Member, moment: float, step: Step) -> bool | None:
    """Whether the process could be read again after that moment. None while the answer is out."""
    samples = member.samples
    if samples.is_open(DESCRIPTION):
        return None
    if samples.failure(DESCRIPTION) and samples.read_at(DESCRIPTION) > moment:
        return False
    if (samples.value(DESCRIPTION) or -inf) >= moment:
        return True
    samples.ask(member.process, DESCRIPTION, step)
    return None


def _confirm(pool: Pool, member: Member, offence: Offence, step: Step) -> None:
    """Had it become another program, it would have lost its place in the pool with this very reading."""
    confirmed = _read_since(member, member.life.since, step)
    # With nothing else to go by, a child that cannot be read may make a master of it.
    if confirmed and member.pid in step.discovery.unread.values():
        confirmed = bool(member.runtime or member.placement.supervised or member.report)
    graceful = not (offence.cannot_wait or offence.runaway or fleet.leaves_to_master(pool, member, offence))
    if (graceful and not inspect_since(member, member.life.since, step)) or confirmed is None:
        return
    member.attempt.unconfirmed_until = -inf if confirmed else step.now + _UNCONFIRMED_PAUSE
    hook, plan = pool.config.before, _plan(pool, member, offence, step)
    if not confirmed or (graceful and (plan.hold or plan.wait)):
        _call_off(pool, member, step)
    elif hook and not (member.attempt.hook_done or offence.cannot_wait or member.draining):
        member.life.on(Trigger.HOOK_BEGAN, step.now)
        event = _recycled(pool, member, offence, f"about to recycle {_describe(member, offence, step.now)}", step)
        step.actions.append(RunHook(hook, "before", event, member.process))
        member.samples.expect(member.process, HOOK, step, _HOOK_ANSWERED_WITHIN * hook.timeout)
    elif fleet.evicts(pool, member, offence):
        member.life.on(Trigger.EVICTION_ASKED, step.now)
        member.attempt.evicted_for = offence
        step.actions.append(fleet.eviction(member, plan, step))
        member.samples.expect(member.process, EVICTION, step, _EVICTION_ANSWERED_WITHIN)
    else:
        stop = member.attempt.stop = Stop(offence, plan.steps, step.now, step.now, plan.presumed_busy)
        member.life.on(Trigger.CONFIRMED, step.now)
        _advance(pool, member, stop, step)


def _await_hook(pool: Pool, member: Member, offence: Offence | None, step: Step) -> None:
    if not (offence and offence.cannot_wait) and member.samples.is_open(HOOK):
        return
    hook, urgent = pool.config.before, offence and (offence.runaway or offence.cannot_wait)
    vetoed = hook and hook.veto and not member.samples.value(HOOK) and not urgent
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
    if not cause or (offence and not fleet.evicts(pool, worker, offence)):  # it can no longer wait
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
        message = f"recycling {_describe(worker, cause, step.now)}; evicted the pod{_suspects(worker)}"
        step.events.append(_recycled(pool, worker, cause, message, step))
        _advance(pool, worker, stop, step)


def _suspects(member: Member) -> str:
    return f"; {show_suspects(found)}" if (found := suspects_in(member.report)) else ""


def _plan(pool: Pool, member: Member, offence: Offence, step: Step) -> StopPlan:
    if offence.is_hard:
        return StopPlan((KILL,))
    if member.role is Role.JOB:
        return StopPlan(pool.config.job_stop)
    plan = stop_plan(member, step.discovery.tree)
    return replace(plan, steps=pool.config.stop or plan.steps)


def _advance(pool: Pool, member: Member, stop: Stop, step: Step) -> None:
    offence, report = member.verdict.offence, member.report
    if offence and offence.is_hard and not stop.killed and stop.steps != (KILL,):
        stop.cut_short()
        stop.step_began = step.now
    stop.runaway.follow(offence, member.pid, step)
    hurried = stop.cause.reason == "no_jobs" or bool(offence and (offence.runaway or offence.at_once))
    longest_wait = 0.0 if stop.runaway.growing else inf
    if offence and offence.rule.kind.scope == "job" and report and report.busy == 1:
        longest_wait = _JOB_GRACE
    busy = not hurried and _is_busy(member, stop, step)
    while signal := stop.due_signal(member.pid, step, busy=busy, longest_wait=longest_wait):
        # After a wait it is read again too. If that fails the stop goes on, or a hung worker could never be killed.
        if stop.step_began > stop.began and _read_since(member, stop.step_began, step) is None:
            return
        if stop.idle and not hurried and not (report and report.busy is not None) and not stop.presumed_busy:
            _tell_idle_skipped(pool, member, step)
        _send(pool, member, stop, signal, step)
        stop.move_on(step.now)
        busy = not hurried and _is_busy(member, stop, step)
        if member.role is Role.WORKER:
            step.save()
    if stop.is_over and member.life.state is not State.STUCK and step.passed(member.pid, stop.step_began + STUCK_AFTER):
        member.life.on(Trigger.OUTLIVED, step.now)
        step.events.append(Problem(pool.name, why_stuck(member), "stuck"))


def _is_busy(member: Member, stop: Stop, step: Step) -> bool:
    if member.runtime and member.runtime.quiet and stop.announced:
        if member.runtime.quiet(member.process, member.report):
            return False
        if step.passed(member.pid, member.samples.read_at(DESCRIPTION) + _TITLE_READ_EVERY):
            _read_since(member, step.now, step)
        return True
    if member.job_processes:
        return True
    return member.report.busy > 0 if member.report and member.report.busy is not None else stop.presumed_busy


def _tell_idle_skipped(pool: Pool, member: Member, step: Step) -> None:
    message = (
        f"`idle` did not wait for {member}, since it has no counter file with `busy`. {pool.config.adapter_advice}"
    )
    pool.notices.once(step, "idle", Advice(pool.name, message))


def _send(pool: Pool, member: Member, stop: Stop, signal: Signal, step: Step) -> None:
    group = pool.group_of(member)
    reloads = signal.to_parent and member.runtime and member.runtime.reloads
    is_reloading = reloads and group and group.reloaded_at > member.process.started
    if (member.draining or is_reloading) and not stop.announced and signal != KILL:
        stop.announced = True
        message = f"{_describe(member, stop.cause, step.now)}; it is already draining, so no {signal} is sent"
        step.events.append(Event(pool.name, message))
        return
    target, first_parent = member.process, member.placement.parent
    if signal.to_parent:
        parent = step.discovery.tree.find(member.placement.master or (first_parent.identity if first_parent else None))
        if not parent or step.discovery.protection(parent, pool.config):
            message = f"skipping {signal}: the parent of {member} is gone or is never signalled"
            pool.notices.problem(step, "permission", message, topic="parent")
            return
        target = parent
        if reloads and group:
            group.reloaded_at = step.now
    elif group and (signal == KILL or not member.runtime):  # a runtime's own stop is known to leave the master alive
        pool.parents.note_signal(member, step)
    send = Send(target, signal.name, member.pid, _announce(pool, member, stop, signal, target.pid, step))
    stop.signals_sent += 1
    if signal != KILL:
        step.actions.append(send)
        return
    # Its jobs go first, or they would go on as orphans.
    below = _descendants(pool, member, step)
    step.actions += (Send(one.process, "KILL", one.pid, ()) for one in below if one.role is Role.JOB)
    step.actions.append(send)
    step.actions += (Send(one.process, "KILL", one.pid, ()) for one in below if one.role is not Role.JOB)
    if not stop.killed:
        stop.killed, stop.jobs_killed = True, len(member.job_processes)
        member.life.on(Trigger.KILL_SENT, step.now)


def _descendants(pool: Pool, member: Member, step: Step) -> list[Member]:
    if not (owner := pool.owner_of(member)):
        return list(member.descendants.values())
    below = step.discovery.tree.subtree(member.process)[1:]
    return [owner.descendants[process.pid] for process in below if process.pid in owner.descendants]


def _announce(pool: Pool, member: Member, stop: Stop, signal: Signal, pid: int, step: Step) -> tuple[Event, ...]:
    if stop.announced:
        offence = member.verdict.offence
        at = f", at {offence}" if offence and (offence.at_once or offence.runaway) else ""
        message = f"{member} is still there after {show_duration(step.now - stop.began)}{at}; sent {signal}"
        return (Signalled(pool.name, message, pid, signal.name),)
    stop.announced = True
    verb = "ending" if member.role is Role.JOB else "recycling"
    message = f"{verb} {_describe(member, stop.cause, step.now)}; sent {signal}{_suspects(member)}"
    return _recycled(pool, member, stop.cause, message, step), Signalled(pool.name, "", pid, signal.name)


def _describe(member: Member, offence: Offence, now: float) -> str:
    if member.role is Role.JOB:
        return f"job process {member.pid} of worker {member.placement.owner}: {offence}"
    jobs = f" and {counted(member.report.jobs, 'job')}" if member.report else ""
    return f"{member}: {offence}, after {show_duration(now - member.process.started)}{jobs}"


def _recycled(pool: Pool, member: Member, offence: Offence, message: str, step: Step) -> Recycled:
    report, age = member.report, step.now - member.process.started
    figures = member.rss, report.jobs if report else None, age
    return Recycled(
        pool.name, message, member.pid, offence.reason, member.role.value, *figures, str(offence), suspects_in(report)
    )
