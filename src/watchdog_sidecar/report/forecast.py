"""How often a pool's limits would recycle the workers that were observed."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from watchdog_sidecar.config.rules import Rule
from watchdog_sidecar.report.growth import Track, median
from watchdog_sidecar.snapshot import PoolView

HOUR = 3600
_FORESEEN = ("rss", "pss", "uss", "growth", "age", "jobs", "pool memory")  # gauges


@dataclass(frozen=True)
class Limits:
    """A pool's rules, as limits on the figures of a `Track`."""

    peak: float = inf
    floor: float = inf  # for rules that a spike does not break
    factor: float = inf
    age: float = inf
    jobs: float = inf


def _is_foreseen(rule: Rule) -> bool:
    return rule.kind.gauge in _FORESEEN and not rule.descendants


def unforeseen_rules(pool: PoolView) -> list[str]:
    config = pool.config
    implied = config.job_rules("", config.forks_jobs).get("max_job_rss", ())
    rules = *config.rules, *config.written_job_rules, *implied
    return sorted({rule.kind.key for rule in rules if not rule.log_only and not _is_foreseen(rule)})


def present_limits(pool: PoolView, tracks: Sequence[Track]) -> Limits:
    """The pool's current limits.

    Each is the middle of its range, since each new worker draws its own from that range.
    """
    lowest: dict[str, float] = {}
    for rule in pool.config.rules:
        if rule.log_only or not _is_foreseen(rule):
            continue
        if rule.kind.scope == "pool":
            term, limit = "floor", _size_of_victims(pool, rule, tracks)
        elif rule.kind.is_memory:
            term, limit = "floor" if rule.held_for or rule.times or rule.every else "peak", _as_rss(pool, rule)
        else:
            term, limit = "factor" if rule.kind.gauge == "growth" else rule.kind.gauge, (rule.low + rule.high) / 2
        lowest[term] = min(lowest.get(term, inf), limit)
    return Limits(**lowest)


def _as_rss(pool: PoolView, rule: Rule) -> float:
    """A memory rule's limit as an RSS. PSS and USS leave out shared memory, so the RSS can be that much higher."""
    sizes = []
    for worker in pool.processes:
        value = next((limit.value for limit in worker.limits if limit.rule == rule), None)
        if mark := rule.scaled((rule.low + rule.high) / 2, worker.ceiling or pool.ceiling):
            sizes.append(mark + (worker.rss - value if worker.rss and value else 0))
    return median(sizes) if sizes else inf


def _size_of_victims(pool: PoolView, rule: Rule, tracks: Sequence[Track]) -> float:
    """The size at which a pool's memory limit would recycle a worker.

    That limit takes the largest worker, so over time the sizes spread evenly between a new worker's and this size.
    """
    limit = next((limit for limit in pool.limits if limit.rule == rule), None)
    warm = [size for track in tracks if (size := track.warm_size)]
    if not limit or not limit.mark or limit.value is None or not pool.workers:
        return inf
    mean = (sum(worker.rss or 0 for worker in pool.processes) + limit.mark - limit.value) / pool.workers
    new = median(warm) if warm else mean
    return new + (mean - new) * 2 * pool.workers / (pool.workers + 1)


def recycles_per_hour(tracks: Sequence[Track], limits: Limits) -> float | None:
    """The recycles per hour that these limits would cause in the whole pool. None while no worker's fate is known."""
    # A young worker's growth is its warm-up, and says little where there are older ones.
    long_enough = min(HOUR, max(track.watched for track in tracks) / 2)
    lives = {track: _life(track, limits, extend=track.watched >= long_enough) for track in tracks}
    living = [track for track in tracks if track.gone_at is None]
    # Once two generations of workers have exited by themselves, expect the living ones to last no longer. One
    # generation is not enough, since it may have been a reload.
    leave_by_themselves = len(tracks) >= 3 * len(living)
    longest = max(track.age for track in tracks)
    recycles = lived = 0.0
    for track, life in lives.items():
        lasts_until = (longest if track.gone_at is None else track.age) if leave_by_themselves else inf
        if life is not None and life < lasts_until:
            recycles, lived = recycles + 1, lived + life
        elif track.gone_at is not None and (leave_by_themselves or life == inf):
            lived += track.age
    never_due = sum(lives[track] == inf for track in living)
    if not lived:
        return 0 if never_due else None
    return (len(living) - never_due) * recycles / lived * HOUR


def _life(track: Track, limits: Limits, extend: bool) -> float | None:
    """The age at which the worker would be recycled, if known. With `extend`, its trend is carried into the future."""
    trend = track.trend if extend else None
    peak = min(limits.peak, limits.factor * (track.fresh or track.warm_size or track.peak))
    lives: list[float | None] = [limits.age]
    if limits.jobs < inf:
        lives.append(None if not trend else limits.jobs / trend.job_rate if trend.job_rate else inf)
    if peak < inf:
        seen = track.age_at(peak)
        lives.append(_time_to(track, peak - track.fall) if trend and seen is None else seen)
    if limits.floor < inf:
        lives.append(_time_to(track, limits.floor) if trend else None)
    life = min(one for one in lives if one is not None)
    return None if None in lives and life > track.age else max(life, 1)


def _time_to(track: Track, size: float) -> float | None:
    warm = track.warm_size
    if warm is None:
        return inf if not track.growth and track.peak - track.fall < size else None
    if warm >= size:  # as soon as it has warmed up
        return track.age_at(size)
    return (size - warm) / track.growth if track.growth else inf
