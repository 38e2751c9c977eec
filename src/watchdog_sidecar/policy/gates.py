"""The one ordered list of gates that a due worker must pass. The first that refuses says why it waits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import MAY_SIGNAL
from watchdog_sidecar.policy import fleet, recycle_cost, supervision, surge
from watchdog_sidecar.policy.capacity import Capacity
from watchdog_sidecar.policy.group import Group
from watchdog_sidecar.policy.limit import Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.readiness import inspect_since, stop_plan
from watchdog_sidecar.policy.readings import permission_advice
from watchdog_sidecar.policy.recycling import VETO_PAUSE, why_parent_bars
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Hold, Role
from watchdog_sidecar.units import show_duration, show_size

_HOLD_CHECKED_EVERY = 2.0


@dataclass(frozen=True, slots=True)
class Request:
    pool: Pool
    member: Member
    offence: Offence
    group: Group | None  # None, as is `capacity`, for a job's process
    capacity: Capacity | None
    step: Step

    def passed(self, deadline: float) -> bool:
        return self.step.passed(self.pool.name, deadline)


class Refusal(NamedTuple):
    hold: Hold | None = None  # without one, it waits for something that has a deadline or a hold of its own
    lasting: bool = True  # else the hold may yet pass by itself, and is not logged
    awaits_turn: bool = False
    wants_spare: bool = False


def _not_paused(request: Request) -> Refusal | None:
    if not request.pool.orders.pause_covers(request.offence, request.step.now):
        return None
    return Refusal(Hold("paused", "the pool is paused by hand. `watchdog resume` ends that"))


def _permission(request: Request) -> Refusal | None:
    member = request.member
    if fleet.evicts(request.pool, member, request.offence):
        return None
    if not member.samples.has(MAY_SIGNAL):
        return Refusal()
    if not member.samples.value(MAY_SIGNAL):
        return Refusal(Hold("permission", permission_advice(member)))
    why = why_parent_bars(request.pool, member, request.offence, request.step)
    return Refusal(Hold("permission", why)) if why else None


def _readable(request: Request) -> Refusal | None:
    if request.passed(request.member.attempt.unconfirmed_until):
        return None
    return Refusal(unconfirmed(request.member))


def _safe_to_signal(request: Request) -> Refusal | None:
    pool, worker, offence = request.pool, request.member, request.offence
    if offence.cannot_wait or not worker.runtime or fleet.leaves_to_master(pool, worker, offence):
        return None
    booted_by = worker.process.started + pool.config.boot_time
    # Even a runaway gets `boot_time` to boot, since a lost signal would only end in KILL.
    if offence.runaway and (worker.readiness.ready or worker.verdict.keeps_growing or request.passed(booted_by)):
        return None
    plan = stop_plan(worker, request.step.discovery.tree)
    if hold := plan.hold:
        if inspect_since(worker, request.step.now - _HOLD_CHECKED_EVERY, request.step):
            request.passed(request.step.now + _HOLD_CHECKED_EVERY)
        if hold.cause == "needs_adapter" and pool.config.runaway:
            hold = Hold(hold.cause, f"{hold.message}. A runaway is stopped all the same")
        # Its adapter may be about to report.
        return Refusal(hold, hold.cause == "unsafe" or request.passed(max(booted_by, worker.seen_at + 1)))
    if plan.wait:
        hold = Hold("not_ready", f"{worker} does not get ready. See the server's log for why")
        return Refusal(hold if request.passed(booted_by + pool.config.boot_time) else None)
    return None


def _advised(request: Request) -> Refusal | None:
    pool, worker, step = request.pool, request.member, request.step
    return None if request.offence.cannot_wait or supervision.advise(pool, worker, step) else Refusal()


def _spares_parent(request: Request) -> Refusal | None:
    pool, worker, offence = request.pool, request.member, request.offence
    if offence.cannot_wait or offence.runaway or fleet.evicts(pool, worker, offence):
        return None
    if worker.role is Role.JOB or (worker.runtime and worker.placement.supervised):
        return None
    outlook = supervision.outlook_of(pool, worker, request.step.discovery, bool(request.step.pod))
    return Refusal(hold) if (hold := supervision.hold(outlook) or pool.parents.hold(pool.loaded_at)) else None


def _no_veto(request: Request) -> Refusal | None:
    if request.offence.cannot_wait or request.offence.runaway or request.passed(request.member.attempt.vetoed_until):
        return None
    return Refusal(Hold("veto", f"the `before` hook failed for {request.member}. Trying every {VETO_PAUSE:.0f}s"))


def _fleet(request: Request) -> Refusal | None:
    pool, member, offence, step = request.pool, request.member, request.offence, request.step
    if pool.is_dry(step):
        return None
    if fleet.evicts(pool, member, offence):
        if hold := fleet.eviction_hold(pool, step):
            return Refusal(hold)
        # One eviction ends the whole pod.
        return Refusal() if any(pool.members[pid].life.has_turn for pid in pool.verdict.due) else None
    if request.passed(until := fleet.spread_until(pool, member, offence, step)):
        return None
    message = f"{member} was over a limit when the config was loaded; it goes in {show_duration(until - step.now)}"
    pool.notices.once(step, "spread", Event(pool.name, f"{message}, so that replicas take turns"), member.pid)
    return Refusal()


def _room(request: Request) -> Refusal | None:
    """A worker that keeps growing goes all the same, since waiting would only leave less room."""
    pool, worker, offence = request.pool, request.member, request.offence
    if offence.cannot_wait or offence.runaway or worker.verdict.has_worsened or worker.draining or not request.group:
        return None
    if fleet.evicts(pool, worker, offence):
        return None
    if (room := recycle_cost.room_for(pool, worker, request.step)) is None:
        return Refusal()
    if (cost := recycle_cost.of_replacing(worker)) <= max(room, 0):
        return None
    message = (
        f"replacing {worker} may take {show_size(cost)} for a moment, and its cgroup has only {show_size(max(room, 0))}"
        " left. Raise the cgroup's limit"
    )
    return Refusal(Hold("no_room", message))


def _turn(request: Request) -> Refusal | None:
    pool, worker, offence = request.pool, request.member, request.offence
    group, capacity = request.group, request.capacity
    if offence.at_once or worker.draining or not group or not capacity or fleet.evicts(pool, worker, offence):
        return None
    refusal, has_room = Refusal(awaits_turn=True), capacity.has_room(worker)
    if has_room:
        if offence.pressed or worker.verdict.keeps_growing or pool.is_dry(request.step):
            return None
        if not (needs_spare := surge.needs_spare(pool, group, worker, request.step)):
            return None if needs_spare is False else Refusal()
        hold = surge.obstacle(pool, group, worker, request.step)
        refusal = Refusal(hold, wants_spare=hold is None)
    if not capacity.is_overdue(worker, offence):
        return refusal
    if capacity.must_stay(worker, offence, awaits_spare=has_room):
        hold = Hold("last_worker", f"{worker} is the last ready one ({offence}). It goes when another is ready")
        return refusal._replace(hold=refusal.hold or hold)
    return None


GATES: tuple[Callable[[Request], Refusal | None], ...] = (
    _not_paused,
    _permission,
    _readable,
    _safe_to_signal,
    _advised,
    _spares_parent,
    _no_veto,
    _fleet,
    _room,
    _turn,
)


def unconfirmed(member: Member) -> Hold:
    return Hold("unconfirmed", f"{member} or its child cannot be read, so it may be no worker. Is one in state D?")
