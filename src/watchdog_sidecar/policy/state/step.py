"""One step of the policy: the time, what has been decided so far, and when the next step is due."""

import heapq
from dataclasses import dataclass, field
from itertools import count
from math import ceil, inf, log2

from watchdog_sidecar.discovery.pools import Discovery
from watchdog_sidecar.messages.actions import Action
from watchdog_sidecar.messages.events import Event

Sleeper = int | str  # a pid, or a pool's name
# Added to a wake-up time, so that rounding never wakes the loop just before the moment it waits for.
_AFTER = 1e-6


class Timers:
    """Keeps only the earliest timer of each sleeper.

    When the timer rings, the sleeper is judged again, and sets any timer that it still needs.
    """

    def __init__(self) -> None:
        self._at: dict[Sleeper, float] = {}
        self._heap: list[tuple[float, int, Sleeper]] = []  # also holds timers that were brought forward or cancelled
        self._order = count()

    def set(self, whom: Sleeper, at: float) -> None:
        if at + _AFTER < self._at.get(whom, inf):
            self._at[whom] = at + _AFTER
            heapq.heappush(self._heap, (at + _AFTER, next(self._order), whom))
            if len(self._heap) > 2 * len(self._at) + 64:
                self._heap = sorted(timer for timer in self._heap if self._at.get(timer[2]) == timer[0])

    def cancel(self, whom: Sleeper) -> None:
        self._at.pop(whom, None)

    def earliest(self) -> float:
        while self._heap and self._at.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else inf

    def take_due(self, now: float) -> list[Sleeper]:
        due = []
        while self.earliest() <= now:
            due.append(whom := heapq.heappop(self._heap)[2])
            del self._at[whom]
        return due


@dataclass(slots=True)
class Eviction:
    """The state of the pod's eviction, which all pools share. Written by `fleet`."""

    retry_at: float = -inf
    refusal: str = ""


@dataclass(slots=True)
class Step:
    now: float
    interval: float
    boot_id: str
    dry_run: bool
    discovery: Discovery
    timers: Timers
    pod: str
    eviction: Eviction
    actions: list[Action] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    jobs_done: dict[str, int] = field(default_factory=dict)  # by pool
    save_by: float = inf

    def wake(self, whom: Sleeper, at: float | None) -> None:
        if at is not None:
            self.timers.set(whom, at)

    def passed(self, whom: Sleeper, deadline: float) -> bool:
        """Whether the deadline has come; if not, there will be a step when it does."""
        if self.now < deadline:
            self.timers.set(whom, deadline)
        return self.now >= deadline

    def shared_period(self, longest: float) -> float:
        """The interval, halved until it is about `longest` or less. Looks at such periods share their wake-ups."""
        return self.interval / 2.0 ** ceil(log2(max(self.interval / longest, 1)) - 0.01)

    def save(self, within: float = 0.0) -> None:
        """Have the state saved within this many seconds, because something changed that must survive a restart."""
        self.save_by = min(self.save_by, self.now + within)
