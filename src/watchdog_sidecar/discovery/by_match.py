"""Roles in a pool that has only a `match`: they follow from how the matched processes nest."""

from collections.abc import Iterable

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.discovery.finder import Finder
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.supervisors import WRAPPERS, Supervisors, is_well_known, runs_same_program
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.runtimes.spawning import is_fork_server, is_spawned, is_tracker

_SUPERVISES = "supervises other processes. Match those"
_KEEPS_CHILDREN = (
    "seems to supervise other processes. Match those or, if they are a worker's helpers, "
    "have the worker write a counter file (docs/runtimes/README.md#helpers)"
)
_MAY_BE_EITHER = (
    "cannot be told from a supervisor or a helper. Have the workers write counter files (docs/counter-file.md)"
)


def owns_its_children(config: PoolConfig) -> bool:
    """Whether the config says that what a matched process starts is part of it."""
    return config.select == "top" or any(rule.descendants for rule in config.rules)


class MatchFinder(Finder):
    def __init__(self, config: PoolConfig, tree: Tree) -> None:
        super().__init__(config, tree)
        self._supervisors = Supervisors(tree)
        self._owns_children = owns_its_children(config)

    def take_overdue(self) -> Iterable[int]:
        return self._supervisors.take_overdue()

    def notice(self, process: Process, pending: set[int]) -> None:
        super().notice(process, pending)
        if process.pid in self.candidates and not process.forked and not self._matches(process):
            for twin in self._twins(process):  # an earlier sibling had no twin when it was first noticed
                super().notice(twin, pending)

    def forget(self, process: Process, pending: set[int], killed: bool) -> None:
        self._supervisors.forget(process)
        super().forget(process, pending, killed)

    def _is_candidate(self, process: Process) -> bool:
        if self._matches(process):
            return not is_tracker(process)
        return not self._owns_children and self._is_spawned_by_a_match(process)

    def _is_spawned_by_a_match(self, process: Process) -> bool:
        """Whether a matched process started this one as a worker. Unless forked, it has a command line of its own."""
        parent = self._tree.parent(process)
        if parent and process.forked:
            parent = self._tree.parent(parent) if is_fork_server(parent) else None
        if not parent or not self._matches(parent) or self.matcher.excludes(self.config.match, process):
            return False
        if process.forked or is_spawned(process) or is_fork_server(process):
            return True
        was_worker = (before := self._before(process)) and before.role is Role.WORKER
        return runs_same_program(process, parent) and bool(was_worker or self._twins(process))

    def _twins(self, process: Process) -> list[Process]:
        """The process's exec'd siblings that run the same script. A shell's children are commands, not workers."""
        parent, script = self._tree.parent(process), _script(process)
        if not parent or parent.name in WRAPPERS or "-c" in script or "-m" in script:
            return []
        siblings = self._tree.children(parent)
        return [one for one in siblings if one.pid != process.pid and not one.forked and _script(one) == script]

    def _matches(self, process: Process) -> bool:
        match = self.config.match
        orphan = match.parent is not None and self._orphaned(process, self._before(process)) is not None
        included = self.matcher.includes(match, process, whoever_the_parent=orphan)
        return included and not self.matcher.excludes(match, process)

    def _relatives_to_place(self, process: Process, above: Placement) -> Iterable[int]:
        if process.ppid in self.candidates and (process.pid in self.candidates or process.forked):
            yield process.ppid
        if above.role is Role.MASTER and len(siblings := self._tree.pids_below(process.ppid)) == 2:
            yield from siblings  # the first child had no peer when it was placed

    def place(self, process: Process, pending: set[int]) -> bool:
        changed = super().place(process, pending)
        if (placement := self.found.get(process.pid)) and placement.role is Role.MASTER:
            # An exec'd child may be a master too. That depends on its siblings, so place it again.
            pending.update(
                child.pid
                for child in self._matched_children(process)
                if not child.forked and (child.cmdline == process.cmdline or self._tree.has_children(child))
            )
        return changed

    def _matched_children(self, process: Process) -> list[Process]:
        return [child for child in self._tree.children(process) if child.pid in self.candidates]

    def _find(self, process: Process, above: Placement | None, before: Placement | None) -> Placement | None:
        if above and above.role is Role.UNSURE and process.forked:
            return self._below_a_guard(process, above)
        if process.pid not in self.candidates:
            return None
        if above and above.process.pid not in self.candidates:
            above = None
        if above and before and before.topmost:  # its last role was guessed from an out-of-date parent
            before = None
        orphan = self._orphaned(process, before)
        if orphan and orphan.supervised:
            return orphan
        may_be_adopted = not above or above.role is Role.MASTER  # as PID 1, a master adopts what its workers leave
        if may_be_adopted and process.pid not in self._tree.adapters and (stray := self._stray(process, before)):
            return stray
        children = self._matched_children(process)
        role = self._role(process, above, None if before and before.keeps_children else before, children)
        if role is Role.CHILD:
            offspring = bool(above and above.offspring and process.forked)
            return Placement(self.config.name, process, role, offspring=offspring)
        supervised = above is not None and above.role is Role.MASTER
        if role is Role.WORKER and self._supervises(process, supervised):
            why = _SUPERVISES if is_well_known(process) else _KEEPS_CHILDREN
            return Placement(self.config.name, process, Role.MASTER, why, keeps_children=True)
        had_peers = supervised and self._had_peers(process, before)
        if role is Role.WORKER and supervised and not had_peers and self._may_be_a_guard(process):
            return Placement(self.config.name, process, Role.UNSURE, _MAY_BE_EITHER)
        return Placement(
            self.config.name,
            process,
            role,
            self._why_no_worker(role, children),
            # Exec'd workers are paced as one pool, since their parent may be a wrapper that dies with them.
            master=above.process.identity if above and supervised and (process.forked or is_spawned(process)) else None,
            supervised=supervised,
            parent=before.parent if before and before.parent else self._tree.parent(process),
            orphan=bool(orphan and self.config.match.parent),
            topmost=above is None,
            had_peers=had_peers,
        )

    def _below_a_guard(self, process: Process, guard: Placement) -> Placement:
        if process.pid not in self._tree.adapters:
            return Placement(self.config.name, process, Role.UNSURE, _MAY_BE_EITHER)
        parent = guard.process
        return Placement(self.config.name, process, Role.WORKER, "", parent.identity, supervised=True, parent=parent)

    def _supervises(self, process: Process, supervised: bool) -> bool:
        if self.config.select == "top" or process.pid in self._tree.adapters:
            return False
        if is_well_known(process):
            return True
        return not supervised and not self._owns_children and self._supervisors.keeps_children(process)

    def _may_be_a_guard(self, process: Process) -> bool:
        """Whether this may be a guard: a fork of the master that forks and supervises the workers, as in django-q."""
        is_said_to_work = self._owns_children or process.pid in self._tree.adapters
        return not is_said_to_work and self._supervisors.keeps_forks(process)

    def _why_no_worker(self, role: Role, children: list[Process]) -> str:
        if role is Role.WRAPPER:
            return "only runs a matched program"
        if role is not Role.MASTER:
            return ""
        if children or self.config.select == "auto":
            return "has, or had, matched children"
        return "no matched parent, with `select: children`"

    def _role(
        self, process: Process, above: Placement | None, before: Placement | None, children: list[Process]
    ) -> Role:
        select = self.config.select
        if select == "children" and not above:
            return Role.WRAPPER if _wraps(process, children) else Role.MASTER
        if select != "top" and process.pid in self._tree.adapters:
            return Role.WORKER
        if above and above.role in (Role.WORKER, Role.CHILD):
            return Role.CHILD
        if is_fork_server(process):
            return Role.MASTER
        if _wraps(process, children):
            return Role.WRAPPER
        if before and before.role in (Role.MASTER, Role.WRAPPER):  # a master stays one while it has no child
            return Role.MASTER if select != "top" and any(child.forked for child in children) else before.role
        if select == "top":
            return Role.WORKER
        if not above or above.role is not Role.MASTER:
            return Role.MASTER if children else Role.WORKER
        if process.forked:
            return Role.WORKER if process.session == above.process.session or not children else Role.MASTER
        # An exec'd child of a master is a worker if it has peers. Otherwise it may be a new master, or a wrapper's
        # program.
        if not children and process.cmdline != above.process.cmdline:
            return Role.WORKER
        if any(sibling.forked for sibling in self._matched_children(above.process)):
            return Role.MASTER
        return Role.MASTER if children and not self._had_peers(process, before) else Role.WORKER

    def _had_peers(self, process: Process, before: Placement | None) -> bool:
        siblings = self._tree.pids_below(process.ppid)
        return bool(before and before.had_peers) or any(p != process.pid and p in self.candidates for p in siblings)


def _script(process: Process) -> list[str]:
    """The command line up to and including the first argument that is not an option, as in `python -u app.py`."""
    words = process.cmdline.split()
    return words[: next((at for at, word in enumerate(words) if at and word[0] != "-"), len(words)) + 1]


def _wraps(process: Process, children: list[Process]) -> bool:
    def run_by_it(child: Process) -> bool:
        arguments = child.cmdline.rpartition("/")[2]
        repeats = bool(arguments) and process.cmdline != child.cmdline and process.cmdline.endswith(arguments)
        return process.name in WRAPPERS or repeats

    return any(not child.forked and run_by_it(child) for child in children)
