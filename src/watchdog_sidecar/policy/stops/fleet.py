"""Keeps many pods from recycling at once: by eviction or, without that, by a different delay in each pod."""

from math import ceil, inf

from watchdog_sidecar.config.rules import MANUAL, Urgency
from watchdog_sidecar.messages.actions import TRAFFIC_GONE_AFTER, Evict
from watchdog_sidecar.messages.events import Advice
from watchdog_sidecar.messages.readings import CGROUP
from watchdog_sidecar.policy.state.limit import Offence, fraction
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Hold, Role, StopPlan
from watchdog_sidecar.steps import KILL, Signal, Steps, Wait

SPREAD_OVER = 30.0
_RETRY_AFTER = 5.0  # seconds; jitter makes it up to twice as long
_SHORTEST_GRACE = 30.0  # Kubernetes' own default
_NEAR = 0.9  # this share of a hard limit or of the ceiling counts as near a kill
_RUNS_OUT_WITHIN = 10.0
_CGROUP_READ_EVERY = 0.5


def evicts(pool: Pool, member: Member) -> bool:
    """Whether this recycle evicts the pod. A worker that cannot wait for the API or a budget is stopped in place."""
    if not pool.config.evict or member.role is not Role.WORKER or member.verdict.urgency >= Urgency.PRESSED:
        return False
    offence = member.verdict.offence
    return not (offence and offence.rule.kind.is_memory and _is_running_out(pool, member))


def leaves_to_master(pool: Pool, worker: Member) -> bool:
    """Whether an eviction stops this worker through its master.

    The kubelet then signals the master, so it does not matter whether the worker would take a signal safely.
    """
    return evicts(pool, worker) and worker.placement.supervised


def eviction(pool: Pool, worker: Member, plan: StopPlan, step: Step) -> Evict:
    askable = tuple(one.process for one in pool.workers() if one.report and one.report.asks)
    return Evict(_grace(plan, step), worker.process, _needs_own_steps(worker, plan), drain_first=askable)


def steps_after_eviction(worker: Member, plan: StopPlan, step: Step) -> Steps:
    if _needs_own_steps(worker, plan) and not worker.draining:
        return (Wait(TRAFFIC_GONE_AFTER), *plan.steps)
    # The kubelet sends TERM, and a second TERM makes some workers drop their job. So the only signal here is a KILL,
    # which comes early for a runaway that keeps growing.
    return Wait(_grace(plan, step)), KILL


def _needs_own_steps(worker: Member, plan: StopPlan) -> bool:
    """Whether the kubelet's TERM would be the wrong signal, as for Resque, which kills its job on it."""
    return not worker.placement.supervised and plan.steps[0] != Signal("TERM")


def _grace(plan: StopPlan, step: Step) -> int:
    """The eviction's grace period. The whole pod ends, so the pool with the slowest stop sets it."""
    sequences = plan.steps, *(finder.config.usual_stop for finder in step.discovery.finders.values())
    longest = max(sum(one.seconds for one in steps if isinstance(one, Wait)) for steps in sequences)
    return ceil(TRAFFIC_GONE_AFTER + max(longest, _SHORTEST_GRACE))


def eviction_hold(pool: Pool, step: Step) -> Hold | None:
    if step.passed(pool.name, step.eviction.retry_at):
        return None
    for pid in pool.verdict.due:
        _watch_cgroup(pool.members[pid], step)
    return Hold("eviction", step.eviction.refusal)


def note_eviction(pool: Pool, refusal: str | None, plan: StopPlan, step: Step) -> None:
    if refusal is None:
        step.eviction.refusal, step.eviction.retry_at = "the pod is being evicted", step.now + _grace(plan, step)
        return
    message = f"the pod was not evicted: {refusal}"
    if "eviction" in pool.waits.holds and message != step.eviction.refusal:  # a hold is logged only as it begins
        pool.notices.once(step, message, Advice(pool.name, message))
    step.eviction.refusal = message
    step.eviction.retry_at = step.now + _RETRY_AFTER * (1 + fraction(f"{step.pod} {step.now}"))


def spread_until(pool: Pool, worker: Member, offence: Offence, step: Step) -> float:
    """Until when to delay the recycle of a worker that was already over a limit when the config was loaded.

    Replicas load a config at about the same time, so without a delay they would all recycle together.
    """
    if not step.pod or pool.config.evict or offence.rule.kind is MANUAL:
        return -inf
    rule = offence.rule
    looks = rule.times[1] if rule.times else 0
    judged_by = pool.loaded_at + rule.held_for + looks * (rule.every or step.interval)
    until = judged_by + SPREAD_OVER * fraction(step.pod)
    if step.now >= until or worker.verdict.offending_since > judged_by + 2 * step.interval:
        return -inf
    _watch_cgroup(worker, step)
    return -inf if worker.draining or _is_near_a_kill(pool, worker) else until


def _is_near_a_kill(pool: Pool, worker: Member) -> bool:
    pressures = pool.cgroups.pressures_of(worker.pid)
    of_cgroups = (limit for one in pressures for limit in pool.cgroups.limits.get(one.cgroup.name, ()))
    limits = *worker.verdict.limits, *pool.verdict.limits, *of_cgroups
    marks = [(limit.value, limit.mark) for limit in limits if limit.rule.kind.is_hard]
    marks += [(one.cgroup.used, one.cgroup.ceiling) for one in pressures]
    return _is_running_out(pool, worker) or any(value and mark and value > _NEAR * mark for value, mark in marks)


def _is_running_out(pool: Pool, worker: Member) -> bool:
    return any(one.room < _RUNS_OUT_WITHIN * one.rate for one in pool.cgroups.pressures_of(worker.pid))


def _watch_cgroup(worker: Member, step: Step) -> None:
    """Keep reading the cgroup while the worker waits. Nothing else does that if no limit is a percentage."""
    worker.samples.has_fresh(worker.process, CGROUP, _CGROUP_READ_EVERY, step)
