"""Who pays for a limit that workers break together: only those that have grown (docs/memory.md#who-is-recycled)."""

from math import inf

from watchdog_sidecar.policy.rules import futility
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step

# Less growth than this share of the limit, in all workers together, is the usual noise of a heap.
NOISE = 0.02


def gains(
    pool: Pool, workers: list[Member], offence: Offence, leeway: futility.Leeway, step: Step, *, suspect_all: bool
) -> dict[Member, float]:
    """The workers that may be recycled, with what each has gained.

    `suspect_all`: they may have grown before the watchdog or the limit came, so that only a recycle can tell.
    """
    futility.weigh_shared(pool, workers, offence, leeway, step)
    is_learning, warm = futility.is_learning(pool, offence), futility.warm_size(pool, offence)
    found = {}
    for worker in workers:
        if not (footprint := worker.verdict.footprint) or futility.spares_for_now(pool, worker, offence, step):
            continue
        if leeway.is_used_up and warm:
            usual = footprint.level
        else:
            usual = max(0 if suspect_all and not is_learning else footprint.level, warm * futility.GROWN)
        if footprint.kept > usual or not usual:
            found[worker] = footprint.kept - usual
    return found


def are_worth_it(gained: dict[Member, float], offence: Offence, passing: float, ceiling: float) -> bool:
    """Whether the workers have gained more than noise, and more than half of the excess that a passing peak causes."""
    return sum(gained.values()) > max(NOISE * ceiling, min(passing, offence.value - offence.limit) / 2)


def passing(workers: list[Member]) -> float:
    """The memory that the workers' running jobs hold, and may give back."""
    return sum(footprint.passing for worker in workers if (footprint := worker.verdict.footprint))


def grown(workers: list[Member]) -> float:
    """The memory that the workers have gained since they last levelled off."""
    return sum(footprint.kept - footprint.level for worker in workers if (footprint := worker.verdict.footprint))


def last_grew_at(workers: list[Member]) -> float:
    return max((footprint.plateau.since for one in workers if (footprint := one.verdict.footprint)), default=inf)


def kept(workers: list[Member]) -> float:
    return sum(footprint.kept for worker in workers if (footprint := worker.verdict.footprint))
