"""Whether a `match` holds for a process."""

from watchdog_sidecar.config.model import Match
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Process

_COMM_CHARS = 15


class Matcher:
    """If a regex times out, the process is left out of the match, so it gets no signal, and is noted in `too_slow`."""

    def __init__(self, tree: Tree) -> None:
        self.too_slow: set[int] = set()
        self._tree = tree

    def holds(self, match: Match, process: Process) -> bool:
        return self.includes(match, process) and not self.excludes(match, process)

    def includes(self, match: Match, process: Process, *, whoever_the_parent: bool = False) -> bool:
        try:
            return self._includes(match, process, whoever_the_parent)
        except TimeoutError:
            self.too_slow.add(process.pid)
            return False

    def excludes(self, match: Match, process: Process) -> bool:
        try:
            return self._holds(match.exclude, process)
        except TimeoutError:
            self.too_slow.add(process.pid)
            return True

    def _holds(self, match: Match | None, process: Process | None) -> bool:
        if match is None or process is None:
            return False
        return self._includes(match, process, False) and not self._holds(match.exclude, process)

    def _includes(self, match: Match, process: Process, whoever_the_parent: bool) -> bool:
        if (
            (match.name is not None and match.name[:_COMM_CHARS] != process.name[:_COMM_CHARS])
            or (match.user is not None and match.user != process.uid)
            or (match.pidfile and self._tree.pidfiles.get(match.pidfile) != process.identity)
            or (match.cmdline and not match.cmdline.is_in(process.cmdline))
            or (match.cgroup and not any(map(match.cgroup.is_in, process.cgroup.splitlines())))
        ):
            return False
        return match.parent is None or whoever_the_parent or self._holds(match.parent, self._tree.parent(process))
