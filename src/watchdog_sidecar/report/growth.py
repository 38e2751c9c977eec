"""How one worker's RSS develops over its life, in a bounded number of points."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from watchdog_sidecar.snapshot import ProcessView

SHORTEST_TREND = 60.0
_MAX_FLOORS = 48
_FEWEST_FLOORS = 6
_NEXT_RECORD = 1.03  # a peak is recorded once it is this many times the last record
_STEADY = 0.85  # growth below this share of the earlier growth counts as slowing


def median(values: Sequence[float]) -> float:
    """Importing `statistics` for this would add half a MiB to the daemon."""
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


@dataclass(frozen=True, slots=True)
class Trend:
    """A worker's growth over the later half of the time that it was watched, which leaves its warm-up out."""

    growth: float  # bytes a second; 0 where it cannot be told from noise
    job_rate: float | None
    origin: float  # the size at age 0 of a worker that always grew like this
    lasting: bool  # it grew in each third of the time, so the cause is not a single job or a late warm-up
    slowing: bool


class Track:
    """Follows a worker's floor, which no spike moves, and its peak, which is what breaks a limit."""

    __slots__ = (
        *("_floor_ages", "_floors", "_jobs", "_record_ages", "_records", "_stretch"),
        *("age", "fall", "first_age", "fresh", "gone_at", "oom_killed", "peak", "trend"),
    )

    def __init__(self, age: float, fresh: int | None) -> None:
        self.first_age = self.age = age
        self.fresh = fresh  # its size when it got ready; None if it was old when the watchdog started
        self.peak = 0
        self.fall = 0  # the deepest fall from a peak, which is the height of the worker's spikes
        self.trend: Trend | None = None
        self.gone_at: float | None = None
        self.oom_killed = False
        # The lowest point of each stretch of time. Stretches double in length as it goes on.
        self._stretch = 1.0
        self._floor_ages, self._floors, self._jobs = array("d"), array("d"), array("d")
        # When it first reached each size.
        self._record_ages, self._records = array("d"), array("d")

    @property
    def watched(self) -> float:
        return self.age - self.first_age

    @property
    def growth(self) -> float:
        return self.trend.growth if self.trend else 0

    @property
    def warm_size(self) -> float | None:
        """The worker's size once warmed up, without what it has leaked. None if most of its life is unknown."""
        if not self.trend or (self.fresh is None and self.first_age > self.watched):
            return None
        return max(self.trend.origin, self.fresh or 1)

    def note(self, worker: ProcessView, rss: int) -> None:
        # The history has the spikes that came and went since the last call.
        points = worker.history.points(worker.age) if worker.history else []
        for ago, size in (*points, (0, rss)):
            if size > self.peak:
                self._note_peak(worker.age - ago, size)
        self.age, self.fall = worker.age, max(self.fall, self.peak - rss)
        if self._note_floor(worker.age, rss, worker.report.jobs if worker.report else -1):
            if len(self._floors) > _MAX_FLOORS:
                self._merge_stretches()
            if self.watched >= SHORTEST_TREND and len(self._floors) > _FEWEST_FLOORS:
                self.trend = self._find_trend()

    def age_at(self, size: float) -> float | None:
        """The age at which the worker first outgrew `size`. None if that was not seen."""
        if self.fresh is None or self.peak <= size:
            return None
        ages, sizes = [*self._record_ages, self.age], [*self._records, self.peak]
        after = bisect_right(sizes, size)
        if after == 0:
            return ages[0] if ages[0] < SHORTEST_TREND or self.fresh > size else None
        if sizes[after] > sizes[after - 1] * _NEXT_RECORD**2:  # in one leap
            return ages[after]
        share = (size - sizes[after - 1]) / (sizes[after] - sizes[after - 1])
        return ages[after - 1] + share * (ages[after] - ages[after - 1])

    def _note_peak(self, age: float, size: int) -> None:
        self.peak = size
        if not self._records or size > self._records[-1] * _NEXT_RECORD:
            self._record_ages.append(age)
            self._records.append(size)

    def _note_floor(self, age: float, rss: float, jobs: float) -> bool:
        """Keep the lowest point of the current stretch. Returns True if this point begins a new stretch."""
        if not self._floors or age // self._stretch != self._floor_ages[-1] // self._stretch:
            self._floor_ages.append(age)
            self._floors.append(rss)
            self._jobs.append(jobs)
            return True
        if rss < self._floors[-1]:
            self._floor_ages[-1], self._floors[-1], self._jobs[-1] = age, rss, jobs
        return False

    def _merge_stretches(self) -> None:
        points = zip(self._floor_ages, self._floors, self._jobs, strict=True)
        self._floor_ages, self._floors, self._jobs = array("d"), array("d"), array("d")
        self._stretch = max(2 * self._stretch, self.watched / _MAX_FLOORS)
        for point in points:
            self._note_floor(*point)

    def _find_trend(self) -> Trend:
        ages, floors, jobs = self._floor_ages, self._floors, self._jobs
        end = len(floors) - 1  # the last stretch has only begun, perhaps in a spike
        third, half = end // 3, end // 2
        slopes = self._slopes(half, end)
        # Most pairs of points rise in a leak. If it leaks in rare steps, at least none falls.
        rising = slopes[len(slopes) // 4] > 0 or slopes[0] >= 0
        extremes = len(slopes) // 8
        usual = slopes[extremes : len(slopes) - extremes]
        growth = max(sum(usual) / len(usual), 0) if rising else 0
        job_rate = max(jobs[end] - jobs[half], 0) / (ages[end] - ages[half]) if jobs[half] >= 0 else None
        origin = median([floors[at] - growth * ages[at] for at in range(half, end)])
        thirds = [median(self._slopes(*part)) for part in pairwise((0, third, end - third, end))]
        return Trend(growth, job_rate, origin, min(thirds) > growth / 4, thirds[2] < _STEADY * thirds[1])

    def _slopes(self, start: int, end: int) -> list[float]:
        """The sorted slopes between points half the range apart, so that one odd point spoils only one slope."""
        ages, floors, gap = self._floor_ages, self._floors, (end - start + 1) // 2
        return sorted((floors[at + gap] - floors[at]) / (ages[at + gap] - ages[at]) for at in range(start, end - gap))
