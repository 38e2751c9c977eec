"""Roles in a pool that has only a `match`: they follow from how the matched processes nest."""

from collections.abc import Iterable

from watchdog_sidecar.discovery.finder import Finder
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes.model import Role

_WRAPPERS = {"sh", "bash", "dash", "ash", "zsh", "tini", "dumb-init", "uv", "sudo", "su", "runuser", "timeout", "flock"}


class MatchFinder(Finder):
    def _is_candidate(self, process: Process) -> bool:
        match = self.config.match
        orphan = match.parent is not None and self._orphaned(process, self._before(process)) is not None
        included = self.matcher.includes(match, process, whoever_the_parent=orphan)
        return included and not self.matcher.excludes(match, process)

    def _relatives_to_place(self, process: Process, above: Placement) -> Iterable[int]:
        if process.pid in self.candidates and process.ppid in self.candidates:
            yield process.ppid

    def place(self, process: Process, pending: set[int]) -> bool:
        changed = super().place(process, pending)
        if (placement := self.found.get(process.pid)) and placement.role is Role.MASTER:
            # An exec'd child may be a master too, which its siblings tell.
            pending.update(
                child.pid
                for child in self._matched_children(process)
                if not child.forked and (child.cmdline == process.cmdline or self._tree.has_children(child))
            )
        return changed

    def _matched_children(self, process: Process) -> list[Process]:
        return [child for child in self._tree.children(process) if child.pid in self.candidates]

    def _find(self, process: Process, above: Placement | None, before: Placement | None) -> Placement | None:
        if process.pid not in self.candidates:
            return None
        if above and above.process.pid not in self.candidates:
            above = None
        if above and before and before.topmost:  # its parent was out of date, and so was the role guessed from that
            before = None
        orphan = self._orphaned(process, before)
        if orphan and orphan.supervised:
            return orphan
        may_be_adopted = not above or above.role is Role.MASTER  # as PID 1, a master adopts what its workers leave
        if may_be_adopted and process.pid not in self._tree.adapters and (stray := self._stray(process, before)):
            return stray
        children = self._matched_children(process)
        role = self._role(process, above, before, children)
        if role is Role.CHILD:
            offspring = bool(above and above.offspring and process.forked)
            return Placement(self.config.name, process, role, offspring=offspring)
        supervised = above is not None and above.role is Role.MASTER
        return Placement(
            self.config.name,
            process,
            role,
            self._why_no_worker(role, children),
            # Exec'd workers are paced as one pool, since their parent may be a wrapper that dies with them.
            master=above.process.identity if above and supervised and process.forked else None,
            supervised=supervised,
            parent=before.parent if before and before.parent else self._tree.parent(process),
            orphan=bool(orphan and self.config.match.parent),
            topmost=above is None,
            had_peers=supervised and not process.forked and self._had_peers(process, before),
        )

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
        if _wraps(process, children):
            return Role.WRAPPER
        if before and before.role in (Role.MASTER, Role.WRAPPER):  # a master between two children is still one
            return Role.MASTER if select != "top" and any(child.forked for child in children) else before.role
        if select == "top":
            return Role.WORKER
        if not above or above.role is not Role.MASTER:
            return Role.MASTER if children else Role.WORKER
        if process.forked:
            return Role.WORKER if process.session == above.process.session or not children else Role.MASTER
        # An exec'd child of a master: a worker among its like, else a new master or the program of a wrapper.
        if not children and process.cmdline != above.process.cmdline:
            return Role.WORKER
        if any(sibling.forked for sibling in self._matched_children(above.process)):
            return Role.MASTER
        return Role.MASTER if children and not self._had_peers(process, before) else Role.WORKER

    def _had_peers(self, process: Process, before: Placement | None) -> bool:
        siblings = self._tree.pids_below(process.ppid)
        return bool(before and before.had_peers) or any(p != process.pid and p in self.candidates for p in siblings)


def _wraps(process: Process, children: list[Process]) -> bool:
    def run_by_it(child: Process) -> bool:
        arguments = child.cmdline.rpartition("/")[2]
        repeats = bool(arguments) and process.cmdline != child.cmdline and process.cmdline.endswith(arguments)
        return process.name in _WRAPPERS or repeats

    return any(not child.forked and run_by_it(child) for child in children)
