"""What finding a pool's processes by `match` and by `runtime` have in common: descendants, orphans and strays."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.discovery.matching import Matcher
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes.model import Role

DAEMONISES_WITHIN = 2.0
_BELOW_A_WORKER = (Role.CHILD, Role.JOB, Role.HELPER)


class Finder(ABC):
    """One pool's view of the tree, as if there were no other pool."""

    def __init__(self, config: PoolConfig, tree: Tree) -> None:
        self.config = config
        self.matcher = Matcher(tree)
        self.candidates: set[int] = set()  # the pids that match by themselves, whatever their relatives
        self.found: dict[int, Placement] = {}
        self.owned: dict[int, set[int]] = {}  # worker -> its descendants
        self._tree = tree
        self._founders: dict[int, set[int]] = {}  # image -> masters and workers that others may be forks of
        self._adopted: dict[int, set[int]] = {}  # image -> forks whose parent has exited

    @abstractmethod
    def _is_candidate(self, process: Process) -> bool: ...

    @abstractmethod
    def _find(self, process: Process, above: Placement | None, before: Placement | None) -> Placement | None:
        """The process's placement, given its parent's (`above`) and its own last one (`before`).

        None means that it belongs to this pool only as a worker's descendant, if at all.
        """

    @abstractmethod
    def _relatives_to_place(self, process: Process, above: Placement) -> Iterable[int]:
        """The parent and siblings whose roles depend on this new or changed process."""

    def take_overdue(self) -> Iterable[int]:
        """The pids whose roles may have changed just because time has passed."""
        return ()

    def notice(self, process: Process, pending: set[int]) -> None:
        """Take in a new or changed process, and add to `pending` whoever must be placed again because of it."""
        pid, above = process.pid, self.found.get(process.ppid)
        self.matcher.too_slow.discard(pid)
        if self._is_candidate(process):
            self.candidates.add(pid)
        else:
            self.candidates.discard(pid)
        if above or pid in self.candidates or pid in self.found:
            pending.add(pid)
        if above:
            pending.update(self._relatives_to_place(process, above))

    def forget(self, process: Process, pending: set[int], killed: bool) -> None:
        """The process has exited."""
        pid = process.pid
        self.candidates.discard(pid)
        self.matcher.too_slow.discard(pid)
        if not (last := self.found.get(pid)):
            return
        self._store(process, None, pending)
        for descendant in list(self.owned.get(pid, ())):
            left = self.found[descendant]
            offspring = left.process.forked and (killed or not self._may_take_over(left.process, last))
            self._store(left.process, left._replace(owner=None, offspring=offspring), pending)
            pending.add(descendant)

    def place(self, process: Process, pending: set[int]) -> bool:
        """Work out the process's placement again. True if it has changed."""
        pid, last = process.pid, self.found.get(process.pid)
        if not last and pid not in self.candidates and process.ppid not in self.found:
            return False
        parent = self._tree.parent(process)
        above = self.found.get(parent.pid) if parent else None
        before = self._before(process)
        new = self._with_owner(process, self._find(process, above, before), above, before)
        if new == last:
            return False
        self._store(process, new, pending)
        return True

    def _before(self, process: Process) -> Placement | None:
        """The process's last placement, unless it has become another program since."""
        last = self.found.get(process.pid)
        return None if last and last.process is not process and process.has_execed_since(last.process) else last

    def _with_owner(
        self, process: Process, found: Placement | None, above: Placement | None, before: Placement | None
    ) -> Placement | None:
        """Charge a descendant to its worker, even after the process between them has exited."""
        if found and found.role not in _BELOW_A_WORKER:
            return found
        if above and above.role is Role.WORKER:
            owner: int | None = above.process.pid
        elif above and above.owner:
            owner = above.owner
        else:
            last = self.found.get(process.pid)
            owner = last.owner if last and self._has_owner(last) else None
        if found and found.role is not Role.CHILD:
            return found if found.owner == owner else found._replace(owner=owner)
        offspring = bool(before and before.offspring) or bool(found and found.offspring)
        if not (found or owner):
            return None
        return Placement(self.config.name, process, Role.CHILD, owner=owner, offspring=offspring)

    def _has_owner(self, placement: Placement) -> bool:
        owner = self.found.get(placement.owner or 0)
        return owner is not None and owner.role is Role.WORKER

    def _stray(self, process: Process, before: Placement | None) -> Placement | None:
        """The placement of a fork that looks like a worker or a master, but that a worker has left behind."""
        if not process.forked:
            return None
        child = Placement(self.config.name, process, Role.CHILD)
        if before and (before.offspring or self._has_owner(before)):
            return child
        if process.pid in self._tree.adapters or not self._tree.is_adopted(process):
            return None
        if not before and self._tree.was_forked_by_the_killed(process):
            return child._replace(offspring=True)
        # A detached job is adopted before it is first seen, but it shares its image with the family that it left.
        # Daemons that one launcher started share an image too, so a forked relative counts only if it is a master.
        for pid in self._founders.get(process.image, ()):
            founder = self.found[pid].process
            if founder.start < process.start and (not founder.forked or founder.session != process.session):
                return child
        return None

    def _orphaned(self, process: Process, before: Placement | None) -> Placement | None:
        """The placement of a worker whose parent has died."""
        if not before or before.role is not Role.WORKER or not (parent := before.parent):
            return None
        if process.ppid == parent.pid and self._tree.find(parent.identity):
            return None
        # Both forks of a daemonising master can be caught looking like a worker.
        if not before.orphan and (self._is_daemonising(parent) or process.session != before.process.session):
            return None
        return before._replace(process=process, orphan=True)

    def _is_daemonising(self, process: Process) -> bool:
        return process.forked and process.session == process.pid and self._is_young(process)

    def _is_young(self, process: Process) -> bool:
        return self._tree.now - process.started < DAEMONISES_WITHIN

    def _may_take_over(self, fork: Process, worker: Placement) -> bool:
        """Whether a worker that has exited may only have been the launcher of this fork."""
        if worker.supervised:
            return self._is_daemonising(worker.process)
        unproven = self._is_young(worker.process) and worker.process.pid not in self._tree.adapters
        return unproven or fork.session != worker.process.session

    def _store(self, process: Process, new: Placement | None, pending: set[int]) -> None:
        pid, last = process.pid, self.found.pop(process.pid, None)
        was_founder = _founded_image(last)
        if last:
            _remove(self.owned, last.owner, pid)
            _remove(self._founders, was_founder, pid)
            _remove(self._adopted, last.process.image, pid)
        if new:
            self.found[pid] = new
            if new.owner:
                self.owned.setdefault(new.owner, set()).add(pid)
            elif self._tree.is_adopted(process):
                self._adopted.setdefault(process.image, set()).add(pid)
        if is_founder := _founded_image(new):
            self._founders.setdefault(is_founder, set()).add(pid)
        if is_founder != was_founder:
            pending.update(self._adopted.get(is_founder, ()), self._adopted.get(was_founder, ()))


def _founded_image(placement: Placement | None) -> int:
    if placement and (
        placement.role is Role.MASTER or (placement.role is Role.WORKER and not placement.process.forked)
    ):
        return placement.process.image
    return 0


def _remove(index: dict[int, set[int]], key: int | None, pid: int) -> None:
    if key and (pids := index.get(key)):
        pids.discard(pid)
        if not pids:
            del index[key]
