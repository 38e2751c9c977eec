"""Follows the tree, and gives each process to the first pool that takes it."""

import heapq
from collections.abc import Container, Iterable, Iterator
from itertools import chain

from watchdog_sidecar.config.model import Match, PoolConfig
from watchdog_sidecar.discovery.by_match import owns_its_children
from watchdog_sidecar.discovery.finder import Finder
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.search import Search
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import DESCRIPTION, INSPECTION, REPORT, Failure, Observation, Process
from watchdog_sidecar.runtimes.model import Role

Changes = dict[int, Placement | None]
NOT_RECOGNISED = (
    "`match` holds for it, but its runtime does not recognise it. "
    "If the app starts its server from code, start the app with `watchdog exec -- COMMAND`"
)


class Discovery:
    def __init__(self, own_pid: int) -> None:
        self.tree = Tree(own_pid)
        self.finders: dict[str, Search] = {}
        self.placements: dict[int, Placement] = {}
        self.unread: dict[int, int] = {}  # pid -> parent
        self._own_family: dict[int, str] = {}
        self._pending: set[int] = set()  # to be placed again

    def configure(self, pools: Iterable[PoolConfig]) -> None:
        known, self.finders = self.finders, {}
        self._pending.update(self.placements)
        for config in pools:
            search = known.get(config.name)
            if not search or _selection(search.config) != _selection(config):
                search = Search(config, self.tree, self._pending)
            self.finders[config.name] = search
            for finder in search:
                finder.config = config
                self._pending.update(finder.found)

    def observe(self, seen: Observation, killed: Container[int]) -> Changes:
        """Returns the changed placements of living processes. `killed` has the exited pids that the watchdog killed."""
        tree = self.tree
        tree.now = seen.now
        self.unread = self.unread if seen.unread is None else seen.unread
        touched: set[int] = set()
        for pid in seen.gone:
            if process := tree.processes.get(pid):
                for finder in self._all_finders():
                    finder.forget(process, self._pending, pid in killed)
                touched.update(tree.pids_below(pid))
                tree.remove(process, pid in killed)
                self.placements.pop(pid, None)
        for process in seen.processes:
            tree.put(process)
            touched.add(process.pid)
        for path, identity in seen.pidfiles.items():
            touched.update(named[0] for named in (tree.pidfiles.get(path), identity) if named)
            tree.pidfiles[path] = identity
        self._take_readings(seen, touched)
        if touched or seen.gone:
            self._notice(touched)
        for search in self.finders.values():
            self._pending.update(search.own.take_overdue())
        return self._place_pending() if self._pending else {}

    def protection(self, process: Process, config: PoolConfig) -> str | None:
        """Why this process is never stopped, or None if it may be."""
        if process.pid == 1 and not config.allow_pid1:
            return "PID 1, without `allow_pid1: true`"
        return self._own_family.get(process.pid)

    def blind_spot(self, pool: str) -> str | None:
        """Why the pool's membership is unknown for some process, or None if it is known for all."""
        if too_slow := self.finders[pool].own.matcher.too_slow:
            return f"a regex of `match` takes too long on process {min(too_slow)}, which is left alone. Simplify it"
        if self.unread:
            return f"process {min(self.unread)} cannot be read, so it is left alone. Is it in state D?"
        return None

    def left_alone(self, pool: str) -> dict[int, str]:
        """The processes that a user might expect in the pool, and why each is not. This walks the whole tree."""
        finder, tree, reasons = self.finders[pool].own, self.tree, {}
        match, runtime = finder.config.match, finder.config.runtime
        for pid, process in tree.processes.items():
            found, taken = finder.found.get(pid), self.placements.get(pid)
            if taken and taken.pool == pool:
                continue
            if found and found.left_out:
                reasons[pid] = found.left_out
            elif found and pid in finder.candidates:
                reasons[pid] = f"taken by pool {taken.pool}" if taken else "left behind by a worker or a helper"
            elif pid in finder.matcher.too_slow:
                reasons[pid] = "a regex of `match` takes too long on it"
            elif not runtime and match.exclude and finder.matcher.includes(match, process):
                reasons[pid] = "excluded by `exclude`"
            elif not taken and self._is_unrecognised(finder, process):
                mention = f"only mentions {runtime.name}. " if runtime and runtime.name in process.cmdline else ""
                reasons[pid] = mention + NOT_RECOGNISED
            elif runtime and runtime.name in process.cmdline and not taken and pid != tree.own_pid:
                wraps = any(below.pid in finder.found for below in tree.subtree(process))
                reasons[pid] = f"{'a wrapper: it only starts' if wraps else 'only mentions'} {runtime.name}"
        return reasons

    def _is_unrecognised(self, finder: Finder, process: Process) -> bool:
        """Whether the pool's `match` holds for the process, but the runtime recognises neither it nor a descendant."""
        config = finder.config
        if not config.runtime or config.match == Match() or process.pid in self._own_family:
            return False
        below = self.tree.subtree(process)
        return finder.matcher.holds(config.match, process) and not any(one.pid in finder.found for one in below)

    def _all_finders(self) -> Iterator[Finder]:
        return chain.from_iterable(self.finders.values())

    def _take_readings(self, seen: Observation, touched: set[int]) -> None:
        tree, gone = self.tree, set(seen.gone)
        for pid, figure, value in seen.readings:
            if pid in gone or pid not in tree.processes:  # an exited process's reading is not of its pid's next owner
                continue
            if figure is REPORT:
                if value and (tree.adapters.get(pid), tree.named_masters.get(pid)) != (value.adapter, value.master):
                    tree.adapters[pid], tree.named_masters[pid] = value.adapter, value.master
                    touched.add(pid)
            elif figure is INSPECTION and value not in (Failure.GONE, Failure.TIMED_OUT):
                tree.inspections[pid] = None if value is Failure.UNREADABLE else value
                self._pending.add(pid)
            elif figure is DESCRIPTION:  # a signal is about to be sent
                self._pending.add(pid)

    def _notice(self, touched: set[int]) -> None:
        # A `parent` match makes a process depend on its ancestors, so whole subtrees are looked at.
        tree = self.tree
        affected = {
            one.pid: one for pid in touched if pid in tree.processes for one in tree.subtree(tree.processes[pid])
        }
        for search in self.finders.values():
            for process in affected.values():
                search.notice(process, self._pending)
        family = tree.own_family()
        self._pending.update(family.keys() ^ self._own_family.keys())
        self._own_family = family

    def _place_pending(self) -> Changes:
        """Place the pending processes, oldest first, so that parents come before their children."""
        processes, more = self.tree.processes, self._pending
        queue: list[tuple[int, int]] = []
        queued: set[int] = set()
        changes: Changes = {}
        while more or queue:
            for pid in more - queued:
                if process := processes.get(pid):
                    heapq.heappush(queue, (process.start, pid))
                    queued.add(pid)
            more.clear()
            if queue:
                queued.remove(pid := heapq.heappop(queue)[1])
                self._place(processes[pid], changes)
        return changes

    def _place(self, process: Process, changes: Changes) -> None:
        pid, changed = process.pid, False
        for finder in self._all_finders():
            changed |= finder.place(process, self._pending)
        if (placement := self._first_claim(process)) != self.placements.get(pid):
            changed, changes[pid] = True, placement
            if placement:
                self.placements[pid] = placement
            else:
                del self.placements[pid]
        if changed:
            self._pending.update(self.tree.pids_below(pid))
            for finder in self._all_finders():
                self._pending.update(finder.owned.get(pid, ()))

    def _first_claim(self, process: Process) -> Placement | None:
        """The placement in the first pool that takes the process. A role of its own wins over being a descendant."""
        as_descendant = None
        for search in self.finders.values():
            if not (found := search.placement(process.pid)) or found.left_out:
                continue
            if found.owner:
                owner = self.placements.get(found.owner)
                if owner and owner.pool == found.pool and owner.role is Role.WORKER:
                    as_descendant = as_descendant or found
            elif found.role is not Role.CHILD:
                if found.role is not Role.MASTER and (why := self.protection(process, search.config)):
                    return Placement(found.pool, process, Role.PROTECTED, why)
                return found
        return None if process.pid in self._own_family else as_descendant


def _selection(config: PoolConfig) -> object:
    return config.runtime, config.match, config.select, owns_its_children(config)
