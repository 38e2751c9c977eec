"""The process tree as last observed, and what else is known of its processes."""

from collections.abc import Collection, Iterator

from watchdog_sidecar.messages.inspection import Inspection
from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.runtimes.model import Evidence, Role

# A fork made just before its parent's KILL is found within this time.
_KILLS_REMEMBERED_FOR = 300.0


class Tree:
    def __init__(self, own_pid: int) -> None:
        self.own_pid = own_pid
        self.now = 0.0
        self.processes: dict[int, Process] = {}
        self.pidfiles: dict[str, Identity | None] = {}
        self.adapters: dict[int, str] = {}  # pid -> adapter name, for each counter file; the name may be empty
        self.named_masters: dict[int, int | None] = {}  # pid -> `Report.master`, for each counter file
        self.inspections: dict[int, Inspection | None] = {}
        self._children: dict[int, dict[int, None]] = {}  # dicts take half the memory of sets
        self._killed: dict[int, tuple[int, float]] = {}  # image -> start of the process, and time of its exit

    def put(self, process: Process) -> None:
        if old := self.processes.get(process.pid):
            self._unlink(old)
            if process.has_execed_since(old):
                self._forget_readings(process)
        self.processes[process.pid] = process
        self._children.setdefault(process.ppid, {})[process.pid] = None

    def remove(self, process: Process, killed: bool) -> None:
        del self.processes[process.pid]
        self._unlink(process)
        self._forget_readings(process)
        if killed:
            recent = self.now - _KILLS_REMEMBERED_FOR
            self._killed = {image: kill for image, kill in self._killed.items() if kill[1] > recent}
            self._killed[process.image] = process.start, self.now

    def _forget_readings(self, process: Process) -> None:
        for readings in (self.adapters, self.named_masters, self.inspections):
            readings.pop(process.pid, None)

    def _unlink(self, process: Process) -> None:
        siblings = self._children[process.ppid]
        del siblings[process.pid]
        if not siblings:
            del self._children[process.ppid]

    def find(self, identity: Identity | None) -> Process | None:
        process = self.processes.get(identity[0]) if identity else None
        return process if process and process.identity == identity else None

    def parent(self, process: Process) -> Process | None:
        # A parent younger than its child is a stranger who was given a dead parent's pid.
        parent = self.processes.get(process.ppid)
        return parent if parent and parent.start <= process.start and parent is not process else None

    def pids_below(self, pid: int) -> Collection[int]:
        return self._children.get(pid, ())

    def has_children(self, process: Process) -> bool:
        return process.pid in self._children

    def children(self, process: Process) -> list[Process]:
        found = map(self.processes.__getitem__, self._children.get(process.pid, ()))
        return [child for child in found if child.start >= process.start and child.pid != process.pid]

    def ancestors(self, process: Process) -> Iterator[Process]:
        seen = {process.pid}
        while (parent := self.parent(process)) and parent.pid not in seen:
            seen.add(parent.pid)
            yield (process := parent)

    def subtree(self, process: Process) -> list[Process]:
        found = [process]
        for ancestor in found:
            if ancestor.pid in self._children:
                found += (child for child in self.children(ancestor) if child.pid != process.pid)
        return found

    def attached(self, process: Process) -> list[Process]:
        """The process's descendants that are still in its session. The others have detached themselves."""
        return [one for one in self.subtree(process)[1:] if one.session == process.session]

    def is_adopted(self, process: Process) -> bool:
        """Whether the process was forked by a process other than its present parent."""
        if not (process.forked and process.image):
            return False
        parent = self.parent(process)
        return parent is None or parent.image != process.image

    def was_forked_by_the_killed(self, process: Process) -> bool:
        kill = self._killed.get(process.image)
        return kill is not None and kill[0] <= process.start and process.started <= kill[1]

    def evidence(self, process: Process, parent_role: Role | None, previous_role: Role | None = None) -> Evidence:
        pid, inspections = process.pid, self.inspections
        parent, adapter = self.parent(process), self.adapters.get(pid)
        inspected, children = pid in inspections, self.children(process)
        return Evidence(process, parent, parent_role, adapter, inspected, inspections.get(pid), previous_role, children)

    def own_family(self) -> dict[int, str]:
        """The watchdog's relatives, and why each is never signalled."""
        family: dict[int, str] = {}
        if own := self.processes.get(self.own_pid):
            family |= {process.pid: "an ancestor of the watchdog" for process in self.ancestors(own)}
            for child in self.children(own):
                # A hook leads its own session, and is spared with all its descendants. A server that an entry point
                # like `server & exec watchdog` started does not, so its workers can still be recycled.
                spared = self.subtree(child) if child.session == child.pid else [child]
                family |= {process.pid: "started by the watchdog" for process in spared}
        return family | {self.own_pid: "the watchdog itself"}
