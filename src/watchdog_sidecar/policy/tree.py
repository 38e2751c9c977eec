"""The process tree as last observed, and who in it a `match` holds for."""

from collections.abc import Iterator

from watchdog_sidecar.config.model import Match
from watchdog_sidecar.messages.readings import Identity, Process

_COMM_CHARS = 15


class Tree:
    def __init__(self, own_pid: int) -> None:
        self.own_pid = own_pid
        self.processes: dict[int, Process] = {}
        self.pidfiles: dict[str, Identity | None] = {}
        self._children: dict[int, set[int]] = {}

    def put(self, process: Process) -> None:
        self.remove(process.pid)
        self.processes[process.pid] = process
        self._children.setdefault(process.ppid, set()).add(process.pid)

    def remove(self, pid: int) -> None:
        if process := self.processes.pop(pid, None):
            siblings = self._children[process.ppid]
            siblings.remove(pid)
            if not siblings:
                del self._children[process.ppid]

    def find(self, identity: Identity | None) -> Process | None:
        process = self.processes.get(identity[0]) if identity else None
        return process if process and process.identity == identity else None

    def parent(self, process: Process) -> Process | None:
        # A parent younger than its child is a stranger who was given a dead parent's pid.
        parent = self.processes.get(process.ppid)
        return parent if parent and parent.start <= process.start and parent is not process else None

    def children(self, process: Process) -> list[Process]:
        found = (self.processes[pid] for pid in self._children.get(process.pid, ()))
        return [child for child in found if self.parent(child) is process]

    def ancestors(self, process: Process) -> Iterator[Process]:
        seen = {process.pid}
        while (parent := self.parent(process)) and parent.pid not in seen:
            seen.add(parent.pid)
            yield (process := parent)

    def subtree(self, process: Process) -> list[Process]:
        found = [process]
        for ancestor in found:
            found += (child for child in self.children(ancestor) if child is not process)
        return found

    def own_family(self) -> dict[int, str]:
        """The watchdog's relatives, and why each is never signalled."""
        family: dict[int, str] = {}
        if own := self.processes.get(self.own_pid):
            family |= {process.pid: "an ancestor of the watchdog" for process in self.ancestors(own)}
            for child in self.children(own):
                # A hook leads a session. A server does not, in an entry point like `server & exec watchdog`.
                spared = self.subtree(child) if child.session == child.pid else [child]
                family |= {process.pid: "started by the watchdog" for process in spared}
        return family | {self.own_pid: "the watchdog itself"}

    def holds(self, match: Match, process: Process) -> bool:
        return self.includes(match, process) and not self.excludes(match, process)

    def excludes(self, match: Match, process: Process) -> bool:
        return match.exclude is not None and self.holds(match.exclude, process)

    def includes(self, match: Match, process: Process, *, whoever_the_parent: bool = False) -> bool:
        if (
            (match.name is not None and match.name[:_COMM_CHARS] != process.name[:_COMM_CHARS])
            or (match.user is not None and match.user != process.uid)
            or (match.pidfile and self.pidfiles.get(match.pidfile) != process.identity)
            or (match.cmdline and not match.cmdline.search(process.cmdline))
            or (match.cgroup and not any(map(match.cgroup.search, process.cgroup.splitlines())))
        ):
            return False
        if match.parent is None or whoever_the_parent:
            return True
        parent = self.parent(process)
        return parent is not None and self.holds(match.parent, parent)
