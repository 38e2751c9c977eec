"""Tells a process that supervises others from a worker with subprocesses, where no runtime knows the program."""

import re

from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.runtimes.model import program
from watchdog_sidecar.runtimes.spawning import is_tracker

WRAPPERS = {"sh", "bash", "dash", "ash", "zsh", "tini", "dumb-init", "uv", "sudo", "su", "runuser", "timeout", "flock"}
_KNOWN = program(
    r"supervisord|circusd|honcho|foreman|god|monit|runsv|runsvdir|s6-supervise|s6-svscan|systemd|cron|crond",
    r"^PM2 v\d",
    r"^\S+: master process\b",
)
# A child is kept, and not run for one job, if it has lived for half of its parent's life, within these bounds.
_KEPT_AFTER = 1.0, 600.0
_RESTARTED_WITHIN = 60.0


def is_well_known(process: Process) -> bool:
    return bool(_KNOWN.search(process.cmdline))


class Supervisors:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._kept: dict[Identity, set[str]] = {}  # supervisor -> the command lines of its children
        self._waits: dict[Identity, float] = {}  # one of those has exited, and may come back until then

    def keeps_children(self, process: Process) -> bool:
        """One kept child of another program is more likely a worker's helper, such as a browser."""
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

    def forget(self, process: Process) -> None:
        self._kept.pop(process.identity, None)
        self._waits.pop(process.identity, None)
        parent = self._tree.parent(process) if self._kept else None
        if parent and process.cmdline in self._kept.get(parent.identity, ()):
            self._waits[parent.identity] = self._tree.now + _RESTARTED_WITHIN

    def take_overdue(self) -> list[int]:
        """Those to judge again."""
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
