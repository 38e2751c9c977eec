"""A `max_rss` that the healthy workers of an observed pool stay below (docs/status.md#observed-pools)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from watchdog_sidecar.report.forecast import HOUR
from watchdog_sidecar.report.growth import Track
from watchdog_sidecar.units import show_duration, show_size

_LEVEL_AFTER = HOUR
_LEAK_AFTER = 3 * HOUR  # growth counts as a leak once it has been steady this long. Before, it may be a warm-up
_WARM_UP_AT_MOST = 24 * HOUR
_FEWEST_JOBS = 20
_MARGIN = 1.5
_SPREAD = 1.2  # the range's high end over its low end, so that workers are not all due together
_STEP = 10 * 2**20


@dataclass(frozen=True)
class Suggestion:
    low: int
    high: int
    why: str


def suggest(tracks: Sequence[Track], watched: float, jobs: int | None) -> Suggestion | str:
    """A suggested limit, or a phrase that says what is still missing.

    `jobs` is the number done while the pool was watched, or None if the workers do not report jobs.
    """
    if not tracks:
        return "a worker to watch"
    leaking = [track for track in tracks if _leaks(track)]
    if any(track.warm_size for track in leaking):
        return _for_a_leak(tracks, leaking)
    if watched < _LEVEL_AFTER:
        return f"{_minutes(_LEVEL_AFTER - watched)} more of watching, at least"
    if jobs is not None and jobs < _FEWEST_JOBS:
        return f"real work. The workers have done {jobs} of the {_FEWEST_JOBS} jobs that it takes"
    growing = [track for track in tracks if not _is_level(track) and track.watched >= 0.9 * _LEVEL_AFTER]
    # A worker that was already old and is still growing may be bloated, so it says nothing about a healthy size.
    healthy = [track for track in tracks if track.fresh or track.warm_size or _is_level(track)]
    if not healthy:
        return "a worker that is seen from its start. Restart one"
    if watched < _WARM_UP_AT_MOST and any(track.gone_at is None and track in healthy for track in growing):
        return "the end of the workers' growth. It counts as a leak once it has been steady for 3h"
    if watched < _LEAK_AFTER and not any(_is_level(track) and track.watched >= 0.9 * _LEVEL_AFTER for track in healthy):
        return f"a worker that has been level for 1h, or else {_minutes(_LEAK_AFTER - watched)} more of watching"
    top = max(healthy, key=lambda track: _above(track.peak, track))
    return _range(_above(top.peak, top), f"well above the highest peak, {show_size(top.peak)}")


def _for_a_leak(tracks: Sequence[Track], leaking: Sequence[Track]) -> Suggestion:
    needs = [
        _above(track.peak, track)
        for track in tracks
        if track.fresh and track.watched >= _LEVEL_AFTER and _is_level(track)
    ]
    for track in leaking:
        if warm := track.warm_size:
            need = _above(warm + min(track.growth * _LEAK_AFTER, warm) + track.fall, track)
            needs.append(min(need, (warm + track.peak) / 2) if track.oom_killed else need)
    return _range(max(needs), "the workers leak, and this leaves room for a warm one and its spikes")


def _above(size: float, track: Track) -> float:
    """A limit safely above `size`. The next spike may be higher than any so far, so spikes count twice."""
    return _MARGIN * size + (2 - _MARGIN) * track.fall


def _range(size: float, why: str) -> Suggestion:
    return Suggestion(ceil(size / _STEP) * _STEP, ceil(size * _SPREAD / _STEP) * _STEP, why)


def _is_level(track: Track) -> bool:
    """Whether the worker would gain under a tenth of its peak by twice its age, or in 12 hours if that is longer."""
    return track.trend is not None and track.growth * max(track.age, 12 * HOUR) < track.peak / 10


def _leaks(track: Track) -> bool:
    if not track.trend or _is_level(track):
        return False
    long_enough = _WARM_UP_AT_MOST if track.trend.slowing else _LEAK_AFTER
    return track.oom_killed or (track.trend.lasting and track.watched >= long_enough)


def _minutes(seconds: float) -> str:
    return show_duration(ceil(seconds / 60) * 60)
