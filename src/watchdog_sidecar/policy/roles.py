"""Gives the processes of one pool their roles, from their place in the tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.messages.inspection import Inspection
from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.policy.tree import Tree
from watchdog_sidecar.runtimes.model import Evidence as Kin
from watchdog_sidecar.runtimes.model import Role, Runtime

_WRAPPERS = {"sh", "bash", "dash", "ash", "zsh", "tini", "dumb-init", "uv", "sudo", "su", "runuser", "timeout", "flock"}
DAEMONISES_WITHIN = 2.0


@dataclass(slots=True)
class Place:
    process: Process
    role: Role
    why: str = ""  # it is no worker
    master: Identity | None = None
    parent: Process | None = None  # as first seen
    ruled: bool = False  # its parent is, or was, a master
    orphan: bool = False
    owner: int | None = None  # the worker that it descends from


@dataclass
class Evidence:
    tree: Tree
    adapters: dict[int, str] = field(default_factory=dict)  # of the processes that have a counter file
    inspections: dict[int, Inspection | None] = field(default_factory=dict)
    # Forks of a worker. They look just like it, and must not pass for workers once it has gone.
    offspring: set[int] = field(default_factory=set)

    def kin(self, process: Process, parent_role: Role | None) -> Kin:
        pid = process.pid
        parent, inspection = self.tree.parent(process), self.inspections.get(pid)
        return Kin(process, parent, parent_role, self.adapters.get(pid), pid in self.inspections, inspection)


class Roles:
    """One pool's view. It remembers its last answer, since a master between two children is still a master."""

    def __init__(self, config: PoolConfig, evidence: Evidence) -> None:
        self.config = config
        self.candidates: set[int] = set()
        self.places: dict[int, Place] = {}
        self.left: dict[int, str] = {}  # candidates that the match rules out
        self._evidence = evidence
        self._tree = evidence.tree
        self._now = 0.0

    def consider(self, process: Process) -> bool:
        """Note whether a new or changed process may be of this pool. True if the pool is concerned."""
        runtime, pid = self.config.runtime, process.pid
        if runtime:
            adapter = self._evidence.adapters.get(pid)
            found = bool(runtime.finds(process) or (runtime.adapter and adapter == runtime.adapter.name))
        else:
            found = self._tree.includes(self.config.match, process)
        concerned = found or pid in self.candidates or pid in self.places or process.ppid in self.places
        (self.candidates.add if found else self.candidates.discard)(pid)
        return concerned

    def assign(self, now: float) -> Mapping[int, Place]:
        self._now, self.left = now, {}
        self.places = self._by_runtime(self.config.runtime) if self.config.runtime else self._by_match()
        return self.places

    def _before(self, process: Process) -> Place | None:
        """Its last place, unless it has become another program since."""
        place = self.places.get(process.pid)
        if not place or place.process is process:
            return place
        old = place.process
        execed = old.forked != process.forked or (old.image and process.image and old.image != process.image)
        return None if execed or old.start != process.start else place

    def _orphaned(self, process: Process) -> Place | None:
        """The place of a worker whose parent has died."""
        place = self._before(process)
        if not place or place.role is not Role.WORKER or not place.parent:
            return None
        parent = place.parent
        if self._tree.find(parent.identity) and process.ppid == parent.pid:
            return None
        # Both forks of a daemonising master can be caught looking like a worker.
        leader = parent.forked and parent.session == parent.pid
        young = self._now - parent.started < DAEMONISES_WITHIN
        if not place.orphan and ((leader and young) or process.session != place.process.session):
            return None
        return Place(process, Role.WORKER, "", place.master, parent, place.ruled, orphan=True)

    def _top_down(self, pids: set[int]) -> list[Process]:
        processes = [self._tree.processes[pid] for pid in pids if pid in self._tree.processes]
        return sorted(processes, key=lambda process: (len(list(self._tree.ancestors(process))), process.pid))

    def _by_runtime(self, runtime: Runtime) -> dict[int, Place]:
        places: dict[int, Place] = {}
        workers = {pid for pid, place in self.places.items() if place.role is Role.WORKER}
        visited: set[int] = set()
        for root in self._top_down(self.candidates | workers):
            if root.pid in visited:
                continue
            if root.pid in self._evidence.offspring:
                visited.update(p.pid for p in self._tree.subtree(root) if p.forked)
                continue
            pending = [root]
            for process in pending:
                visited.add(process.pid)
                place = self._runtime_place(runtime, process, places.get(process.ppid))
                if not place:
                    continue
                places[process.pid] = place
                if place.role is Role.MASTER:
                    pending += self._tree.children(process)
                elif place.role is Role.WORKER:
                    pending += (children := self._tree.children(process))
                    # Deeper down, a process that shares the worker's command line is still the worker's.
                    visited.update(p.pid for child in children for p in self._tree.subtree(child) if p.forked)
                else:
                    visited.update(p.pid for p in self._tree.subtree(process) if p.forked)
        return self._narrowed(places)

    def _runtime_place(self, runtime: Runtime, process: Process, above: Place | None) -> Place | None:
        named = self._named_master(runtime, process)
        if not named and (orphan := self._orphaned(process)) and orphan.ruled:
            return orphan
        before = self._before(process)
        kin = self._evidence.kin(process, above.role if above else None)
        kin.previous_role = before.role if before else None
        role = runtime.role(kin)
        if role is None:
            return None
        master = None
        if named and role is Role.WORKER:
            master = named.identity
        elif above and above.role is Role.MASTER:
            master = above.process.identity
        elif above and role is Role.WORKER:  # some masters have one worker fork the others
            master = above.master
        why = {Role.HELPER: f"a helper of {runtime.name}", Role.UNSURE: "cannot be told from a helper"}
        parent = before.parent if before else kin.parent
        return Place(process, role, why.get(role, ""), master, parent, ruled=master is not None)

    def _named_master(self, runtime: Runtime, process: Process) -> Process | None:
        title = runtime.master_title and runtime.master_title.search(process.cmdline)
        master = self._tree.processes.get(int(title[1])) if title else None
        return master if master and master.start <= process.start and runtime.finds(master) else None

    def _narrowed(self, places: dict[int, Place]) -> dict[int, Place]:
        """Apply `match` to a runtime's processes. Titles change, so one that held once still counts."""
        match, tree = self.config.match, self._tree
        kept: dict[int, Place] = {}
        for pid, place in places.items():
            process = place.process
            above = places.get(process.ppid)
            if above and above.role is Role.WORKER:
                if process.ppid in kept:
                    kept[pid] = place
                continue
            pair = [p for p in (process, tree.find(place.master)) if p]
            before = self._before(process)
            if any(tree.excludes(match, p) for p in pair):
                self.left[pid] = "excluded by `exclude`"
            elif (before and before.role is Role.WORKER) or any(tree.includes(match, p) for p in pair):
                kept[pid] = place
            else:
                self.left[pid] = "`match` holds neither for it nor for its master"
        for place in list(kept.values()):
            if place.master and (master := places.get(place.master[0])):
                kept[master.process.pid] = master
                self.left.pop(master.process.pid, None)
        return kept

    def _by_match(self) -> dict[int, Place]:
        match, tree = self.config.match, self._tree
        matched = set(self.candidates)
        for pid in self.places.keys() - matched:
            process = tree.processes.get(pid)
            if process and self._orphaned(process) and tree.includes(match, process, whoever_the_parent=True):
                matched.add(pid)
        self.left = {pid: "excluded by `exclude`" for pid in matched if tree.excludes(match, tree.processes[pid])}
        matched -= self.left.keys()
        places: dict[int, Place] = {}
        for process in self._top_down(matched):
            above = places.get(process.ppid) if tree.parent(process) else None
            children = [child for child in tree.children(process) if child.pid in matched]
            orphan = self._orphaned(process)
            place = orphan if orphan and orphan.ruled else self._matched_place(process, above, children, matched)
            place.orphan = bool(orphan and (orphan.ruled or match.parent))
            places[process.pid] = place
        return places

    def _matched_place(
        self, process: Process, above: Place | None, children: list[Process], matched: set[int]
    ) -> Place:
        role = self._matched_role(process, above, children, matched)
        before = self._before(process)
        why = {
            Role.MASTER: "has, or had, matched children"
            if children or self.config.select == "auto"
            else "no matched parent, with `select: children`",
            Role.WRAPPER: "only runs a matched program",
        }
        # Exec'd workers are paced as one pool, since their parent may be a wrapper that dies with them.
        ruled = above is not None and above.role is Role.MASTER
        master = above.process.identity if above and ruled and process.forked else None
        parent = before.parent if before else self._tree.parent(process)
        return Place(process, role, why.get(role, ""), master, parent, ruled)

    def _matched_role(self, process: Process, above: Place | None, children: list[Process], matched: set[int]) -> Role:
        select, before = self.config.select, self._before(process)
        if not above and process.pid in self._evidence.offspring and process.pid not in self._evidence.adapters:
            return Role.CHILD
        if select == "children" and not above:
            return Role.WRAPPER if _wraps(process, children) else Role.MASTER
        if select != "top" and process.pid in self._evidence.adapters:
            return Role.WORKER
        if above and above.role in (Role.WORKER, Role.CHILD):
            return Role.CHILD
        if _wraps(process, children):
            return Role.WRAPPER
        if before and before.role in (Role.MASTER, Role.WRAPPER):
            return Role.MASTER if select != "top" and any(c.forked for c in children) else before.role
        if select == "top":
            return Role.WORKER
        if not above or above.role is not Role.MASTER:
            return Role.MASTER if children else Role.WORKER
        if process.forked:
            return Role.WORKER if process.session == above.process.session or not children else Role.MASTER
        # An exec'd child of a master: a worker among its like, else a new master or the program of a wrapper.
        siblings = [p for p in self._tree.children(above.process) if p.pid in matched and p is not process]
        if any(sibling.forked for sibling in siblings):
            return Role.MASTER if children or process.cmdline == above.process.cmdline else Role.WORKER
        return Role.MASTER if children and not siblings else Role.WORKER


def _wraps(process: Process, children: list[Process]) -> bool:
    def run_by_it(child: Process) -> bool:
        arguments = child.cmdline.rpartition("/")[2]
        repeats = bool(arguments) and process.cmdline != child.cmdline and process.cmdline.endswith(arguments)
        return not child.forked and (process.name in _WRAPPERS or repeats)

    return any(map(run_by_it, children))
