"""The memory cgroups (v1 or v2) that hold a process. They can also be read from a sidecar container."""

import os
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from watchdog_sidecar.host.mounts import read_mounts
from watchdog_sidecar.messages.memory import Cgroup, Containment, OomKills


class _Names(NamedTuple):
    limit: str
    charged: str
    events: str
    reclaimable: tuple[str, ...]  # this and the next two are keys of memory.stat
    anonymous: str
    tmpfs: str


_NAMES = {
    1: _Names(
        limit="memory.limit_in_bytes",
        charged="memory.usage_in_bytes",
        events="memory.oom_control",
        reclaimable=("total_active_file", "total_inactive_file"),
        anonymous="total_rss",
        tmpfs="total_shmem",
    ),
    2: _Names(
        limit="memory.max",
        charged="memory.current",
        events="memory.events",
        reclaimable=("active_file", "inactive_file", "slab_reclaimable"),
        anonymous="anon",
        tmpfs="shmem",
    ),
}


def _number(key: str, text: str) -> int:
    return int(found[1]) if (found := re.search(rf"^{key} (\d+)", text, re.M)) else 0


class _Branch:
    """A cgroup and its ancestors.

    Its folder is kept open, since the path may lead through a worker that later exits.
    """

    def __init__(self, version: int, path: PurePosixPath, folder: Path, depth: int) -> None:
        self._version, self._names = version, _NAMES[version]
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._folder)
        self._levels = [("../" * up, str(name)) for up, name in enumerate((path, *path.parents)[: depth + 1])]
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
        """OOM kill counts by relative path, this cgroup's first. On v2 its ancestors follow, and include its count."""
        counts = {}
        for up, _ in self._levels[: None if self._version == 2 else 1]:
            with suppress(OSError):
                counts[up] = _number("oom_kill", self.read(up + self._names.events))
        return counts

    def limited(self, machine: int, free_swap: Callable[[], int]) -> Iterator[tuple[str, Cgroup]]:
        """Each cgroup in the branch that has a limit, with its relative path. Limits can change, so they are reread."""
        names = self._names
        for level, (up, name) in enumerate(self._levels):
            limit = self._size(up + names.limit) or machine
            # A memory.high of zero is no limit: it is set only for a moment, to make the kernel reclaim all it can.
            throttle = self._size(f"{up}memory.high") if self._version == 2 else None
            if (ceiling := min(limit, throttle or machine)) >= machine:
                continue
            charged, stat = int(self.read(up + names.charged)), self.read(f"{up}memory.stat")
            reclaimable = sum(_number(key, stat) for key in names.reclaimable)
            if self._version == 1:  # v1 does not say how much kernel memory is cache, so count it all as reclaimable
                reclaimable += self._size(f"{up}memory.kmem.usage_in_bytes") or 0
            used, tmpfs = max(charged - reclaimable, 0), _number(names.tmpfs, stat)
            kernel = max(used - tmpfs - _number(names.anonymous, stat), 0)
            until_kill = limit - used if limit < machine else None
            swap_left = 0
            if until_kill is not None and until_kill < limit / 4:  # further from the limit, swap is not worth reading
                swap_left = self._swap_left(level, limit - charged, free_swap())
                until_kill += swap_left
            yield up, Cgroup(name, ceiling, used, tmpfs, kernel, until_kill, swap_left)

    def _swap_left(self, level: int, uncharged: int, free_swap: int) -> int:
        """The swap that the cgroup may still use. Any ancestor may limit it. A v1 limit covers memory plus swap."""
        limit_file, used_file = ("memory.swap.max", "memory.swap.current")
        if self._version == 1:
            limit_file, used_file = "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"
        left = free_swap
        for up, _ in self._levels[level:] if free_swap else ():
            if (limit := self._size(up + limit_file)) is not None:
                left = min(left, limit - (self._size(up + used_file) or 0) - (uncharged if self._version == 1 else 0))
        return max(left, 0)

    def _size(self, file: str) -> int | None:
        """None for no limit. The root has no such files, nor has a cgroup without the memory controller."""
        with suppress(FileNotFoundError):
            if (text := self.read(file).strip()) != "max":
                return int(text)
        return None

    def pids_below(self, up: str) -> Iterator[int]:
        for folder, _, _, _ in os.fwalk(up or ".", dir_fd=self._folder):
            with suppress(OSError):
                yield from filter(None, map(int, self.read(f"{folder}/cgroup.procs").split()))


class Cgroups:
    def __init__(self, proc: str) -> None:
        self._proc = proc
        self._branches: dict[str, _Branch] = {}
        self._machine = 0
        self._oom_kills = self._machines_oom_kills()

    def containment(self, pid: int) -> Containment:
        name, branch = self._branch(pid)
        limited = tuple(cgroup for _, cgroup in branch.limited(self._machine, self._free_swap))
        return Containment(name, limited, self._machine, None if limited else self._meminfo("MemAvailable") or None)

    def neighbours(self, pid: int) -> Iterator[int]:
        """All processes in the fullest of the limited cgroups that hold this process."""
        branch = self._branch(pid)[1]
        if limited := list(branch.limited(self._machine, self._free_swap)):
            yield from branch.pids_below(max(limited, key=lambda entry: entry[1].used / entry[1].ceiling)[0])

    def new_oom_kills(self) -> dict[str, OomKills]:
        """OOM kills since the last call, by cgroup. Kills that no known cgroup has counted are under the name ""."""
        before, self._oom_kills = self._oom_kills, self._machines_oom_kills()
        if self._oom_kills == before:
            return {}
        rises = {}
        for name, branch in list(self._branches.items()):
            known, branch.oom_kills = branch.oom_kills, branch.count_oom_kills()
            # An OOM kill often ends the whole service and removes its cgroup. Then use the nearest ancestor's count.
            rises[name] = next(((count - known.get(up, 0), not up) for up, count in branch.oom_kills.items()), None)
        unplaced = self._oom_kills - before - sum(rise[0] for rise in rises.values() if rise and rise[1])
        kills = {name: OomKills(*(rise or (unplaced, False))) for name, rise in (*rises.items(), ("", None))}
        return {name: found for name, found in kills.items() if found.kills > 0}

    def _free_swap(self) -> int:
        return self._meminfo("SwapFree")

    def _meminfo(self, key: str) -> int:
        # SwapFree:         262140 kB
        return 1024 * _number(f"{key}: *", Path(self._proc, "meminfo").read_text())

    def _machines_oom_kills(self) -> int:
        with suppress(OSError), open(f"{self._proc}/vmstat", "rb", buffering=0) as file:
            return int(file.read().partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)
        return 0

    def _branch(self, pid: int) -> tuple[str, _Branch]:
        with open(f"{self._proc}/{pid}/cgroup", "rb", buffering=0) as file:
            version, name = _memory_cgroup(os.fsdecode(file.read()))
        if not (branch := self._branches.get(name)) or not branch.exists():
            self._machine = self._meminfo("MemTotal")
            living = {name: branch for name, branch in self._branches.items() if branch.exists()}
            branch = living[name] = self._locate(pid, version, PurePosixPath(name))
            self._branches = living
        return name, branch

    def _locate(self, pid: int, version: int, path: PurePosixPath) -> _Branch:
        """Find the cgroup's folder through our own mounts, or else the process's. A sidecar needs the latter."""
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
