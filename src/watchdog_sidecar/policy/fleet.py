"""How the watchdogs of many pods keep from recycling at once: by eviction, else by a delay of each pod's own."""

from hashlib import blake2b
from math import ceil, inf

from watchdog_sidecar.config.rules import MANUAL
from watchdog_sidecar.messages.actions import Evict
from watchdog_sidecar.messages.events import Advice
from watchdog_sidecar.policy.limit import Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Hold, Role, StopPlan
from watchdog_sidecar.steps import KILL, Signal, Steps, Wait

SPREAD_OVER = 30.0
_RETRY_AFTER = 5.0  # up to twice this
_TRAFFIC_GONE_AFTER = 5.0  # the shipped preStop hook waits this long
_SHORTEST_GRACE = 30.0  # Kubernetes' own default
_NEAR = 0.9  # of a hard limit


def evicts(pool: Pool, member: Member, offence: Offence) -> bool:
    """What cannot wait for the API or for a budget is stopped in place."""
    urgent = offence.at_once or offence.pressed or member.verdict.keeps_growing
    return pool.config.evict and member.role is Role.WORKER and not urgent


def leaves_to_master(pool: Pool, worker: Member, offence: Offence) -> bool:
    """The kubelet signals the master, so it does not matter whether this worker would take a signal safely."""
    return evicts(pool, worker, offence) and worker.placement.supervised


def eviction(worker: Member, plan: StopPlan, step: Step) -> Evict:
    return Evict(_grace(plan, step), worker.process, hold_back_term=_needs_own_steps(worker, plan))


def steps_after_eviction(worker: Member, plan: StopPlan, step: Step) -> Steps:
    if _needs_own_steps(worker, plan) and not worker.draining:
        return (Wait(_TRAFFIC_GONE_AFTER), *plan.steps)
    # The kubelet sends TERM, and a second one makes some workers drop their job. This is for one that runs away.
    return Wait(_grace(plan, step)), KILL


def _needs_own_steps(worker: Member, plan: StopPlan) -> bool:
    """Whether the kubelet's TERM would be the wrong signal, as for Resque, which kills its job on it."""
    return not worker.placement.supervised and plan.steps[0] != Signal("TERM")


def _grace(plan: StopPlan, step: Step) -> int:
    """The whole pod ends, so the slowest of its pools sets the time."""
    sequences = plan.steps, *(finder.config.usual_stop for finder in step.discovery.finders.values())
    longest = max(sum(one.seconds for one in steps if isinstance(one, Wait)) for steps in sequences)
    return ceil(_TRAFFIC_GONE_AFTER + max(longest, _SHORTEST_GRACE))


def eviction_hold(pool: Pool, step: Step) -> Hold | None:
    if step.passed(pool.name, step.eviction.retry_at):
        return None
    return Hold("eviction", step.eviction.refusal)


def note_eviction(pool: Pool, refusal: str | None, plan: StopPlan, step: Step) -> None:
    if refusal is None:
        step.eviction.refusal, step.eviction.retry_at = "the pod is being evicted", step.now + _grace(plan, step)
        return
    message = f"the pod was not evicted: {refusal}"
    if "eviction" in pool.holds.active and message != step.eviction.refusal:  # a hold is logged only as it begins
        pool.notices.once(step, message, Advice(pool.name, message))
    step.eviction.refusal = message
    step.eviction.retry_at = step.now + _RETRY_AFTER * (1 + _fraction(f"{step.pod} {step.now}"))


def spread_until(pool: Pool, worker: Member, offence: Offence, step: Step) -> float:
    """Replicas load a config at about the same time, so those that it finds over a limit would go together."""
    if not step.pod or pool.config.evict or offence.rule.kind is MANUAL or offence.at_once or offence.pressed:
        return -inf
    found_over = worker.verdict.offending_since <= pool.loaded_at + offence.rule.held_for + 2 * step.interval
    hard = (one for one in (*worker.verdict.limits, *pool.verdict.limits) if one.rule.kind.is_hard)
    near = any(limit.mark and limit.value and limit.value > _NEAR * limit.mark for limit in hard)
    if not found_over or near or worker.verdict.keeps_growing or worker.draining:
        return -inf
    return pool.loaded_at + offence.rule.held_for + SPREAD_OVER * _fraction(step.pod)


def _fraction(seed: str) -> float:
    return int.from_bytes(blake2b(seed.encode(), digest_size=4).digest(), "big") / 2**32
