"""Roles in a pool that has a `runtime`: that says what each process is, and `match` only narrows."""

from collections.abc import Iterable

from watchdog_sidecar.config.model import Match, PoolConfig
from watchdog_sidecar.discovery.finder import Finder
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.runtimes.model import Role, Runtime
from watchdog_sidecar.runtimes.spawning import is_fork_server, is_spawned


def recognises(runtime: Runtime, process: Process, tree: Tree) -> bool:
    return bool(runtime.adapter and tree.adapters.get(process.pid) == runtime.adapter.name) or runtime.finds(process)


class RuntimeFinder(Finder):
    def __init__(self, config: PoolConfig, tree: Tree, runtime: Runtime) -> None:
        super().__init__(config, tree)
        self._runtime = runtime
        self._narrows = config.match != Match()

    def _is_candidate(self, process: Process) -> bool:
        return recognises(self._runtime, process, self._tree)

    def _relatives_to_place(self, process: Process, above: Placement) -> Iterable[int]:
        if above.role is Role.MASTER:
            return (process.ppid,) if above.left_out else ()
        return (process.ppid,) if self._master_in_title(process) else ()

    def _find(self, process: Process, above: Placement | None, before: Placement | None) -> Placement | None:
        runtime, name = self._runtime, self.config.name
        named = self._master_in_title(process)
        if not named and (orphan := self._orphaned(process, before)) and orphan.supervised:
            return orphan
        if above and process.forked and is_fork_server(above.process):  # it forks on behalf of its own parent
            above = self.found.get(above.process.ppid)
        was_worker = before is not None and before.role is Role.WORKER
        if not above or above.role not in (Role.MASTER, Role.WORKER):
            if above and process.forked:  # it has the line of a job or a helper, whatever that says
                return Placement(name, process, Role.CHILD, offspring=above.offspring)
            if process.pid not in self.candidates and not was_worker:
                return None
        may_be_adopted = not above or above.role is not Role.WORKER
        if may_be_adopted and not (named and was_worker) and (stray := self._stray(process, before)):
            return stray
        parent_role = above.role if above and above.role is not Role.CHILD else None
        role = runtime.role(self._tree.evidence(process, parent_role, before.role if before else None))
        if role is None:
            return None
        master = None
        if named and role is Role.WORKER:
            master = named.identity
        elif above and above.role is Role.MASTER:
            master = above.process.identity
        elif above and role is Role.WORKER:  # some masters have one worker fork the others
            master = above.master
        elif role is Role.WORKER and is_spawned(process) and (spawner := self._tree.parent(process)):
            master = spawner.identity  # a script that runs the server, whose command line may be anything
        if above and above.role is Role.WORKER:
            left_out = above.left_out
        else:
            left_out = self._ruled_out(process, role, master, before) if self._narrows else ""
        parent = before.parent if before and before.parent else self._tree.parent(process)
        supervised = master is not None
        return Placement(name, process, role, self._why(role), master, supervised, None, left_out, runtime, parent)

    def _why(self, role: Role) -> str:
        if role is Role.HELPER:
            return f"a helper of {self._runtime.name}"
        return "cannot be told from a helper" if role is Role.UNSURE else ""

    def _master_in_title(self, process: Process) -> Process | None:
        title = self._runtime.master_title and self._runtime.master_title.search(process.cmdline)
        master = self._tree.processes.get(int(title[1])) if title else None
        return master if master and master.start <= process.start and self._runtime.finds(master) else None

    def _ruled_out(self, process: Process, role: Role, master: Identity | None, before: Placement | None) -> str:
        match, matcher = self.config.match, self.matcher
        pair = [one for one in (process, self._tree.find(master)) if one]
        # In a plain `match`, `exclude` is a way to name the workers without their master.
        if any(matcher.excludes(match, one) for one in (pair if self.config.runtime else [process])):
            return "excluded by `exclude`"
        # Titles change, so a match that held once still counts.
        if before and before.role is role is Role.WORKER and not before.left_out:
            return ""
        if any(matcher.holds(match, one) for one in pair):
            return ""
        children = self._tree.children(process) if role is Role.MASTER and self.config.runtime else ()
        if any(matcher.holds(match, child) for child in children):
            return ""
        return "`match` holds neither for it nor for its master"
