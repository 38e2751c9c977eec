"""The cgroups of a pool's workers: how full each is, and how fast it is filling."""

from collections import deque
from math import inf

from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.policy.limit import Limit

_REMEMBERED_FOR = 5.0
_RATE_OVER = 2.0
# Rises that are seen closer together than this are single allocations, not steady growth.
_QUICK_LOOK = 0.2
# A KILL needs this long to be decided, sent and to have freed memory...
_KILL_TAKES = 0.25
# ...and comes between these shares of the ceiling below it.
_LEAST_MARGIN, _MOST_MARGIN = 0.01, 0.08


class Pressure:
    """Of one cgroup that has a limit."""

    def __init__(self, cgroup: Cgroup, now: float) -> None:
        self.cgroup, self.read_at = cgroup, now
        self.valid_after = -inf  # a stopped process has exited, and its memory is free by then
        self._rises: deque[tuple[float, float, int]] = deque()  # when, in how long, by how much
        self._calm: deque[tuple[float, int]] = deque(maxlen=64)  # in how long and by how much, with no recycle on
        self.rate = 0.0  # bytes a second
        # Written by `limits`.
        self.is_disturbed = False  # a worker is exiting or booting, which takes memory for a moment and is no leak
        self.limits: tuple[Limit, ...] = ()
        self.over_at: int | None = None  # its use when it passed a limit
        self.over_since = now
        self.unhelped_since: float | None = None

    @property
    def room(self) -> int:
        return self.cgroup.ceiling - self.cgroup.used

    def is_about_to_burst(self, *, may_level_off: bool) -> bool:
        ceiling, rises = self.cgroup.ceiling, self._rises
        if not rises or self.room > (_LEAST_MARGIN if may_level_off else _MOST_MARGIN) * ceiling:
            return False
        # One large allocation may be the last. One that has been repeated will come again.
        jumps = sorted(rise for _, took, rise in rises if took < _QUICK_LOOK)
        repeated = 1.5 * jumps[-2] if len(jumps) > 1 else 0
        at, took, rise = rises[-1]
        steady = (
            min(rise / took, 2 * sum(rise for _, _, rise in rises)) * _KILL_TAKES
            if at == self.read_at and len(rises) > 1
            else 0
        )
        is_growing = sum(rise for _, _, rise in rises) > self.room / 4
        return is_growing and self.room < max(_LEAST_MARGIN * ceiling, repeated, steady)

    def note(self, cgroup: Cgroup, now: float) -> None:
        took, rise = max(now - self.read_at, 1e-3), max(cgroup.used - self.cgroup.used, 0)
        if rise:
            self._rises.append((now, took, rise))
        if not self.is_disturbed and now > self.read_at >= self.valid_after:
            self._calm.append((took, rise))
            while sum(took for took, _ in self._calm) - self._calm[0][0] >= _RATE_OVER:
                self._calm.popleft()
            self.rate = sum(rise for _, rise in self._calm) / max(sum(took for took, _ in self._calm), _RATE_OVER / 2)
        while self._rises and self._rises[0][0] < now - _REMEMBERED_FOR:
            self._rises.popleft()
        self.cgroup, self.read_at = cgroup, now


class PoolCgroups:
    def __init__(self) -> None:
        self.pressures: dict[str, Pressure] = {}
        self.containments: dict[str, Containment] = {}  # by the name of workers' own cgroup
        self.workers: dict[str, dict[int, None]] = {}  # the same
        self._name_of: dict[int, str] = {}
        self._changed = False

    def have_changed(self) -> bool:
        """Whether a worker has joined one, or a ceiling has moved, since the last call."""
        changed, self._changed = self._changed, False
        return changed

    def of(self, pid: int) -> Containment | None:
        return self.containments.get(self._name_of.get(pid, ""))

    def pressures_on(self, name: str) -> list[Pressure]:
        return [self.pressures[cgroup.name] for cgroup in self.containments[name].limited]

    def note(self, pid: int, containment: Containment, now: float) -> list[int]:
        """Returns the workers whose ceiling this changes."""
        name, before = containment.name, self.containments.get(containment.name)
        if self._name_of.get(pid) != name:
            self.note_departure(pid)
            self._changed = True
        self._name_of[pid], self.containments[name] = name, containment
        self.workers.setdefault(name, {})[pid] = None
        for cgroup in containment.limited:
            if pressure := self.pressures.get(cgroup.name):
                pressure.note(cgroup, now)
            else:
                self.pressures[cgroup.name] = Pressure(cgroup, now)
        if before and len(before.limited) != len(containment.limited):
            self._prune()
        if not before or before.ceiling == containment.ceiling:
            return []
        self._changed = True
        return list(self.workers[name])

    def note_freed(self, pid: int, by: float) -> None:
        for pressure in self.pressures_on(self._name_of[pid]) if pid in self._name_of else ():
            pressure.valid_after = max(pressure.valid_after, by)

    def note_departure(self, pid: int) -> None:
        if (name := self._name_of.pop(pid, None)) is not None:
            del self.workers[name][pid]
            if not self.workers[name]:
                del self.workers[name], self.containments[name]
                self._prune()

    def _prune(self) -> None:
        names = {cgroup.name for containment in self.containments.values() for cgroup in containment.limited}
        self.pressures = {name: pressure for name, pressure in self.pressures.items() if name in names}
