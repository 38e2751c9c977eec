"""The process table, kept current without reading every process every time."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

from watchdog_sidecar.host.errands import NOTHING, Errands
from watchdog_sidecar.host.source import GONE, Source
from watchdog_sidecar.messages.readings import Process

# Between fork and exec, setsid or a new title, a process looks like something that it is not.
SETTLES_IN = 0.05
_YOUNG_FOR = 3.0
RESCAN_EVERY = 9  # intervals; exec and new titles move no counter, so each process is checked that often
_MAX_PROBES = 64


class ProcessTable:
    def __init__(
        self,
        source: Source,
        errands: Errands,
        found: Callable[[Process], None],
        lost: Callable[[Process], None],
    ) -> None:
        self.processes: dict[int, Process] = {}
        self.details: frozenset[str] = frozenset()
        self.wake_at = inf
        self._source, self._errands, self._found, self._lost = source, errands, found, lost
        self._marks: dict[int, int] = {}
        self._listed: set[int] = set()
        self._listed_at = -inf
        self._born_after = -inf
        self._last_pid: int | None = None
        self._unborn: list[int] = []
        self._young: dict[int, float] = {}  # pid -> when to read it again
        self.now = 0.0

    def scan(self, now: float, *, everything: bool = False) -> None:
        self.now, before = now, self._last_pid
        last = self._last_pid = self._source.last_pid()
        retry, self._unborn = self._unborn, []
        fresh = {pid for pid in retry if self._source.start_of(pid) is not None}
        if last is None or before is None:
            fresh |= self._list(now)
        elif 0 <= last - before <= _MAX_PROBES:
            # Pids are given out in order. One may show in /proc a moment later, so it gets a second probe.
            for pid in range(before + 1, last + 1):
                (self._unborn.append if self._source.start_of(pid) is None else fresh.add)(pid)
            if everything:
                fresh |= self._list(now)
        else:
            fresh |= self._list(now)
            fresh.update(pid for pid in self._listed if (before < pid) + (pid <= last) + (last < before) >= 2)
        again = [pid for pid, at in self._young.items() if at <= now] if self._young else []
        for pid in again:
            del self._young[pid]
        self.wake_at = inf
        if fresh or again:
            self._errands.submit((pid, self._read, self._take) for pid in fresh.union(again))
        if everything:
            check, take = self._read_if_changed, self._take
            self._errands.submit([(pid, check, take) for pid in self.processes if pid not in fresh])
        if self._young:
            self._plan_wake()

    def read_again(self, pid: int, then: Callable[[], None]) -> None:
        def take(pid: int, result: Any) -> None:
            self._take(pid, result)
            then()

        self._errands.submit([(pid, self._read, take)], first=True)

    def forget(self, pid: int) -> None:
        self._young.pop(pid, None)
        self._marks.pop(pid, None)
        if process := self.processes.pop(pid, None):
            self._lost(process)

    def _list(self, now: float) -> set[int]:
        listed = self._source.pids()
        for pid in self.processes.keys() - listed:
            self.forget(pid)
        fresh = listed - self._listed - self.processes.keys()
        self._listed, self._born_after, self._listed_at = listed, self._listed_at, now
        return fresh

    def _read(self, pid: int) -> tuple[int, Process | None]:
        # The mark comes first: if the process changes between the two, the next check sees a new mark.
        return self._source.mark(pid, self.details), self._source.describe(pid, self.details)

    def _read_if_changed(self, pid: int) -> object:
        return NOTHING if self._source.mark(pid, self.details) == self._marks.get(pid) else self._read(pid)

    def _take(self, pid: int, result: Any) -> None:
        old = self.processes.get(pid)
        if not isinstance(result, tuple):
            if isinstance(result, GONE):
                self.forget(pid)
            elif not old:
                self._listed.discard(pid)  # so that the next listing tries again
            return
        mark, process = result
        if old and (not process or process.start != old.start):
            self.forget(pid)
            old = None
        if not process or (not old and self._source.start_of(pid) != process.start):
            return
        # Where clocks disagree, an age that cannot be true gives way to the time it was first seen.
        possible = self._born_after - 1 <= process.started <= self.now + 60
        process = replace(process, started=old.started if old else process.started if possible else self.now)
        age = self.now - process.started
        if not old and possible and -1 < age < SETTLES_IN:
            self._young[pid] = process.started + SETTLES_IN
            self._plan_wake()
            return
        if age < _YOUNG_FOR:
            self._young[pid] = self.now + max(age, SETTLES_IN)
        self._marks[pid] = mark
        parent = self.processes.get(process.ppid)
        if not old and process.forked and parent and parent.cmdline != process.cmdline:
            # A child that was born with another title shows that its parent's may be out of date.
            self._errands.submit([(parent.pid, self._read_if_changed, self._take)], first=True)
        if process != old:
            self.processes[pid] = process
            self._found(process)

    def _plan_wake(self) -> None:
        self.wake_at = min((at for pid, at in self._young.items() if pid not in self.processes), default=inf)
