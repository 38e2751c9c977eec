"""The process table, kept current without reading every process every time."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from math import inf
from typing import Any

from watchdog_sidecar.host.background import NOTHING, BackgroundReads, Read
from watchdog_sidecar.host.source import GONE, Source, lives_on
from watchdog_sidecar.messages.readings import Process

# Between fork and exec, setsid or a new title, a process looks like something that it is not.
SETTLES_IN = 0.05
_YOUNG_FOR = 3.0
RESCAN_EVERY = 9  # intervals between checks of each process, since an exec or a new title takes no new pid
_MAX_PROBES = 64
_FOUND_LATE_BY = 30.0  # the longest that finding a process may take, as for a small job or after a hung read


class ProcessTable:
    def __init__(
        self,
        source: Source,
        reads: BackgroundReads,
        found: Callable[[Process, Process | None], None],
        lost: Callable[[Process], None],
    ) -> None:
        self.processes: dict[int, Process] = {}
        self.unread: dict[int, int] = {}  # pid -> parent, of those whose first read fails, hangs or is late
        self.settle_at = inf  # `settle` is due then
        self.now = 0.0
        self._source, self._reads, self._found, self._lost = source, reads, found, lost
        self._children: dict[int, dict[int, None]] = {}  # children by parent; dicts take half the memory of sets
        self._passed_over: set[int] = set()  # in the last listing, but not in `processes` then: kernel threads, mostly
        self._cpu_times: dict[int, int | None] = {}  # as of the last rescan
        self._watched: set[int] = set()  # the watched pids, as of the last rescan
        self._listed_at = self._born_after = -inf
        self._last_pid: int | None = None
        self._unborn: list[int] = []
        self._awaited: set[int] = set()  # found, and not read yet
        self._unsettled: dict[int, int] = {}  # pid -> its parent
        self._after_settling: list[Read] = []
        self._young: dict[int, float] = {}  # pid -> when to check it again
        self.ask_for(frozenset())

    def ask_for(self, details: frozenset[str]) -> None:
        """Follow these details of every process, since some match depends on them."""
        self._details, self._all_details = details, details | {"user", "kinship"}
        self._cpu_times = {}

    def scan(self, sift: Callable[[set[int]], set[int]], rescan: bool, watched: Collection[int]) -> None:
        """Find new processes. A rescan also checks the known ones, and the watched among them in every detail."""
        fresh = sift(self._fresh_pids(rescan))
        self._awaited = {*self._awaited, *fresh}  # a set never shrinks, and the first scan makes it large
        young = {pid for pid, at in self._young.items() if at <= self.now}
        for pid in young:
            self._check_later(self.processes[pid])
        doubted = self._may_have_changed(watched) - fresh - young if rescan else set()
        self._reads.submit(
            [
                *_each(fresh, self._describe, self._take_new),
                *_each((young - fresh) | (doubted & self._watched), self._check_fully, self._take),
                *_each(doubted - self._watched, self._check, self._take),
            ]
        )

    def _may_have_changed(self, watched: Collection[int]) -> set[int]:
        """The pids to check in a rescan, which are mainly those that have used CPU time.

        A process must run to exec, or to take a new title, user or session. Only its cgroup can be changed by others.
        """
        doubted = {pid for pid in watched if pid not in self._watched}  # these were never checked in every detail
        self._watched = set(watched)
        if "cgroup" in self._details:
            return set(self.processes)
        for pid in self.processes:
            used = self._source.cpu_time(pid)
            if used is None or used != self._cpu_times.get(pid):
                self._cpu_times[pid] = used
                doubted.add(pid)
        return doubted

    def settle(self) -> None:
        """Read the processes that were too young when they were found."""
        self._reads.submit([*_each(self._unsettled, self._describe, self._take_new), *self._after_settling])
        self._unsettled, self._after_settling, self.settle_at = {}, [], inf

    def read_again(self, pid: int, then: Callable[[Any], None]) -> None:
        """Read a process, and call `then` once the table also has the process's parent and children.

        `then` gets the description, None or an exception. The parent is read too: a job looks like a worker if its
        parent was missed, or was read before it took its title.
        """
        parent = self.processes[pid].ppid if pid in self.processes else 0

        def take(pid: int, result: Any) -> None:
            self._take(pid, result)
            self.unread |= {late: self._parent_of(late) for late in self._awaited}
            then(result)

        def take_once_settled(pid: int, result: Any) -> None:
            if parent in self._unsettled or pid in self._unsettled.values():
                self._after_settling.append((pid, self._describe, take))
            else:
                take(pid, result)

        if parent in self.processes:
            self._reads.submit([(parent, self._check_fully, self._take)])
        elif parent:
            self._awaited.add(parent)
            self._reads.submit([(parent, self._describe, self._take_new)])
        self._reads.submit([(pid, self._describe, take_once_settled)])

    def forget(self, pid: int) -> None:
        if not (process := self.processes.pop(pid, None)):
            return
        self._young.pop(pid, None)
        self._cpu_times.pop(pid, None)
        self._passed_over.discard(pid)  # if the next listing shows it, it has a new owner
        self._unlink(process)
        self._lost(process)
        if orphans := self._children.get(pid):  # they have a new parent
            self._reads.submit(_each(orphans, self._describe, self._take))

    def _parent_of(self, pid: int) -> int:
        with suppress(OSError):
            if glimpse := self._source.glimpse(pid):
                return glimpse[0]
        return 0

    def _fresh_pids(self, rescan: bool) -> set[int]:
        before, last = self._last_pid, self._source.last_pid()
        retry, self._unborn = self._unborn, []
        fresh = {pid for pid in retry if self._source.start_of(pid) is not None}
        if last is None or before is None:
            fresh |= self._list()
        elif 0 <= last - before <= _MAX_PROBES:
            # Pids are given out in order. One may show in /proc a moment later, so it gets a second probe.
            for pid in range(before + 1, last + 1):
                (self._unborn.append if self._source.start_of(pid) is None else fresh.add)(pid)
            if rescan:
                fresh |= self._list()
        else:
            fresh |= self._list()
            # A known pid that was given out since has a new owner. The counter may have wrapped around.
            listed = chain(self.processes, self._passed_over)
            if before < last:
                fresh.update(pid for pid in listed if before < pid <= last)
            else:
                fresh.update(pid for pid in listed if not last < pid <= before)
        self._last_pid = last
        return fresh

    def _list(self) -> set[int]:
        listed = self._source.pids()
        self.unread = {pid: parent for pid, parent in self.unread.items() if pid in listed}
        for pid in self.processes.keys() - listed:
            self.forget(pid)
        unknown = listed.difference(self.processes)
        fresh = unknown - self._passed_over
        self._passed_over, self._born_after, self._listed_at = unknown, self._listed_at, self.now
        return fresh

    # These three run off the loop.

    def _describe(self, pid: int) -> Process | None:
        return self._source.describe(pid, self._details)

    def _check(self, pid: int) -> object:
        known = self.processes.get(pid)
        return self._describe(pid) if known and self._source.has_changed(known, self._details) else NOTHING

    def _check_fully(self, pid: int) -> object:
        known = self.processes.get(pid)
        return self._describe(pid) if known and self._source.has_changed(known, self._all_details) else NOTHING

    def _take(self, pid: int, result: Any) -> None:
        """A late answer must not bring back a process that has been seen to exit."""
        if pid in self.processes:
            self._take_new(pid, result)

    def _take_new(self, pid: int, result: Any) -> None:
        old = self.processes.get(pid)
        self.unread.pop(pid, None)
        self._awaited.discard(pid)
        if not isinstance(result, Process):
            self._cpu_times.pop(pid, None)  # so that the next rescan tries again
            if result is None or isinstance(result, GONE):
                if old and not lives_on(self._source, old):
                    self.forget(pid)
            elif not old:
                self.unread[pid] = self._parent_of(pid)
                self._passed_over.discard(pid)  # so that the next listing tries again
            return
        if old and result.start < old.start:  # a late answer, about the pid's last owner
            return
        if old and result.start == old.start:
            if (process := replace(result, started=old.started)) != old:
                self._unlink(old)
                self._enter(process, old)
            return
        self.forget(pid)
        self._admit(result)

    def _admit(self, process: Process) -> None:
        # If clocks disagree and the start time cannot be true, use the time when the process was first seen.
        if not self._born_after - _FOUND_LATE_BY <= process.started <= self.now + 60:
            process = replace(process, started=self.now)
        elif -1 < self.now - process.started < SETTLES_IN:
            self._unsettled[process.pid] = process.ppid
            self.settle_at = min(self.settle_at, self.now + SETTLES_IN)
            return
        parent = self.processes.get(process.ppid)
        if parent and process.forked and (parent.cmdline, parent.image) != (process.cmdline, process.image):
            # A fork that differs from its parent shows that the parent may have changed.
            self._reads.submit([(parent.pid, self._check_fully, self._take)], first=True)
        self._check_later(process)
        self._enter(process)

    def _check_later(self, process: Process) -> None:
        """A young process is checked each time that its age has doubled."""
        if (age := self.now - process.started) < _YOUNG_FOR:
            self._young[process.pid] = self.now + max(age, SETTLES_IN)
        else:
            self._young.pop(process.pid, None)

    def _enter(self, process: Process, old: Process | None = None) -> None:
        self.processes[process.pid] = process
        self._children.setdefault(process.ppid, {})[process.pid] = None
        self._found(process, old)

    def _unlink(self, process: Process) -> None:
        siblings = self._children[process.ppid]
        del siblings[process.pid]
        if not siblings:
            del self._children[process.ppid]


def _each(pids: Iterable[int], read: Callable[[int], Any], take: Callable[[int, Any], None]) -> Iterable[Read]:
    return zip(pids, repeat(read), repeat(take))
