"""Two ways to look past the ups and downs of a size: how low it has been lately, and whether it has stopped moving."""

from collections import deque
from dataclasses import dataclass
from math import inf

from watchdog_sidecar.messages.readings import Report

# Memory that is given back within this many seconds was a request's passing peak.
PEAK_SECONDS = 0.5
# A size that changes by less than this share counts as unchanged.
TOLERANCE = 0.02
_SHORTEST_PLATEAU = 2.0
_FEWEST_JOBS = 2


class Floor:
    """The lowest that a size has been since some moment."""

    __slots__ = ("_lows",)

    def __init__(self, size: float) -> None:
        self._lows = deque([(size, inf)])  # rising sizes, each with the moment until which it held

    def note(self, size: float, now: float) -> None:
        lows = self._lows
        lows[-1] = lows[-1][0], now
        while lows and lows[-1][0] >= size:
            lows.pop()
        lows.append((size, inf))

    def since(self, moment: float) -> float:
        """The lowest size since `moment`. Earlier sizes are forgotten."""
        while self._lows[0][1] <= moment:
            self._lows.popleft()
        return self._lows[0][0]

    def peek(self, moment: float) -> float:
        """Like `since`, but earlier sizes are kept."""
        return next(size for size, until in self._lows if until > moment)

    @property
    def held_until(self) -> float:
        return self._lows[0][1]


@dataclass(frozen=True, slots=True)
class Plateau:
    """A worker has stayed at `size` from the time `since`, when it had finished `jobs` jobs."""

    size: float
    since: float
    jobs: int

    def proven_at(self, took: float) -> float:
        """When the plateau has lasted long enough to rule out a leak.

        A leak that reached this size in `took` seconds would have added another 50% by then.
        """
        return self.since + max(took / 2, _SHORTEST_PLATEAU)

    def has_worked(self, report: Report | None) -> bool:
        """Whether the worker has done enough work on this plateau, since an idle worker does not leak either.

        A worker that does jobs must have raised its job count by 50%.
        """
        if report is None:
            return True
        if not report.jobs:
            return not report.busy and report.ready is not False
        return report.jobs - self.jobs >= max(self.jobs / 2, _FEWEST_JOBS)


@dataclass(slots=True)
class Footprint:
    """The memory that would be freed if a worker exited. Written by `rules.footprints`."""

    size: float  # the current size, with its jobs' processes
    kept: float  # the size without the memory that jobs hold only for a moment
    level: float  # `kept` when it last levelled off or, until then, when the worker was first seen
    plateau: Plateau
    floor: Floor
    recent_gain: float = 0.0  # how far `size` is above its lowest value of the last PEAK_SECONDS
    heap: int = 0  # the worker's whole heap, shared pages included, plus its jobs' own memory
    inherited: int | None = None  # the heap that it shares with its master, once that has been read

    @property
    def has_grown(self) -> bool:
        return self.kept > self.level * (1 + TOLERANCE)

    @property
    def passing(self) -> float:
        return self.size - self.kept
