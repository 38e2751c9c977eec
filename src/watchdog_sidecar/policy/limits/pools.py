"""Holds a whole pool to its memory limits, and picks the worker that is to go for them."""

from math import inf

from watchdog_sidecar.messages.actions import FindMemoryLimit
from watchdog_sidecar.messages.readings import SMAPS
from watchdog_sidecar.policy.lifecycle import State
from watchdog_sidecar.policy.limit import Limit, Offence, worst
from watchdog_sidecar.policy.limits.gauges import Unknown, unread
from watchdog_sidecar.policy.limits.looking import NO_CEILING, look, offence_of
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step

_CEILING_EVERY = 60.0


def draw_pool_limits(pool: Pool, step: Step) -> None:
    known = {limit.rule: limit for limit in pool.verdict.limits}
    rules = (rule for rule in pool.config.rules if rule.kind.scope == "pool")
    seed, ceiling = f"{step.boot_id} {pool.name}", pool.verdict.ceiling
    pool.verdict.limits = tuple(known.get(rule) or Limit(rule, seed, ceiling) for rule in rules)
    pool.verdict.headroom = inf


def ask_for_ceiling(pool: Pool, step: Step) -> None:
    verdict = pool.verdict
    if pool.config.uses_percent and pool.worker_count and step.passed(pool.name, verdict.ceiling_due):
        verdict.ceiling_due = step.now + (_CEILING_EVERY if verdict.ceiling else 5)
        step.wake(pool.name, verdict.ceiling_due)
        step.actions.append(FindMemoryLimit(pool.name, tuple(worker.pid for worker in pool.workers())))


def take_ceiling(pool: Pool, ceiling: int | None, step: Step) -> None:
    if ceiling is None:
        pool.notices.problem(step, "unreadable", f"percentages are not applied: {NO_CEILING.why}", topic="cgroup")
    pool.verdict.ceiling = ceiling
    of_members = (limit for one in pool.members.values() for limit in (*one.verdict.limits, *one.verdict.job_limits))
    for limit in (*pool.verdict.limits, *of_members):
        limit.rescale(ceiling)


def judge_pool(pool: Pool, step: Step) -> list[Member]:
    """Returns the workers whose verdict this changes."""
    verdict = pool.verdict
    before = verdict.victim, verdict.offence
    used = _measure(pool, step)
    offences = []
    for limit in verdict.limits:
        _look(pool, limit, used, step)
        if offence := offence_of(pool, None, limit, step):
            offences.append(offence)
    verdict.offence = worst(offences)
    victim = _choose(pool, verdict.offence) if verdict.offence else None
    verdict.victim = victim.pid if victim else None
    if before == (verdict.victim, verdict.offence):
        return []
    return [pool.members[pid] for pid in {before[0], verdict.victim} if pid and pid in pool.members]


def _measure(pool: Pool, step: Step) -> int | None:
    """None before the first sweep has ended, and where none of its reads succeeded."""
    memory, limits = pool.memory, pool.verdict.limits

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
    limit.told &= limit.broken
    if limit.value is not None and not limit.exceeded_by(used) and _was_at_strength(pool):
        pool.back_off.clear(limit.rule.kind.key, step)


def _was_at_strength(pool: Pool) -> bool:
    """Whether the figure is that of a pool with all its workers."""
    if not pool.back_off.records or any(group.places for group in pool.groups.values()):
        return False
    memory = pool.memory
    return memory.measured is None or all(one.seen_at < memory.sweep_began for one in pool.workers())


def _choose(pool: Pool, offence: Offence) -> Member | None:
    workers = pool.workers()
    if offence.is_hard:
        if any(member.life.state is State.KILLED for member in pool.members.values()):
            return None  # the memory that it will free may be enough
        workers = [worker for worker in workers if not (worker.attempt.stop and worker.attempt.stop.killed)]
    elif stopping := [worker for worker in workers if worker.life.has_turn and worker.life.state is not State.STUCK]:
        workers = stopping
    else:
        workers = [worker for worker in workers if not worker.life.has_turn]
    size = pool.memory.estimate_of
    return max(workers, key=lambda worker: size(worker) + sum(map(size, worker.descendants.values())), default=None)
