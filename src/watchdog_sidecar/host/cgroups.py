"""The memory limit of the cgroup that holds some processes, also from a container beside theirs."""

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from watchdog_sidecar.host.mounts import read_mounts

UNLIMITED = sys.maxsize


def memory_limit(proc: str, pids: Collection[int]) -> int | None:
    """The tightest limit of the nearest cgroup that holds them all, and of those above. None if unreadable."""
    groups = {}
    for pid in pids:
        with suppress(OSError):
            groups[pid] = _memory_cgroup(Path(proc, str(pid), "cgroup").read_text(errors="replace"))
    if not groups:
        return None
    pid, (version, _) = next(iter(groups.items()))
    path = PurePosixPath(os.path.commonpath([path for _, path in groups.values()]))
    # A sidecar sees the app's cgroup only through the app's own mounts; a host sees more through its own.
    limits = []
    for viewer in (str(pid), "self"):
        with suppress(OSError, ValueError):
            limits += _limits(Path(proc, viewer), version, path)
    return min(limits, default=None)


def _memory_cgroup(text: str) -> tuple[int, str]:
    # 4:memory:/docker/abc    for v1, which wins on a host that has both
    # 0::/system.slice/shop.service
    if found := re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)", text, re.M):
        return 1, found[1]
    if found := re.search(r"^0::(.*)", text, re.M):
        return 2, found[1]
    raise FileNotFoundError


def _limits(viewer: Path, version: int, path: PurePosixPath) -> list[int]:
    # Both a mount's root and `path` are shown relative to the reader's cgroup namespace, so they can be compared.
    for mount in read_mounts(viewer):
        wanted = mount.kind == "cgroup2" if version == 2 else mount.kind == "cgroup" and "memory" in mount.options
        if wanted and path.is_relative_to(mount.root) and ".." not in (inner := path.relative_to(mount.root)).parts:
            top = viewer / "root" / mount.point.relative_to("/")
            return [_limit(top / part, version) for part in (inner, *inner.parents)]
    return []


def _limit(folder: Path, version: int) -> int:
    file = folder / ("memory.max" if version == 2 else "memory.limit_in_bytes")
    if version == 2 and not file.exists() and (folder / "cgroup.controllers").exists():
        return UNLIMITED  # the root, or a cgroup without the memory controller
    text = file.read_text().strip()
    return UNLIMITED if text == "max" else int(text)
