"""Closes a place once a ready worker has taken it, and names what is wrong when that takes too long."""

from collections.abc import Iterable, Iterator

from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.lifecycle import State, Trigger
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.places import Place
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.stops.announcing import why_stuck
from watchdog_sidecar.policy.workers.supervision import why_not_replaced
from watchdog_sidecar.runtimes.model import Hold
from watchdog_sidecar.units import show_duration

FREED_AFTER = 300.0
SLOW_STOP = 60.0


def tend_places(pool: Pool, group: Group, others_wait: bool, step: Step) -> Iterator[Hold]:
    if group.surge:
        _let_linger(pool, group, step)
    for place in group.places:
        occupant = group.places.occupant(place)
        if occupant and occupant.life.state is State.STUCK:
            yield Hold("stuck", why_stuck(occupant))
        elif occupant and occupant.life.has_turn:
            if others_wait and step.passed(pool.name, occupant.stopping_since + SLOW_STOP):
                yield _slow_stop(occupant)
        elif place.exited_at is not None and (hold := _await_replacement(pool, group, place, occupant, step)):
            yield hold


def in_the_way(pool: Pool, group: Group, unavailable: Iterable[Member], step: Step) -> Iterator[Hold]:
    """The holds for unavailable workers that keep others waiting. `tend_places` covers those that have a place."""
    occupants = {group.places.occupant(place) for place in group.places}
    for worker in unavailable:
        if worker in occupants or worker.life.state is State.LINGERING:
            continue
        if worker.life.state is State.STUCK:
            yield Hold("stuck", why_stuck(worker))
        elif worker.leaving and step.passed(pool.name, worker.life.since + SLOW_STOP):
            yield _slow_stop(worker)
        elif worker.readiness.booting and step.passed(pool.name, worker.process.started + 2 * pool.config.boot_time):
            yield Hold("not_ready", f"{worker} does not get ready. See the server's log for why")


def awaited_drain(pool: Pool, going: list[Member], offence: Offence, step: Step) -> Hold | None:
    """The hold for a pool that is over its limit, and has waited too long for the workers in `going` to exit."""
    oldest = min(going, key=lambda worker: worker.stopping_since)
    if not step.passed(pool.name, oldest.stopping_since + SLOW_STOP):
        return None
    return Hold("slow_stop", f"{offence}, and {oldest} is still draining. A shorter `stop` would end that sooner")


def _let_linger(pool: Pool, group: Group, step: Step) -> None:
    """For each ready worker beyond those that the group needs, let a stopping worker linger, which frees its turn."""
    going = [one for one in group.workers.values() if one.life.has_turn and one.life.state is not State.LINGERING]
    # A lingering worker that was killed has left that state, but a spare still serves in its place.
    missed = sum(one.life.state not in (State.KILLED, State.STUCK) or group.places.is_held_by(one) for one in going)
    serving = group.serving()
    spare_count = max(len(serving) + missed + group.places.vacancies - group.strength, 0) if serving else 0
    signalled = [one for one in going if one.life.state is State.STOPPING and _was_told_of(pool, one, step)]
    for worker in sorted(signalled, key=lambda one: one.stopping_since)[:spare_count]:
        took, had_a_place = show_duration(step.now - worker.stopping_since), group.places.is_held_by(worker)
        worker.life.on(Trigger.STOOD_IN_FOR, step.now)
        group.last_lingered_at, group.newest_stand_in = step.now, max(one.process.start for one in serving)
        spare = group.places.stand_in(worker, step)
        if had_a_place:
            message = f"{spare.pid if spare else 'a spare'} replaced {worker} in {took}; the old one finishes its work"
            step.events.append(Event(pool.name, message))


def _was_told_of(pool: Pool, worker: Member, step: Step) -> bool:
    """Whether the worker's recycle has been logged. That happens on the signal's delivery, after the sending step."""
    return worker.was_signalled and step.passed(pool.name, worker.stopping_since + 1e-3)


def _await_replacement(pool: Pool, group: Group, place: Place, new: Member | None, step: Step) -> Hold | None:
    old, patience = f"worker {place.worker}", max(pool.config.boot_time, 2 * step.interval)
    exited_at, vacant_since = place.exited_at or step.now, place.vacant_since or step.now
    if new and new.readiness.ready:
        step.events.append(Event(pool.name, f"{new.pid} replaced {old} in {show_duration(step.now - exited_at)}"))
        group.places.close(place, step)
    elif not new and pool.config.runtime and group.master and step.passed(pool.name, vacant_since + FREED_AFTER):
        step.events.append(Event(pool.name, f"{old} was not replaced; taking the pool as scaled down"))
        group.places.close(place, step)
    elif place.tried_since is not None:
        if step.passed(pool.name, place.tried_since + 2 * patience):
            return Hold("not_ready", f"no replacement of {old} gets ready. See the server's log for why")
    elif step.passed(pool.name, vacant_since + patience):
        return Hold("no_replacement", f"nothing has replaced {old}. {why_not_replaced(pool, group, place.opened_at)}")
    return None


def _slow_stop(worker: Member) -> Hold:
    return Hold("slow_stop", f"{worker} is still draining. Raise max_unavailable to go on without it")
