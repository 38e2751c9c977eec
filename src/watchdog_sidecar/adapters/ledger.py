"""Samples of the memory that jobs kept, by name, and what they prove (docs/leaks.md)."""

from math import sqrt

MAX_NAMES = 256
_MIN_SAMPLES = 4
_STANDARD_ERRORS = 3
_MIN_SHARE = 0.2  # of the worker's growth
_MIN_BYTES = 4 * 2**20
# What seems to keep more than the heap has gained must be losing it again, later than a sample looks.
_MAX_CLAIM = 2  # times the gain, for one name
_MAX_PROVEN = 1.25  # for the lower bounds of all suspects together


class Account:
    __slots__ = ("jobs", "largest", "samples", "smallest", "squares", "total")

    def __init__(self) -> None:
        self.jobs = self.samples = self.total = self.squares = self.largest = self.smallest = 0

    def add(self, kept: int) -> None:
        self.samples += 1
        self.total += kept
        self.squares += kept * kept
        self.largest, self.smallest = max(self.largest, kept), min(self.smallest, kept)

    def estimate(self) -> tuple[float, float]:
        """What a job keeps, and the margin of error. The largest gain and loss, such as an import, are left out."""
        count = self.samples - bool(self.largest) - bool(self.smallest)
        mean = (self.total - self.largest - self.smallest) / count
        variance = (self.squares - self.largest**2 - self.smallest**2 - count * mean**2) / (count - 1)
        return mean, _STANDARD_ERRORS * sqrt(max(variance, 0) / count)


class Ledger(dict[str, Account]):
    def __missing__(self, name: str) -> Account:
        if len(self) >= MAX_NAMES:
            accounts = sorted(self.copy().items(), key=lambda entry: (entry[1].total - entry[1].largest, entry[1].jobs))
            for dropped, _ in accounts[: MAX_NAMES // 2]:
                self.pop(dropped, None)
        return self.setdefault(name, Account())

    def suspects(self, heap_growth: int, heap_growth_at_most: int, rss_growth: int) -> list[tuple[str, int, int]]:
        """(name, bytes kept, jobs), the worst first."""
        known = [(name, a.jobs, *a.estimate()) for name, a in self.copy().items() if a.samples > _MIN_SAMPLES]
        suspects, claimed = [], 0.0
        for name, jobs, mean, margin in known:
            if not name or not 0 < _MIN_SHARE * heap_growth <= mean * jobs <= _MAX_CLAIM * heap_growth:
                continue
            # What every job keeps, as through a middleware, is no one's fault.
            others = sorted(other[2] for other in known if other[0] != name)
            common = max(others[(len(others) - 1) // 2], 0) if others else 0
            kept = round(min((mean - common) * jobs, heap_growth, rss_growth))
            explains_rss = kept / heap_growth * heap_growth_at_most >= _MIN_SHARE * rss_growth
            if mean - margin > common and kept >= _MIN_BYTES and explains_rss:
                suspects.append((name, kept, jobs))
                claimed += (mean - margin) * jobs
        return sorted(suspects, key=lambda suspect: -suspect[1]) if claimed <= _MAX_PROVEN * heap_growth else []
