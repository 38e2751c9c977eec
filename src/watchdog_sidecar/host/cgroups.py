"""The memory cgroups that hold a process, v1 or v2, also from a container beside its own."""

import os
import re
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from watchdog_sidecar.host.mounts import read_mounts
from watchdog_sidecar.messages.memory import Cgroup, Containment, OomKills

_LIMITS_READ_EVERY = 5.0


class _Names(NamedTuple):
    limits: tuple[str, ...]
    charged: str
    events: str
    reclaimable: tuple[str, ...]  # this and the next two are keys of memory.stat
    anonymous: str
    tmpfs: str


_NAMES = {
    1: _Names(
        *(("memory.limit_in_bytes",), "memory.usage_in_bytes", "memory.oom_control"),
        *(("total_active_file", "total_inactive_file"), "total_rss", "total_shmem"),
    ),
    2: _Names(
        *(("memory.max", "memory.high"), "memory.current", "memory.events"),
        *(("active_file", "inactive_file", "slab_reclaimable"), "anon", "shmem"),
    ),
}


def _number(key: str, text: str) -> int:
    return int(found[1]) if (found := re.search(rf"^{key} (\d+)", text, re.M)) else 0


class _Branch:
    """A cgroup and those above it. Its folder is kept open, since the path to it may lead through a worker."""

    def __init__(self, version: int, path: PurePosixPath, folder: Path, depth: int) -> None:
        self._names = _NAMES[version]
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._folder)
        self._levels = [("../" * up, str(name)) for up, name in enumerate((path, *path.parents)[: depth + 1])]
        self._limits: list[tuple[str, str, int]] = []
        self._limits_due = 0.0
        self.oom_kills = self.count_oom_kills()

    def read(self, name: str) -> str:
        descriptor = os.open(name, os.O_RDONLY, dir_fd=self._folder)
        try:
            return os.read(descriptor, 2**16).decode()
        finally:
            os.close(descriptor)

    def exists(self) -> bool:
        return os.access("cgroup.procs", os.F_OK, dir_fd=self._folder)

    def count_oom_kills(self) -> dict[str, int]:
        """Its own count first. On v2, those of the cgroups above it include that."""
        counts = {}
        for up, _ in self._levels[: None if self._names is _NAMES[2] else 1]:
            with suppress(OSError):
                counts[up] = _number("oom_kill", self.read(up + self._names.events))
        return counts

    def limited(self, machine: int) -> Iterator[tuple[str, Cgroup]]:
        """Each one that has a limit, and the way up to it."""
        if time.monotonic() >= self._limits_due:
            ceilings = ((up, name, self._ceiling(up, machine)) for up, name in self._levels)
            self._limits = [level for level in ceilings if level[2] < machine]
            self._limits_due = time.monotonic() + _LIMITS_READ_EVERY
        names = self._names
        for up, name, ceiling in self._limits:
            charged, stat = int(self.read(up + names.charged)), self.read(f"{up}memory.stat")
            used = max(charged - sum(_number(key, stat) for key in names.reclaimable), 0)
            tmpfs = _number(names.tmpfs, stat)
            yield up, Cgroup(name, ceiling, used, tmpfs, max(used - tmpfs - _number(names.anonymous, stat), 0))

    def pids_below(self, up: str) -> Iterator[int]:
        for folder, _, _, _ in os.fwalk(up or ".", dir_fd=self._folder):
            with suppress(OSError):
                yield from filter(None, map(int, self.read(f"{folder}/cgroup.procs").split()))

    def _ceiling(self, up: str, machine: int) -> int:
        ceiling = machine
        for file in self._names.limits:
            with suppress(FileNotFoundError):  # the root has none, nor has a cgroup without the memory controller
                # Zero is written for a moment, to make the kernel reclaim all that it can.
                if (text := self.read(up + file).strip()) not in ("max", "0"):
                    ceiling = min(ceiling, int(text))
        return ceiling


class Cgroups:
    def __init__(self, proc: str) -> None:
        self._proc = proc
        self._branches: dict[str, _Branch] = {}
        self._machine = 0
        self._oom_kills = self._machines_oom_kills()

    def containment(self, pid: int) -> Containment:
        name, branch = self._branch(pid)
        return Containment(name, tuple(cgroup for _, cgroup in branch.limited(self._machine)), self._machine)

    def neighbours(self, pid: int) -> Iterator[int]:
        """All processes of the fullest cgroup that holds this one."""
        branch = self._branch(pid)[1]
        if limited := list(branch.limited(self._machine)):
            yield from branch.pids_below(max(limited, key=lambda entry: entry[1].used / entry[1].ceiling)[0])

    def new_oom_kills(self) -> dict[str, OomKills]:
        """By cgroup, and under the name "" those that no known cgroup owns up to."""
        before, self._oom_kills = self._oom_kills, self._machines_oom_kills()
        if self._oom_kills == before:
            return {}
        rises = {}
        for name, branch in list(self._branches.items()):
            known, branch.oom_kills = branch.oom_kills, branch.count_oom_kills()
            # An OOM kill often ends the whole service, and its cgroup with it. Then the nearest one above must do.
            rises[name] = next(((count - known.get(up, 0), not up) for up, count in branch.oom_kills.items()), None)
        unplaced = self._oom_kills - before - sum(rise[0] for rise in rises.values() if rise and rise[1])
        kills = {name: OomKills(*(rise or (unplaced, False))) for name, rise in (*rises.items(), ("", None))}
        return {name: found for name, found in kills.items() if found.kills > 0}

    def _machines_oom_kills(self) -> int:
        with suppress(OSError), open(f"{self._proc}/vmstat", "rb", buffering=0) as file:
            return int(file.read().partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)
        return 0

    def _branch(self, pid: int) -> tuple[str, _Branch]:
        with open(f"{self._proc}/{pid}/cgroup", "rb", buffering=0) as file:
            version, name = _memory_cgroup(os.fsdecode(file.read()))
        if not (branch := self._branches.get(name)) or not branch.exists():
            self._machine = 1024 * _number("MemTotal: *", Path(self._proc, "meminfo").read_text())
            living = {name: branch for name, branch in self._branches.items() if branch.exists()}
            branch = living[name] = self._locate(pid, version, PurePosixPath(name))
            self._branches = living
        return name, branch

    def _locate(self, pid: int, version: int, path: PurePosixPath) -> _Branch:
        """A host sees most through its own mounts. A sidecar sees the app's cgroup only through the app's."""
        for viewer in (Path(self._proc, "self"), Path(self._proc, str(pid))):
            # Both a mount's root and `path` are relative to the reader's cgroup namespace, so they can be compared.
            for mount in read_mounts(viewer):
                fits = mount.kind == "cgroup2" if version == 2 else mount.kind == "cgroup" and "memory" in mount.options
                if (
                    fits
                    and path.is_relative_to(mount.root)
                    and ".." not in (inner := path.relative_to(mount.root)).parts
                ):
                    with suppress(OSError):
                        folder = viewer / "root" / mount.point.relative_to("/") / inner
                        return _Branch(version, path, folder, len(inner.parts))
        raise PermissionError


def _memory_cgroup(text: str) -> tuple[int, str]:
    # 4:memory:/docker/abc    for v1, which wins on a host that has both
    # 0::/system.slice/shop.service
    if found := re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)", text, re.M):
        return 1, found[1]
    if found := re.search(r"^0::(.*)", text, re.M):
        return 2, found[1]
    raise PermissionError
