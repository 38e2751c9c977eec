"""Roles in a pool that has a `runtime`. The runtime says what each process is, and `match` only narrows the pool."""

from collections.abc import Iterable

from watchdog_sidecar.config.model import Match, PoolConfig
from watchdog_sidecar.discovery.finder import Finder
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.reports import has_report_of, reported_master, reports_as_worker
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.runtimes.model import Role, Runtime
from watchdog_sidecar.runtimes.spawning import is_fork_server

NOT_REPORTED = "has not reported as a worker: it is booting, or is a process of the app's own"


def recognises(runtime: Runtime, process: Process, tree: Tree) -> bool:
    return has_report_of(runtime, process, tree) or runtime.finds(process)


class RuntimeFinder(Finder):
    """Adapters' reports come first. The runtime is asked only about processes whose role no report settles."""

    def __init__(self, config: PoolConfig, tree: Tree, runtime: Runtime) -> None:
        super().__init__(config, tree)
        self._runtime = runtime
        self._narrows = config.match != Match()
        self._reported_masters: dict[int, Process] = {}  # each stays a master even while it has no worker

    def notice(self, process: Process, pending: set[int]) -> None:
        super().notice(process, pending)
        master = reported_master(self._runtime, process, self._tree) if process.pid in self.candidates else None
        if master and not self._is_reported_master(master):
            self._reported_masters[master.pid] = master
            super().notice(master, pending)

    def forget(self, process: Process, pending: set[int], killed: bool) -> None:
        self._reported_masters.pop(process.pid, None)
        super().forget(process, pending, killed)

    def _is_reported_master(self, process: Process) -> bool:
        reported = self._reported_masters.get(process.pid)
        return reported is not None and not process.has_execed_since(reported)

    def _is_candidate(self, process: Process) -> bool:
        return recognises(self._runtime, process, self._tree) or self._is_reported_master(process)

    def _relatives_to_place(self, process: Process, above: Placement) -> Iterable[int]:
        if above.role is Role.MASTER:
            return (process.ppid,) if above.left_out else ()
        return (process.ppid,) if self._master_in_title(process) else ()

    def _find(self, process: Process, above: Placement | None, before: Placement | None) -> Placement | None:
        named = self._master_in_title(process) or reported_master(self._runtime, process, self._tree)
        if not named and (orphan := self._orphaned(process, before)) and orphan.supervised:
            return orphan
        if above and process.forked and is_fork_server(above.process):  # a fork server forks for its own parent
            above = self.found.get(above.process.ppid)
        if role := self._reported_role(process, above, named):
            has_master = above and above.role is Role.MASTER and self._tree.named_masters.get(process.pid) != 0
            return self._placement(process, role, named, above if has_master else None, before)
        was_worker = before is not None and before.role is Role.WORKER
        if not above or above.role not in (Role.MASTER, Role.WORKER):
            if above and process.forked:  # a fork of a job or a helper inherits its command line, so ignore that
                return Placement(self.config.name, process, Role.CHILD, offspring=above.offspring)
            if process.pid not in self.candidates and not was_worker:
                return None
        may_be_adopted = not above or above.role is not Role.WORKER
        if may_be_adopted and not (named and was_worker) and (stray := self._stray(process, before)):
            return stray
        parent_role = above.role if above and above.role is not Role.CHILD else None
        role = self._runtime.role(self._tree.evidence(process, parent_role, before.role if before else None))
        if role in (Role.WORKER, Role.UNSURE) and above and self._is_embedded_master(above):
            return self._placement(process, Role.HELPER, None, above, before)._replace(why=NOT_REPORTED)
        return role and self._placement(process, role, named, above, before)

    def _reported_role(self, process: Process, above: Placement | None, master: Process | None) -> Role | None:
        if not reports_as_worker(self._runtime, process, self._tree):
            return Role.MASTER if self._is_reported_master(process) else None
        # A server that a job starts for itself is part of that job, also once the job has lost its worker.
        last = self.found.get(process.pid)
        is_of_a_job = any(one and (one.owner or one.offspring) for one in (above, last))
        is_of_a_worker = above is not None and above.role is Role.WORKER
        return Role.WORKER if master or not (is_of_a_job or is_of_a_worker) else None

    def _is_embedded_master(self, placement: Placement) -> bool:
        """Whether this master is an app that starts its server from code. Its other children look just like workers."""
        return self._is_reported_master(placement.process) and not self._runtime.finds(placement.process)

    def _placement(
        self, process: Process, role: Role, named: Process | None, above: Placement | None, before: Placement | None
    ) -> Placement:
        master = None
        if named and role is Role.WORKER:
            master = named.identity
        elif above and above.role is Role.MASTER:
            master = above.process.identity
        elif above and role is Role.WORKER:  # some masters have one worker fork the others
            master = above.master
        if above and above.role is Role.WORKER:
            left_out = above.left_out
        else:
            left_out = self._ruled_out(process, role, master, before) if self._narrows else ""
        parent = before.parent if before and before.parent else self._tree.parent(process)
        name, supervised = self.config.name, master is not None
        return Placement(
            name, process, role, self._why(role), master, supervised, None, left_out, self._runtime, parent
        )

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
        # Titles change, so a worker that has matched once still counts as matching.
        if before and before.role is role is Role.WORKER and not before.left_out:
            return ""
        if any(matcher.holds(match, one) for one in pair):
            return ""
        children = self._tree.children(process) if role is Role.MASTER and self.config.runtime else ()
        if any(matcher.holds(match, child) for child in children):
            return ""
        return "`match` holds neither for it nor for its master"
