"""A worker is stopped once it has passed every gate in the table at the end of this file, in that order.

A gate answers None for "go", or says what the worker waits for. docs/decisions.md has the same table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import MAY_SIGNAL
from watchdog_sidecar.policy.evidence import trims
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.samples import ANSWERED_WITHIN
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.waits import LOOKED_AT_EVERY, Wait
from watchdog_sidecar.policy.stops import fleet
from watchdog_sidecar.policy.stops.recycling import VETO_PAUSE, why_parent_bars
from watchdog_sidecar.policy.turns import recycle_cost, spares
from watchdog_sidecar.policy.turns.capacity import Capacity
from watchdog_sidecar.policy.turns.replacing import SLOW_STOP
from watchdog_sidecar.policy.workers import supervision
from watchdog_sidecar.policy.workers.readiness import inspect_since, stop_plan
from watchdog_sidecar.policy.workers.readings import permission_advice
from watchdog_sidecar.runtimes.model import Hold, Role
from watchdog_sidecar.units import show_duration, show_size

_RISK_READ_EVERY = 2.0


@dataclass(frozen=True, slots=True)
class Request:
    """A due worker or job process asks for its turn."""

    pool: Pool
    member: Member
    offence: Offence
    capacity: Capacity | None  # its group's capacity; None if it needs no turn in a group
    step: Step

    def wait(self, cause: str, why: str, until: float = inf, *, is_hold: bool = False) -> Wait | None:
        """A wait that lasts until `until`, or None if that time has passed."""
        if until <= self.step.now:
            return None
        return Wait(cause, why, self.step.now + LOOKED_AT_EVERY if until == inf else until, is_hold)

    def hold(self, hold: Hold | None, until: float = inf) -> Wait | None:
        return self.wait(*hold, until, is_hold=True) if hold else None

    def reading(self, what: str) -> Wait | None:
        return self.wait("reading", f"{what} is being read", self.step.now + ANSWERED_WITHIN)


def first_wait(request: Request) -> Wait | None:
    urgency = request.member.verdict.urgency
    closed_to_it = (gate for gate in GATES if gate.passed_by is None or urgency < gate.passed_by)
    return next(filter(None, (gate.check(request) for gate in closed_to_it)), None)


def _not_paused(request: Request) -> Wait | None:
    orders = request.pool.orders
    if not orders.pause_covers(request.offence, request.step.now):
        return None
    return request.hold(Hold("paused", "the pool is paused by hand. `watchdog resume` ends that"), orders.paused_until)


def _may_be_signalled(request: Request) -> Wait | None:
    member = request.member
    if fleet.evicts(request.pool, member):
        return None
    if not member.samples.has(MAY_SIGNAL):
        return request.reading("the permission to signal it")
    return None if member.samples.value(MAY_SIGNAL) else request.hold(Hold("permission", permission_advice(member)))


def _parent_may_be_signalled(request: Request) -> Wait | None:
    pool, member = request.pool, request.member
    why = "" if fleet.evicts(pool, member) else why_parent_bars(pool, member, request.offence, request.step)
    return request.hold(Hold("permission", why)) if why else None


def _can_be_read(request: Request) -> Wait | None:
    return request.hold(unconfirmed(request.member), request.member.attempt.unconfirmed_until)


def _has_had_time_to_boot(request: Request) -> Wait | None:
    """A booting worker may lose its signal, and the stop would then end in KILL."""
    pool, worker = request.pool, request.member
    if not worker.runtime or worker.readiness.ready or fleet.leaves_to_master(pool, worker):
        return None
    if worker.verdict.urgency < Urgency.RUNAWAY:
        return None  # `_has_a_safe_signal` checks the readiness of less urgent workers
    return request.wait("not_ready", f"{worker} is booting", worker.process.started + pool.config.boot_time)


def _has_been_trimmed(request: Request) -> Wait | None:
    until = trims.awaited_until(request.pool, request.member, request.offence, request.step)
    return request.wait("trim", f"{request.member} is giving back the memory that it has freed", until)


def _has_a_safe_signal(request: Request) -> Wait | None:
    pool, worker, step = request.pool, request.member, request.step
    if not worker.runtime or fleet.leaves_to_master(pool, worker):
        return None
    plan, booted_by = stop_plan(worker, step.discovery.tree), worker.process.started + pool.config.boot_time
    if hold := plan.hold:
        inspect_since(worker, step.now - _RISK_READ_EVERY, step)
        if hold.cause == "needs_adapter" and pool.config.runaway and not pool.is_dry(step):
            hold = Hold(hold.cause, f"{hold.message}. A runaway is stopped all the same")
        may_report_until = -inf if hold.cause == "unsafe" else max(booted_by, worker.seen_at + 1)
        return request.wait(*hold, may_report_until) or request.hold(hold, step.now + _RISK_READ_EVERY)
    if not plan.wait:
        return None
    hold = Hold("not_ready", f"{worker} does not get ready. See the server's log for why")
    return request.wait("not_ready", f"{worker} is booting", booted_by + pool.config.boot_time) or request.hold(hold)


def _would_be_replaced(request: Request) -> Wait | None:
    pool, worker, step = request.pool, request.member, request.step
    if worker.role is Role.JOB or fleet.evicts(pool, worker):
        return None
    if worker.runtime and (plan := stop_plan(worker, step.discovery.tree)).is_never_replaced:
        return request.hold(plan.hold)
    if not supervision.advise(pool, worker, step):
        return request.reading("what would start it again")
    return request.hold(supervision.hold(supervision.outlook_of(pool, worker, step.discovery, bool(step.pod))))


def _leaves_its_parent_alive(request: Request) -> Wait | None:
    pool, worker = request.pool, request.member
    if worker.role is Role.JOB or (worker.runtime and worker.placement.supervised) or fleet.evicts(pool, worker):
        return None
    return request.hold(pool.parents.hold(pool.loaded_at))


def _not_vetoed(request: Request) -> Wait | None:
    hold = Hold("veto", f"the `before` hook failed for {request.member}. Trying every {VETO_PAUSE:.0f}s")
    return request.hold(hold, request.member.attempt.vetoed_until)


def _pods_take_turns(request: Request) -> Wait | None:
    pool, member, step = request.pool, request.member, request.step
    if pool.is_dry(step):
        return None
    if fleet.evicts(pool, member):
        if wait := request.hold(fleet.eviction_hold(pool, step), step.eviction.retry_at):
            return wait
        is_asked_for = any(pool.members[pid].life.has_turn for pid in pool.verdict.due)
        return request.wait("turn", "one eviction ends the whole pod, and that is under way") if is_asked_for else None
    until = fleet.spread_until(pool, member, request.offence, step)
    why = f"{member} was over a limit when the config was loaded"
    if wait := request.wait("spread", why, until):
        message = f"{why}; it goes in {show_duration(until - step.now)}, so that replicas take turns"
        pool.notices.once(step, "spread", Event(pool.name, message), member.pid)
    return wait


def _its_recycle_fits(request: Request) -> Wait | None:
    """A worker that keeps growing passes even if its recycle does not fit, since waiting would leave less room."""
    worker = request.member
    if not request.capacity or worker.verdict.has_worsened:
        return None
    if (room := recycle_cost.room_for(request.pool, worker, request.step)) is None:
        return request.reading("its cgroup")
    if (cost := recycle_cost.of_replacing(worker)) <= room:
        return None
    risk = f"replacing {worker} may take {show_size(cost)} for a moment, and its cgroup has only {show_size(room)} left"
    return request.hold(Hold("no_room", f"{risk}. Raise the cgroup's limit"))


def _few_are_down(request: Request) -> Wait | None:
    capacity, worker = request.capacity, request.member
    if not capacity or capacity.has_room(worker):
        return None
    return request.wait("turn", "as many workers are down as max_unavailable allows", capacity.out_of_turn_at(worker))


def _has_its_spare(request: Request) -> Wait | None:
    pool, worker, capacity, step = request.pool, request.member, request.capacity, request.step
    if not capacity or pool.is_dry(step) or (until := _stays_for_others_until(request)) <= step.now:
        return None
    if not capacity.is_last(worker):
        until = min(until, capacity.out_of_turn_at(worker))
    if (is_needed := spares.is_needed_first(pool, capacity.group, worker, step)) is None:
        return request.reading("its cgroup")
    if not is_needed:
        return None
    if spares.is_at_bound(capacity.group) and (wait := _while_others_linger_briefly(request, capacity, until)):
        return wait
    obstacle = spares.obstacle(pool, capacity.group, worker, step)
    return request.hold(obstacle, until) if obstacle else request.wait("spare", "a spare worker is starting", until)


def _while_others_linger_briefly(request: Request, capacity: Capacity, until: float) -> Wait | None:
    """Wait without a hold while other workers have lingered only briefly.

    That is normal in a pool of one: the successor can be due before the old worker has exited.
    """
    slow_at = min(until, capacity.group.last_lingered_at + SLOW_STOP)
    return request.wait("turn", "the pool has all the spares that it may have", slow_at)


def _another_serves(request: Request) -> Wait | None:
    """The last ready worker of several stays, unless `max_unavailable` allows it to go or it is pressed."""
    capacity, worker = request.capacity, request.member
    if not capacity or not capacity.is_last(worker) or capacity.has_room(worker):
        return None
    why = f"{worker} is the last ready one ({request.offence}). It goes when another is ready"
    # If an exited worker has not been replaced, this one might not be either. So it waits without a deadline.
    return request.hold(Hold("last_worker", why), inf if capacity.has_unreplaced else _stays_for_others_until(request))


def _stays_for_others_until(request: Request) -> float:
    """Until when the offender can wait for another worker to serve. One that is pressed for memory cannot wait."""
    verdict = request.member.verdict
    if verdict.urgency < Urgency.PRESSED:
        return inf
    return verdict.offending_since + request.pool.config.max_defer if request.offence.rule.kind.scope == "job" else -inf


def unconfirmed(member: Member) -> Hold:
    return Hold("unconfirmed", f"{member} or its child cannot be read, so it may be no worker. Is one in state D?")


class Gate(NamedTuple):
    check: Callable[[Request], Wait | None]
    passed_by: Urgency | None  # the least urgency that skips this gate; None if nothing skips it


GATES = (
    Gate(_not_paused, None),
    Gate(_may_be_signalled, None),
    Gate(_parent_may_be_signalled, Urgency.RUNAWAY),
    Gate(_can_be_read, None),
    Gate(_has_had_time_to_boot, Urgency.PRESSED),
    Gate(_has_been_trimmed, Urgency.PRESSED),
    Gate(_has_a_safe_signal, Urgency.RUNAWAY),
    Gate(_would_be_replaced, Urgency.NOW),
    Gate(_leaves_its_parent_alive, Urgency.RUNAWAY),
    Gate(_not_vetoed, Urgency.RUNAWAY),
    Gate(_pods_take_turns, Urgency.PRESSED),
    Gate(_its_recycle_fits, Urgency.RUNAWAY),
    Gate(_few_are_down, Urgency.PRESSED),
    Gate(_has_its_spare, Urgency.NOW),
    Gate(_another_serves, Urgency.NOW),
)
