"""The cgroups of the pools' workers: how full each is, and how fast it is filling."""

from collections import deque
from math import inf
from weakref import WeakValueDictionary

from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.policy.state.levels import PEAK_SECONDS, Floor
from watchdog_sidecar.policy.state.limit import Limit, Offence
from watchdog_sidecar.runtimes.model import Hold

_RATE_OVER = 2.0
LONG_PEAK_SECONDS = 5.0
_UNCHARGED_WITHIN = 0.25


class Pressure:
    """The memory use of one cgroup that has a limit. All pools in that cgroup share this object."""

    def __init__(self, cgroup: Cgroup, now: float) -> None:
        self.cgroup, self.read_at = cgroup, now
        self.valid_after = -inf  # earlier readings may still count memory that has just been freed
        self.is_rising = False  # its use has risen since the previous reading
        self.floor: float = cgroup.used  # its use without passing peaks
        self.rate = 0.0  # how fast the floor rises, in bytes a second
        self.long_floor: float = cgroup.used  # like `floor`, but without peaks of up to LONG_PEAK_SECONDS
        self._floor, self._long_floor = Floor(cgroup.used), Floor(cgroup.used)
        self._calm: deque[tuple[float, float]] = deque(maxlen=256)  # (seconds, rise of the floor), outside recycles
        # Written by `rules`.
        self._ended_peak = 0.0, -inf  # its size, and when it ended
        self.is_disturbed = False  # a worker is exiting or booting, which takes memory for a moment and is no leak
        self.largest_peak = inf  # at most this much memory is discounted as a passing peak
        self.over_at: float | None = None  # its floor when it passed a limit
        self.over_since = now
        self.unhelped_since: float | None = None
        self.victims: dict[int, Offence] = {}
        self.holds: dict[str, Hold] = {}  # by pool

    @property
    def room(self) -> int:
        return self.cgroup.ceiling - self.cgroup.used

    @property
    def ended_peak(self) -> float:
        """The memory that a worker has just given back, but that the last reading may still include."""
        size, ended_at = self._ended_peak
        return size if self.read_at < ended_at + _UNCHARGED_WITHIN else 0

    def note_end_of_peak(self, size: float, now: float) -> None:
        if size > self.ended_peak:
            self._ended_peak = size, now

    def note(self, cgroup: Cgroup, now: float) -> None:
        self._floor.note(cgroup.used, now)
        self._long_floor.note(cgroup.used, now)
        floor, self.long_floor = self._floor.since(now - PEAK_SECONDS), self._long_floor.since(now - LONG_PEAK_SECONDS)
        floor = max(floor, cgroup.used - self.largest_peak)
        if not self.is_disturbed and now > self.read_at >= self.valid_after:
            self._calm.append((now - self.read_at, max(floor - self.floor, 0)))
            while sum(took for took, _ in self._calm) - self._calm[0][0] >= _RATE_OVER:
                self._calm.popleft()
            self.rate = sum(rise for _, rise in self._calm) / max(sum(took for took, _ in self._calm), _RATE_OVER / 2)
        self.is_rising = cgroup.used > self.cgroup.used
        self.cgroup, self.floor, self.read_at = cgroup, floor, now


class PoolCgroups:
    def __init__(self, shared: "WeakValueDictionary[str, Pressure]") -> None:
        self.pressures: dict[str, Pressure] = {}
        self.containments: dict[str, Containment] = {}  # by the name of the workers' own cgroup
        self.workers: dict[str, dict[int, None]] = {}  # the pids in each of those cgroups
        self.read_at: dict[str, float] = {}  # when each of those cgroups was last read
        # Written by `rules`, by the name of a limited cgroup.
        self.limits: dict[str, tuple[Limit, ...]] = {}
        self.found_over: set[str] = set()  # cgroups that have been over a limit ever since it was first applied
        self._shared = shared
        self._name_of: dict[int, str] = {}
        self._changed = False

    def have_changed(self) -> bool:
        """Whether a worker has joined a cgroup, or a ceiling has changed, since the last call."""
        changed, self._changed = self._changed, False
        return changed

    def of(self, pid: int) -> Containment | None:
        return self.containments.get(self._name_of.get(pid, ""))

    def pressures_on(self, name: str) -> list[Pressure]:
        return [self.pressures[cgroup.name] for cgroup in self.containments[name].limited]

    def pressures_of(self, pid: int) -> list[Pressure]:
        return self.pressures_on(self._name_of[pid]) if pid in self._name_of else []

    def note(self, pid: int, containment: Containment, now: float) -> list[int]:
        """Record a reading of a worker's cgroups. Returns the pids of the workers whose ceiling has changed."""
        name, before = containment.name, self.containments.get(containment.name)
        if self._name_of.get(pid) != name:
            self.note_departure(pid)
            self._changed = True
        self._name_of[pid], self.containments[name], self.read_at[name] = name, containment, now
        self.workers.setdefault(name, {})[pid] = None
        for cgroup in containment.limited:
            if pressure := self._shared.get(cgroup.name):
                pressure.note(cgroup, now)
            else:
                pressure = self._shared[cgroup.name] = Pressure(cgroup, now)
            self.pressures[cgroup.name] = pressure
        if before and [one.name for one in before.limited] != [one.name for one in containment.limited]:
            self._prune()
        if not before or before.ceiling == containment.ceiling:
            return []
        self._changed = True
        return list(self.workers[name])

    def note_freed(self, pid: int, by: float) -> None:
        for pressure in self.pressures_of(pid):
            pressure.valid_after = max(pressure.valid_after, by)

    def note_departure(self, pid: int) -> None:
        if (name := self._name_of.pop(pid, None)) is not None:
            del self.workers[name][pid]
            if not self.workers[name]:
                del self.workers[name], self.containments[name], self.read_at[name]
                self._prune()

    def _prune(self) -> None:
        names = {cgroup.name for containment in self.containments.values() for cgroup in containment.limited}
        self.pressures = {name: pressure for name, pressure in self.pressures.items() if name in names}
        self.limits = {name: limits for name, limits in self.limits.items() if name in names}
        self.found_over &= names
