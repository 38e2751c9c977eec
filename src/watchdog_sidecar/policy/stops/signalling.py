"""Walks a process through its stop sequence, and sends each signal to the process or to its parent."""

from math import inf

from watchdog_sidecar.messages.actions import Send
from watchdog_sidecar.messages.events import Advice, Event, Problem
from watchdog_sidecar.messages.readings import DESCRIPTION
from watchdog_sidecar.policy.state.lifecycle import State, Trigger
from watchdog_sidecar.policy.state.limit import BY_HAND_NOW
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.parents import parent_of
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.stopping import Stop
from watchdog_sidecar.policy.stops.announcing import announce, describe, tell_idle_skipped, why_stuck
from watchdog_sidecar.policy.workers.readiness import stop_plan
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.steps import KILL, Signal

STUCK_AFTER = 10.0
# When a stop does not wait for jobs, a signalled worker still gets this long to stop taking new ones before KILL.
_JOB_GRACE = 1.0
_TITLE_READ_EVERY = 0.5


def advance(pool: Pool, member: Member, stop: Stop, step: Step) -> None:
    offence, report = member.verdict.offence, member.report
    stop.asked_parent = None
    if offence and (pool.config.observes or pool.orders.pause_covers(offence, step.now)):
        offence = None  # the stop goes on, but no limit hurries it
    if offence and offence.is_hard and not stop.killed and stop.steps != (KILL,):
        stop.cut_short(step.now)
    stop.runaway.follow(offence, member.pid, step)
    hurried = stop.cause.reason == "no_jobs" or bool(offence and not offence.waits_for_jobs)
    is_denied_waits = stop.runaway.growing and not stop_plan(member, step.discovery.tree).outwaits_runaway
    longest_wait = 0.0 if is_denied_waits else inf
    is_its_only_job = offence and offence.rule.kind.scope == "job" and report and report.busy == 1
    if is_its_only_job or offence == BY_HAND_NOW:
        longest_wait = _JOB_GRACE
    busy = not hurried and _is_busy(member, stop, step)
    while signal := stop.due_signal(member.pid, step, busy=busy, longest_wait=longest_wait):
        # After a wait, read the process again. If that read fails the stop goes on, or a hung worker could never be
        # killed.
        if stop.step_began > stop.began and read_since(member, stop.step_began, step) is None:
            return
        if stop.idle and not hurried and not (report and report.busy is not None) and not stop.presumed_busy:
            tell_idle_skipped(pool, member, step)
        _send(pool, member, stop, signal, step)
        stop.move_on(step.now)
        busy = not hurried and _is_busy(member, stop, step)
        if member.role is Role.WORKER:
            step.save()
        if stop.asked_parent:  # the next signal waits to hear whether this one was refused
            step.wake(member.pid, step.now)
            return
    if stop.is_over and member.life.state is not State.STUCK and step.passed(member.pid, stop.step_began + STUCK_AFTER):
        member.life.on(Trigger.OUTLIVED, step.now)
        step.events.append(Problem(pool.name, why_stuck(member), "stuck"))


def kill_now(pool: Pool, worker: Member, why: str, step: Step) -> None:
    """Cut a running stop short with KILL."""
    if (stop := worker.attempt.stop) and stop.steps != (KILL,):
        step.events.append(Advice(pool.name, f"{worker} cannot linger any longer: {why}"))
        stop.cut_short(step.now)
        advance(pool, worker, stop, step)


def read_since(member: Member, moment: float, step: Step) -> bool | None:
    """Whether the process could be read again after `moment`. None while the reading is awaited."""
    samples = member.samples
    if samples.is_open(DESCRIPTION):
        return None
    if samples.failure(DESCRIPTION) and samples.read_at(DESCRIPTION) > moment:
        return False
    if (samples.value(DESCRIPTION) or -inf) >= moment:
        return True
    samples.ask(member.process, DESCRIPTION, step)
    return None


def _is_busy(member: Member, stop: Stop, step: Step) -> bool:
    if member.runtime and member.runtime.quiet and stop.announced:
        if member.runtime.quiet(member.process, member.report):
            return False
        if step.passed(member.pid, member.samples.read_at(DESCRIPTION) + _TITLE_READ_EVERY):
            read_since(member, step.now, step)
        return True
    if member.job_processes:
        return True
    return member.report.busy > 0 if member.report and member.report.busy is not None else stop.presumed_busy


def _send(pool: Pool, member: Member, stop: Stop, signal: Signal, step: Step) -> None:
    group = pool.group_of(member)
    reloads = signal.to_parent and member.runtime and member.runtime.reloads
    is_reloading = signal.to_parent and group and group.is_reloading(member)
    if (member.draining or is_reloading) and not stop.announced and signal != KILL:
        stop.announced = True
        message = f"{describe(member, stop.cause, step.now)}; it is already draining, so no {signal} is sent"
        step.events.append(Event(pool.name, message))
        return
    target = member.process
    if signal.to_parent:
        if pool.parents.why_refused(parent := parent_of(member, step)):
            return
        # A reload stops no master, so even PID 1 may be asked for one.
        if not parent or (step.discovery.protection(parent, pool.config) and not (reloads and parent.pid == 1)):
            message = f"skipping {signal}: the parent of {member} is gone or is never signalled"
            pool.notices.problem(step, "permission", message, topic="parent")
            return
        target = stop.asked_parent = parent
        if reloads and group:
            group.note_reload(step.now)
    elif group:
        pool.parents.note_signal(member, signal == KILL, step)
    send = Send(target, signal.name, member.pid, announce(pool, member, stop, signal, target.pid, step))
    stop.signals_sent, stop.announced = stop.signals_sent + 1, True
    if signal != KILL:
        step.actions.append(send)
        return
    # Kill its job processes first, or they would run on as orphans.
    below = _descendants(pool, member, step)
    step.actions += (Send(one.process, "KILL", one.pid, ()) for one in below if one.role is Role.JOB)
    step.actions.append(send)
    step.actions += (Send(one.process, "KILL", one.pid, ()) for one in below if one.role is not Role.JOB)
    if not stop.killed:
        stop.killed, stop.jobs_killed = True, len(member.job_processes)
        member.life.on(Trigger.KILL_SENT, step.now)


def _descendants(pool: Pool, member: Member, step: Step) -> list[Member]:
    """The descendants that are killed with this process.

    Those that started a session of their own were detached on purpose, and are spared. Job processes never are.
    """
    family, tree = (pool.owner_of(member) or member).descendants, step.discovery.tree
    jobs = member.job_processes
    below = {process.pid for one in (member, *jobs) for process in tree.attached(one.process)}
    return [one for one in family.values() if one.pid in below or one in jobs]
