"""One pool's finders. A pool with a plain `match` gains a finder for each runtime that recognises a matched process."""

from collections.abc import Iterator

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.discovery.by_match import MatchFinder
from watchdog_sidecar.discovery.by_runtime import RuntimeFinder, recognises
from watchdog_sidecar.discovery.finder import Finder
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes import RUNTIMES
from watchdog_sidecar.runtimes.model import Role


class Search:
    def __init__(self, config: PoolConfig, tree: Tree, pending: set[int]) -> None:
        self.own: Finder = RuntimeFinder(config, tree, config.runtime) if config.runtime else MatchFinder(config, tree)
        self._tree = tree
        self._finders = [self.own]
        self._unseen = [] if config.runtime else list(RUNTIMES.values())
        for process in tree.processes.values():
            self.notice(process, pending)

    @property
    def config(self) -> PoolConfig:
        return self.own.config

    def __iter__(self) -> Iterator[Finder]:
        return iter(self._finders)

    def notice(self, process: Process, pending: set[int]) -> None:
        for finder in self._finders:
            finder.notice(process, pending)
        if self._unseen and process.pid in self.own.candidates:
            self._recognise(process, pending)
            if parent := self._tree.parent(process):
                self._recognise(parent, pending)

    def placement(self, pid: int) -> Placement | None:
        """The process's placement. A runtime's finding wins over what follows from the `match`."""
        found = self.own.found.get(pid)
        for finder in self._finders[1:]:
            if (known := finder.found.get(pid)) and self._overrides(known, finder, found):
                return known
        return found

    def _overrides(self, known: Placement, finder: Finder, found: Placement | None) -> bool:
        owner = finder.found.get(known.owner or 0)
        if known.left_out or (owner and owner.left_out):  # the match may aim at what such a worker starts
            return False
        if self.config.select == "auto":
            return True
        # With a `select`, the user has said which to stop, even if that is a master or a job's process.
        return bool(found and found.role is Role.WORKER and known.role not in (Role.MASTER, Role.JOB))

    def _recognise(self, process: Process, pending: set[int]) -> None:
        for runtime in [one for one in self._unseen if recognises(one, process, self._tree)]:
            self._unseen.remove(runtime)
            self._finders.append(finder := RuntimeFinder(self.config, self._tree, runtime))
            for other in self._tree.processes.values():
                finder.notice(other, pending)
