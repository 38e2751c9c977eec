"""Holds a whole pool to its memory limits, and picks the worker that is to go for them."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from watchdog_sidecar.messages.readings import SMAPS
from watchdog_sidecar.policy.rules import futility, payers
from watchdog_sidecar.policy.rules.ceilings import keep_reading_cgroups
from watchdog_sidecar.policy.rules.gauges import Unknown, unread
from watchdog_sidecar.policy.rules.looking import NO_CEILING, look, offence_of
from watchdog_sidecar.policy.state.blindness import POOL
from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.limit import Limit, Offence, worst
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.turns.replacing import awaited_drain
from watchdog_sidecar.runtimes.model import Hold, Role
from watchdog_sidecar.units import show_size

_STALE_AFTER = 5.0


def draw_pool_limits(pool: Pool, step: Step) -> None:
    known = {limit.rule: limit for limit in pool.verdict.limits}
    rules = (rule for rule in pool.config.rules if rule.kind.scope == "pool")
    pool.verdict.limits = tuple(known.get(rule) or Limit(rule, f"{step.boot_id} {pool.name}", None) for rule in rules)
    pool.verdict.headroom = inf
    if not pool.config.uses_percent:  # nothing judges its cgroups any more
        pool.cgroups.limits = {}
    pool.back_off.keep_only(pool.config.rules)


def judge_pool(pool: Pool, step: Step) -> list[Member]:
    """Returns the workers whose verdict this changes."""
    verdict, victims = pool.verdict, dict[int, Offence]()
    verdict.hold = None
    chosen = [(worker.pid, offence) for worker, offence in _judge_processes(pool, step)]
    if pool.config.uses_percent:
        keep_reading_cgroups(pool, step)
        for pressure in pool.cgroups.pressures.values():
            chosen += (entry for entry in pressure.victims.items() if entry[0] in pool.members)
            verdict.hold = verdict.hold or pressure.holds.get(pool.name)
    for pid, offence in chosen:
        victims[pid] = worst([offence, victims.get(pid, offence)]) or offence
    before, verdict.victims = verdict.victims, victims
    changed = (pid for pid in before.keys() | victims.keys() if before.get(pid) != victims.get(pid))
    return [pool.members[pid] for pid in changed if pid in pool.members]


def _judge_processes(pool: Pool, step: Step) -> Iterator[tuple[Member, Offence]]:
    """The pool's own processes, against sizes, and against shares of the machine where no cgroup has a limit."""
    limits = [limit for limit in pool.verdict.limits if not limit.rule.percent or _is_of_the_machine(pool, limit, step)]
    used = _measure(pool, limits, step)
    for limit in limits:
        _look(pool, limit, used, step)
    if not (offence := worst([one for limit in limits if (one := offence_of(pool, None, limit, step))])):
        return
    if offence.runaway and pool.config.runaway:
        clean = sum(smaps.clean for one in pool.members.values() if (smaps := one.samples.value(SMAPS)))
        offence = replace(offence, runaway=offence.value - clean >= pool.config.runaway * offence.limit)
    pool.verdict.hold = _held_elsewhere(pool, offence)
    if pool.verdict.hold:
        return
    liable = _liable(pool, offence, step)
    victims = _whom_to_kill(pool, liable) if offence.is_hard else _whom_to_recycle(pool, liable, offence, step)
    if futility.warm_size(pool, offence):  # whoever has grown beyond that is no runaway just because the pool is large
        offence = replace(offence, runaway=False)
    yield from ((victim, offence) for victim in victims)


def _liable(pool: Pool, offence: Offence, step: Step) -> list[Member]:
    """The workers that a recycle could make smaller. Where there are none, the pool gets a hold."""
    workers, rule = pool.workers(), offence.rule
    is_lasting = offence.is_hard or offence.value - payers.passing(workers) > offence.limit
    warm = futility.warm_size(pool, offence)
    most = futility.LEEWAY * max(offence.limit, warm * len(workers))
    if rule.percent:
        most = min(most, futility.CROWDED * offence.limit * 100 / rule.high)
    leeway = futility.Leeway(most - offence.value, is_used_up=offence.value > most)
    gains = payers.gains(pool, workers, offence, leeway, step, suspect_all=is_lasting)
    if not is_lasting and not payers.are_worth_it(gains, offence, payers.passing(workers), offence.limit):
        return []
    if warm and not gains:
        message = (
            f"{offence}, with workers that have levelled off at {show_size(warm)} each. "
            f"Raise {rule.kind.key} to {futility.advised_limit(offence.value)}, or run fewer workers"
        )
        pool.verdict.hold = Hold("futile", message)
    if offence.is_hard and not warm and not futility.is_learning(pool, offence):
        return workers  # also those that still boot
    return list(gains)


def _is_of_the_machine(pool: Pool, limit: Limit, step: Step) -> bool:
    cgroups, reason = pool.cgroups, limit.rule.kind.reason
    machine = next((one.machine for one in cgroups.containments.values() if not one.limited), None)
    limit.rescale(machine)
    if machine:
        return True
    stale = any(step.now - at > _STALE_AFTER + step.interval for at in cgroups.read_at.values())
    if stale or sum(map(len, cgroups.workers.values())) < pool.worker_count:
        message = f"{limit.rule.kind.key} cannot be judged: {NO_CEILING.why}"
        pool.blindness.note_unknown(reason, POOL, message, step.now)
    elif pool.blindness.gaps:
        pool.blindness.note_known(reason, POOL)
    return False


def _held_elsewhere(pool: Pool, offence: Offence) -> Hold | None:
    """If the master and its helpers break the limit by themselves, recycles help only once workers have grown much."""
    size = pool.memory.estimate_of
    others = [one for one in pool.members.values() if one.role is not Role.WORKER and not one.placement.owner]
    if sum(map(size, others)) < offence.limit or payers.grown(pool.workers()) > offence.limit / 4:
        return None
    holder = max(others, key=size)
    return Hold("memory_elsewhere", f"{offence}, and no recycle can help: {holder} holds {show_size(size(holder))}")


def _measure(pool: Pool, limits: list[Limit], step: Step) -> int | None:
    """None before the first sweep has ended, and where none of its reads succeeded."""
    memory = pool.memory

    def pause() -> float | None:
        measured = memory.measured
        altered = any(limit.exceeded_by(memory.estimate) != limit.exceeded_by(measured) for limit in limits)
        unsettled = memory.in_doubt and any(limit.over_since is not None for limit in limits)
        if measured is not None and (altered or unsettled):
            return None
        return min(limit.rule.every or memory.usual_pause(step.interval) for limit in limits)

    if any(limit.exceeded_by(memory.rss) for limit in limits):
        memory.sweep(pool.name, pause, step)
        used, likely = memory.measured, memory.estimate
    else:
        memory.rest()
        used = likely = memory.rss
    pool.verdict.headroom = min((one.mark - likely for one in limits if one.mark and one.mark >= likely), default=inf)
    return used


def _look(pool: Pool, limit: Limit, used: int | None, step: Step) -> None:
    memory = pool.memory
    if memory.in_doubt and limit.over_since is not None and not limit.exceeded_by(used):
        limit.suspend()
        return
    value: float | Unknown = Unknown("no sweep of its PSS has ended") if used is None else used
    # Without a worker's share the sum is a lower bound, which cannot prove the limit kept.
    if limit.exceeded_by(memory.rss) and not limit.exceeded_by(used) and memory.failed in pool.members:
        value = unread(pool.members[memory.failed], SMAPS)
    look(pool, None, limit, value, step)
    if not limit.broken:
        limit.told = False


def _whom_to_kill(pool: Pool, liable: list[Member]) -> list[Member]:
    if any(member.life.state is State.KILLED for member in pool.members.values()):
        return []  # the memory that it will free may be enough
    return _largest(pool, [worker for worker in liable if not worker.was_killed])


def _whom_to_recycle(pool: Pool, liable: list[Member], offence: Offence, step: Step) -> list[Member]:
    """One at a time, unless a drain is slow and the rest of the pool breaks the limit without it."""
    workers = pool.workers()
    staying = [worker for worker in liable if not worker.life.has_turn]
    if not (going := [one for one in workers if one.life.has_turn and one.life.state is not State.STUCK]):
        return _largest(pool, staying)
    rest = min(offence.value, pool.memory.estimate) - sum(_size(pool, worker) for worker in going)
    latest = max(worker.stopping_since for worker in going)
    # Earlier choices stand. If they kept changing, no worker would get its turn, or keep it.
    chosen = pool.verdict.victims
    victims = [worker for worker in going if worker.pid in chosen] or _largest(pool, going)
    if staying and rest > offence.limit and step.passed(pool.name, latest + pool.config.max_defer):
        return victims + _largest(pool, [worker for worker in staying if worker.pid in chosen] or staying)
    pool.verdict.hold = awaited_drain(pool, going, offence, step)
    return victims


def _largest(pool: Pool, workers: list[Member]) -> list[Member]:
    return [max(workers, key=lambda worker: _size(pool, worker))] if workers else []


def _size(pool: Pool, worker: Member) -> int:
    return sum(map(pool.memory.estimate_of, (worker, *worker.descendants.values())))
