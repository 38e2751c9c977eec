"""Tells a process that supervises others from a worker with subprocesses, where no runtime knows the program."""

import re

from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.inspection import PM2, SHELLS
from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.runtimes.model import program
from watchdog_sidecar.runtimes.spawning import is_tracker

WRAPPERS = {*SHELLS, "tini", "dumb-init", "uv", "sudo", "su", "runuser", "timeout", "flock"}
_RUNS_A_SCRIPT = re.compile(r"^(?:npm |\S*node \S*/(?:yarn|pnpm)(?:\.c?js)? )")
# These start each of their programs once. Most stop them all when one exits.
RUNNERS = program(
    r"honcho|foreman|forego|goreman|hivemind|shoreman|multirun|turbo",
    r"^foreman: main",
    r"^\S*node \S*/(?:nf|concurrently|npm-run-all|run-p)(?:\.js)? ",
)
# These stay up without their program, until a file changes.
FILE_WATCHERS = program(
    "watchfiles",
    r"^\S*node \S*/(?:nodemon|node-dev|ts-node-dev|tsx watch)(?:\.js)?(?: |$)",
    r"^\S*node (?:-\S+ )*--watch\b",
)
# These start a program again however it has exited.
RESTARTERS = program(r"circusd|god|runsv|s6-supervise|supervise")
SUPERVISORD = program("supervisord")
# These may restart a daemon that is not their child, going by its pidfile.
DAEMON_WATCHERS = program(r"monit|god|systemd|cron|crond", "^bluepilld: ", "^eye monitoring ")
_OTHERS = program(r"runsvdir|s6-svscan", PM2.pattern, r"^\S+: master process\b")
# A child counts as kept, rather than run for one job, once it has lived half as long as its parent. These are the least
# and the most seconds that this takes.
_KEPT_AFTER = 1.0, 600.0
_RESTARTED_WITHIN = 60.0


def is_well_known(process: Process) -> bool:
    kinds = RUNNERS, FILE_WATCHERS, RESTARTERS, SUPERVISORD, DAEMON_WATCHERS, _OTHERS
    return any(kind.search(process.cmdline) for kind in kinds)


def is_shell(process: Process) -> bool:
    """Checks the command line too, since a shell that runs a `#!` script has the script's name."""
    return process.name in SHELLS or _program(process) in SHELLS


def is_wrapper(process: Process) -> bool:
    return process.name in WRAPPERS or is_shell(process) or bool(_RUNS_A_SCRIPT.search(process.cmdline))


class Supervisors:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._kept: dict[Identity, set[str]] = {}  # supervisor -> the command lines of its children
        self._waits: dict[Identity, float] = {}  # when to judge each again, as an exited child may come back

    def keeps_children(self, process: Process) -> bool:
        """Whether the process seems to supervise children that it keeps running.

        A single kept child that runs another program does not count. It is more likely a helper, such as a browser.
        """
        children = [child for child in self._tree.children(process) if not is_tracker(child)]
        kept = [child for child in children if self._is_kept(child, process)]
        if len(kept) > 1 or (kept and (process.name in WRAPPERS or runs_same_program(kept[0], process))):
            self._kept[process.identity] = {child.cmdline for child in kept}
            return True
        lines = self._kept.get(process.identity, ())
        if process.identity in self._waits or any(child.cmdline in lines for child in children):
            return True
        self._kept.pop(process.identity, None)
        return False

    def keeps_forks(self, process: Process) -> bool:
        forks = [child for child in self._tree.children(process) if child.forked]
        if sum(self._is_kept(fork, process) for fork in forks) > 1:
            self._kept[process.identity] = {fork.cmdline for fork in forks}
        elif len(forks) > 1:  # they may come to count as kept, with no change in the tree
            self._waits.setdefault(process.identity, self._tree.now + _KEPT_AFTER[0])
        elif process.identity not in self._waits:
            self._kept.pop(process.identity, None)
        return process.identity in self._kept

    def forget(self, process: Process) -> None:
        self._kept.pop(process.identity, None)
        self._waits.pop(process.identity, None)
        parent = self._tree.parent(process) if self._kept else None
        if parent and process.cmdline in self._kept.get(parent.identity, ()):
            self._waits[parent.identity] = self._tree.now + _RESTARTED_WITHIN

    def take_overdue(self) -> list[int]:
        """The pids that are due to be judged again."""
        overdue = [identity for identity, until in self._waits.items() if until <= self._tree.now]
        for identity in overdue:
            del self._waits[identity]
        return [pid for pid, _ in overdue]

    def _is_kept(self, child: Process, parent: Process) -> bool:
        (least, most), now = _KEPT_AFTER, self._tree.now
        return now - child.started >= min(max((now - parent.started) / 2, least), most)


def runs_same_program(child: Process, parent: Process) -> bool:
    return child.forked or _program(child) == _program(parent)


def _program(process: Process) -> str:
    """`python` for /usr/bin/python3.11."""
    return re.sub(r"[\d.]+$", "", process.cmdline.partition(" ")[0].rpartition("/")[2])
