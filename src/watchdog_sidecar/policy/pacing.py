"""Gives turns to a pool's due workers, the worst first, and gathers the holds of those that wait."""

from math import inf

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.messages.readings import INSPECTION
from watchdog_sidecar.policy import surge
from watchdog_sidecar.policy.capacity import Capacity
from watchdog_sidecar.policy.gates import GATES, Request, unconfirmed
from watchdog_sidecar.policy.group import Group
from watchdog_sidecar.policy.lifecycle import State
from watchdog_sidecar.policy.limit import Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.recycling import give_turn
from watchdog_sidecar.policy.replacing import in_the_way, tend_places
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Hold


def pace(pool: Pool, step: Step) -> None:
    pool.parents.check(step)
    holds: dict[str, str] = {}
    waits: dict[int, str] = {}
    queues: dict[Group | None, list[tuple[Offence, Member]]] = {}
    for pid in pool.verdict.due:
        member = pool.members[pid]
        if member.life.state is State.DUE and member.verdict.offence:
            queues.setdefault(pool.group_of(member), []).append((member.verdict.offence, member))
        elif member.life.state is State.CONFIRMING and member.attempt.unconfirmed_until > -inf:
            holds.update([unconfirmed(member)])
        elif member.life.has_turn and not member.attempt.stop and "eviction" in pool.holds.active:
            holds["eviction"] = step.eviction.refusal  # while it is tried again
    for group in (None, *pool.groups.values()):
        queue = queues.get(group, [])
        of_group = dict(tend_places(pool, group, bool(queue), step)) if group and group.places else {}
        wants_spare = _take_turns(pool, group, queue, of_group, waits, step) if queue else False
        if group and (group.surge or wants_spare):
            surge.tend(pool, group, wants_spare, step)
        holds |= of_group
    for pid, spared in pool.verdict.spared.items():
        waits[pid] = spared.why
        if spared.is_hold:
            holds["futile"] = spared.why
    if pool.verdict.hold:
        holds.update([pool.verdict.hold])
    if pool.unsure:
        holds.update(_ambiguous(pool, step))
    pool.holds.update(holds, waits, step)


def _take_turns(
    pool: Pool,
    group: Group | None,
    queue: list[tuple[Offence, Member]],
    holds: dict[str, str],
    waits: dict[int, str],
    step: Step,
) -> bool:
    """Give turns, the worst offender first. True if one of them waits for a spare worker."""
    capacity = Capacity(pool, group, step) if group else None
    waiting, wants_spare = [], False
    for offence, member in sorted(queue, key=lambda entry: (entry[0].severity, -entry[1].pid), reverse=True):
        request = Request(pool, member, offence, group, capacity, step)
        refusal = next(filter(None, (gate(request) for gate in GATES)), None)
        if refusal is None or (pool.is_dry(step) and refusal.awaits_turn):  # a dry run says what would come of each
            give_turn(pool, member, offence, step)
        if refusal is None:
            if capacity and not pool.is_dry(step):
                capacity.take(member)
            continue
        wants_spare |= refusal.wants_spare
        if refusal.hold:
            waits[member.pid] = refusal.hold.message
            holds.update([refusal.hold] if refusal.lasting else [])
        elif refusal.awaits_turn:
            waiting.append((offence, member))
    if waiting and group and capacity:
        holds.update(in_the_way(pool, group, capacity.unavailable, step))
        holds.update([] if holds else _backlog(pool, waiting, step))
        waits.update((member.pid, next(iter(holds.values()))) for _, member in waiting if holds)
    return wants_spare


def _backlog(pool: Pool, waiting: list[tuple[Offence, Member]], step: Step) -> list[Hold]:
    config = pool.config
    deferred = [member for offence, member in waiting if offence.rule.kind.urgency is Urgency.DEFERRED]
    longest = min((member.verdict.offending_since for member in deferred), default=inf)
    if not step.passed(pool.name, longest + 2 * max(config.max_defer, config.boot_time)):
        return []
    message = (
        f"workers break their limits faster than they can be replaced, and {len(deferred):,} wait for a turn. "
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
