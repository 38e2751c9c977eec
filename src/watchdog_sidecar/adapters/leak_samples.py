"""Samples of the memory that jobs kept, by name, and what they prove (docs/why.md#which-job-leaks)."""

from math import sqrt

MAX_NAMES = 256
_MIN_SAMPLES = 5
_STANDARD_ERRORS = 3
_MIN_SHARE = 0.2  # of the worker's growth
_MIN_BYTES = 4 * 2**20
_OWN_BYTES = 512  # a sample also sees the few objects that hold it
# A job cannot keep more than the heap has gained. If it seems to, its memory is freed after the sample ends.
_MAX_CLAIM = 2  # the most that one name may claim, as a multiple of the heap's gain
_MAX_PROVEN = 1.25  # the same multiple, for the lower bounds of all suspects together


class Samples:
    """The samples of one job name.

    Each sample stands for all jobs since the previous one, since early jobs are sampled far more densely.
    """

    def __init__(self) -> None:
        self.jobs = self.taken = 0
        self.around = 0  # gained from the start of its jobs to the start of the next
        self.sampled_jobs = 0
        self.total = 0
        self._count = self._sum = self._squares = self._weights = 0
        self._extremes: list[tuple[int, int]] = []  # left out, since one import or one cache flush proves nothing

    def add(self, during: int, until_next: int) -> None:
        """Add one sample: the heap's gain during a job, and its gain from that job's start to the next job's start."""
        weight = max(self.jobs - self.sampled_jobs, 1)
        self.taken += 1
        self.sampled_jobs += weight
        self.around += until_next * weight
        self._extremes = sorted([*self._extremes, (min(during, until_next), weight)])
        if len(self._extremes) > 2:
            kept, weight = self._extremes.pop(1)
            self.total += kept * weight
            self._count += 1
            self._sum += kept
            self._squares += kept**2
            self._weights += weight

    @property
    def mean(self) -> float:
        return self.total / self._weights

    @property
    def at_least(self) -> float:
        """A lower bound on the bytes that one job keeps.

        Unweighted, so that one heavy sample cannot void the others.
        """
        mean = self._sum / self._count
        variance = (self._squares - self._count * mean**2) / (self._count - 1)
        return min(mean - _STANDARD_ERRORS * sqrt(max(variance, 0) / self._count), self.mean)


class SamplesByName(dict[str, Samples]):
    def __missing__(self, name: str) -> Samples:
        if len(self) >= MAX_NAMES:
            least_first = sorted(self.copy().items(), key=lambda entry: (max(entry[1].total, 0), entry[1].jobs))
            for dropped, _ in least_first[: MAX_NAMES // 2]:
                self.pop(dropped, None)
        return self.setdefault(name, Samples())

    def suspects(self, heap_growth: int, heap_growth_at_most: int, rss_growth: int) -> list[tuple[str, int, int]]:
        """(name, bytes kept, jobs), the worst first."""
        known = {name: samples for name, samples in self.copy().items() if samples.taken >= _MIN_SAMPLES}
        suspects, claimed = [], 0.0
        for name, samples in known.items():
            jobs, mean = samples.jobs, samples.mean
            if not name or not 0 < _MIN_SHARE * heap_growth <= mean * jobs <= _MAX_CLAIM * heap_growth:
                continue
            # Memory that every job keeps, as through a middleware or the server itself, is not blamed on any one job.
            others = sorted(other.around / other.sampled_jobs for other in known.values() if other is not samples)
            common = max(others[(len(others) - 1) // 2] if others else 0, _OWN_BYTES)
            kept = round(min((mean - common) * jobs, heap_growth, rss_growth))
            explains_rss = kept / heap_growth * heap_growth_at_most >= _MIN_SHARE * rss_growth
            if samples.at_least > common and kept >= _MIN_BYTES and explains_rss:
                suspects.append((name, kept, jobs))
                claimed += samples.at_least * jobs
        return sorted(suspects, key=lambda suspect: -suspect[1]) if claimed <= _MAX_PROVEN * heap_growth else []
