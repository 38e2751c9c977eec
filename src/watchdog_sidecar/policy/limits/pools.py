"""Holds a whole pool to its memory limits, and picks the worker that is to go for them."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from watchdog_sidecar.messages.readings import SMAPS
from watchdog_sidecar.policy.blindness import POOL
from watchdog_sidecar.policy.lifecycle import State
from watchdog_sidecar.policy.limit import Limit, Offence, worst
from watchdog_sidecar.policy.limits.cgroups import judge_cgroups
from watchdog_sidecar.policy.limits.gains import gains
from watchdog_sidecar.policy.limits.gauges import Unknown, unread
from watchdog_sidecar.policy.limits.looking import NO_CEILING, look, offence_of
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.replacing import awaited_drain
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Hold, Role
from watchdog_sidecar.units import show_size

_STALE_AFTER = 5.0


def draw_pool_limits(pool: Pool, step: Step) -> None:
    known = {limit.rule: limit for limit in pool.verdict.limits}
    rules = (rule for rule in pool.config.rules if rule.kind.scope == "pool")
    pool.verdict.limits = tuple(known.get(rule) or Limit(rule, f"{step.boot_id} {pool.name}", None) for rule in rules)
    pool.verdict.headroom = inf
    if not pool.config.uses_percent:  # nothing judges its cgroups any more
        for pressure in pool.cgroups.pressures.values():
            pressure.limits, pressure.over_at, pressure.unhelped_since = (), None, None


def judge_pool(pool: Pool, step: Step) -> list[Member]:
    """Returns the workers whose verdict this changes."""
    verdict, victims = pool.verdict, dict[int, Offence]()
    verdict.hold = None
    of_cgroups = judge_cgroups(pool, step) if pool.config.uses_percent else ()
    for worker, offence in (*_judge_processes(pool, step), *of_cgroups):
        victims[worker.pid] = worst([offence, victims.get(worker.pid, offence)]) or offence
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
    if not pool.verdict.hold:
        victims = _whom_to_kill(pool) if offence.is_hard else _whom_to_recycle(pool, offence, step)
        yield from ((victim, offence) for victim in victims)


def _is_of_the_machine(pool: Pool, limit: Limit, step: Step) -> bool:
    cgroups, reason = pool.cgroups, limit.rule.kind.reason
    machine = next((one.machine for one in cgroups.containments.values() if not one.limited), None)
    limit.rescale(machine)
    if machine:
        return True
    stale = any(step.now - one.read_at > _STALE_AFTER + step.interval for one in cgroups.pressures.values())
    if stale or sum(map(len, cgroups.workers.values())) < pool.worker_count:
        message = f"{limit.rule.kind.key} cannot be judged: {NO_CEILING.why}"
        pool.blindness.note_unknown(reason, POOL, message, step.now)
    elif pool.blindness.gaps:
        pool.blindness.note_known(reason, POOL)
    return False


def _held_elsewhere(pool: Pool, offence: Offence) -> Hold | None:
    """Where the others break the limit on their own, only workers that have grown much are worth recycling."""
    size = pool.memory.estimate_of
    others = [one for one in pool.members.values() if one.role is not Role.WORKER and not one.placement.owner]
    if sum(map(size, others)) < offence.limit or sum(gains(pool, pool.workers()).values()) > offence.limit / 4:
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
    if limit.value is not None and not limit.exceeded_by(used) and _was_at_strength(pool):
        pool.back_off.clear(limit.rule.kind.key, step)


def _was_at_strength(pool: Pool) -> bool:
    """Whether the figure is that of a pool with all its workers."""
    if not pool.back_off.records or not pool.is_at_strength:
        return False
    memory = pool.memory
    return memory.measured is None or all(one.seen_at < memory.sweep_began for one in pool.workers())


def _whom_to_kill(pool: Pool) -> list[Member]:
    if any(member.life.state is State.KILLED for member in pool.members.values()):
        return []  # the memory that it will free may be enough
    return _largest(pool, [one for one in pool.workers() if not (one.attempt.stop and one.attempt.stop.killed)])


def _whom_to_recycle(pool: Pool, offence: Offence, step: Step) -> list[Member]:
    """One at a time, unless a drain is slow and the rest of the pool breaks the limit without it."""
    workers = pool.workers()
    staying = [worker for worker in workers if not worker.life.has_turn]
    if not (going := [one for one in workers if one.life.has_turn and one.life.state is not State.STUCK]):
        return _largest(pool, staying)
    rest = min(offence.value, pool.memory.estimate) - sum(_size(pool, worker) for worker in going)
    latest = max(worker.stopping_since for worker in going)
    # Earlier choices stand, or none would wait long enough to go out of turn, nor keep its turn once it has it.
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
