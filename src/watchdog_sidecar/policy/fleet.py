"""How the watchdogs of many pods keep from recycling at once: by eviction, else by a delay of each pod's own."""

from hashlib import blake2b
from math import inf

from watchdog_sidecar.config.rules import MANUAL
from watchdog_sidecar.policy.limit import Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Hold, Role

SPREAD_OVER = 30.0
_RETRY_AFTER = 5.0  # up to twice this
_NEAR = 0.9  # of a hard limit


def evicts(pool: Pool, member: Member, offence: Offence) -> bool:
    """What cannot wait for the API or for a budget is stopped in place."""
    urgent = offence.at_once or offence.pressed or member.verdict.keeps_growing
    return pool.config.evict and member.role is Role.WORKER and not urgent


def eviction_hold(pool: Pool, step: Step) -> Hold | None:
    if step.passed(pool.name, step.eviction.retry_at):
        return None
    return Hold("eviction", step.eviction.refusal)


def note_eviction(refusal: str | None, seconds: float, step: Step) -> None:
    """`seconds` is how long the pod has to end, if it was not refused."""
    if refusal is None:
        step.eviction.refusal, step.eviction.retry_at = "the pod is being evicted", step.now + seconds
    else:
        step.eviction.refusal = f"the pod was not evicted: {refusal}"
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
