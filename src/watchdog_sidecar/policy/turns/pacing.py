"""Gives turns to a pool's due workers, the worst first, and gathers what the others wait for."""

from math import inf

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.messages.readings import INSPECTION
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.waits import LOOKED_AT_EVERY, Wait
from watchdog_sidecar.policy.stops import fleet
from watchdog_sidecar.policy.stops.recycling import give_turn
from watchdog_sidecar.policy.turns import lingering, spares
from watchdog_sidecar.policy.turns.capacity import Capacity
from watchdog_sidecar.policy.turns.gates import Request, first_wait, unconfirmed
from watchdog_sidecar.policy.turns.replacing import in_the_way, tend_places
from watchdog_sidecar.runtimes.model import Hold

Queue = list[tuple[Offence, Member]]


def pace(pool: Pool, step: Step) -> None:
    pool.parents.check(step)
    holds: dict[str, str] = {}
    waits: dict[int, Wait] = {}
    queues: dict[Group | None, Queue] = {}
    for member in map(pool.members.__getitem__, pool.verdict.due):
        if member.life.state is State.DUE and member.verdict.offence:
            queues.setdefault(pool.group_of(member), []).append((member.verdict.offence, member))
        elif member.life.state is State.CONFIRMING and member.attempt.unconfirmed_until > -inf:
            holds.update([unconfirmed(member)])
        elif member.life.has_turn and not member.attempt.stop and "eviction" in pool.waits.holds:
            holds["eviction"] = step.eviction.refusal  # while it is tried again
    waits |= _take_turns(pool, queues.get(None, []), None, step)
    for group in pool.groups.values():
        if group in queues or group.places or group.surge or pool.verdict.due:
            _pace_group(pool, group, queues.get(group, []), holds, waits, step)
    for pid, spared in pool.verdict.spared.items():
        cause = "futile" if spared.is_hold else "trial"
        waits.setdefault(pid, Wait(cause, spared.why, step.now + LOOKED_AT_EVERY, spared.is_hold))
    if pool.verdict.hold:
        holds.update([pool.verdict.hold])
    if pool.unsure:
        holds.update(_ambiguous(pool, step))
    pool.waits.update(waits, holds, step)


def _pace_group(
    pool: Pool, group: Group, queue: Queue, holds: dict[str, str], waits: dict[int, Wait], step: Step
) -> None:
    found = dict(tend_places(pool, group, bool(queue), step))
    capacity = Capacity(pool, group, step) if queue else None
    own = _take_turns(pool, queue, capacity, step)
    if capacity and (in_line := [group.workers[pid] for pid, wait in own.items() if wait.cause == "turn"]):
        found.update(in_the_way(pool, group, capacity.unavailable(), step))
        found.update([] if found else _backlog(pool, in_line, step))
        for worker in in_line if found else ():  # the hold explains their wait better than the gate does
            own[worker.pid] = Wait(*next(iter(found.items())), own[worker.pid].until, is_hold=True)
    spares.tend(pool, group, step, is_awaited=any(wait.cause == "spare" for wait in own.values()))
    last = next((group.workers[pid] for pid, wait in own.items() if wait.cause == "last_worker"), None)
    lingering.bound(pool, group, last, step)
    holds |= found
    waits |= own


def _take_turns(pool: Pool, queue: Queue, capacity: Capacity | None, step: Step) -> dict[int, Wait]:
    waits, is_dry = {}, pool.is_dry(step)
    for offence, member in sorted(queue, key=_gravity, reverse=True):
        # A worker that already drains costs its group no more capacity. An evicted pod takes its turn among pods.
        needs_a_turn = not member.draining and not fleet.evicts(pool, member)
        wait = first_wait(Request(pool, member, offence, capacity if needs_a_turn else None, step))
        if not wait or (is_dry and wait.cause in ("turn", "last_worker")):  # a dry run reports every offender
            give_turn(pool, member, offence, step)
        if wait:
            waits[member.pid] = wait
        if capacity and not is_dry:
            if not wait:
                capacity.take(member)
            elif wait.cause in ("last_worker", "trim"):
                capacity.worse_one_waits = True
    return waits


def _gravity(entry: tuple[Offence, Member]) -> tuple[object, ...]:
    offence, member = entry
    return member.verdict.urgency, offence.severity, -member.pid


def _backlog(pool: Pool, in_line: list[Member], step: Step) -> list[Hold]:
    config = pool.config
    over = [worker for worker in in_line if worker.verdict.urgency > Urgency.ROUTINE]
    longest = min((worker.verdict.offending_since for worker in over), default=inf)
    if not step.passed(pool.name, longest + 2 * max(config.max_defer, config.boot_time)):
        return []
    message = (
        f"workers break their limits faster than they can be replaced, and {len(over):,} wait for a turn. "
        "Raise max_unavailable or the limit"
    )
    return [Hold("backlog", message)]


def _ambiguous(pool: Pool, step: Step) -> list[Hold]:
    for member in map(pool.members.__getitem__, sorted(pool.unsure)):
        runtime = member.runtime
        looked_at = runtime and (not runtime.inspects or member.samples.has(INSPECTION))
        if runtime and looked_at and step.passed(pool.name, member.process.started + pool.config.boot_time):
            return [Hold("ambiguous", f"process {member.pid} may be a worker or a helper. {runtime.unsure_advice}")]
    return []
