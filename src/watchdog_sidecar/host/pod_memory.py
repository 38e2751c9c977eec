"""A memory limit on a whole pod (`spec.resources`), which its containers share.

The kubelet copies that limit to each container that has none. A container sees only its own cgroup, so the limit looks
like its own, while the kernel counts the other containers against it too. The pod's limit does show in one place: it
is the size that the kubelet gives to a volume in memory that has no size of its own.
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path

from watchdog_sidecar.host.cgroups import Cgroups
from watchdog_sidecar.messages.memory import Containment

VOLUME = "/run/watchdog-pod-limit"  # as in contrib/k8s/sidecar.yaml
# Near a ceiling the workers' cgroup is read many times a second, which is too often to go through every process.
_OTHERS_READ_EVERY = 1.0
# A cgroup's limit is rounded down to whole pages, and a volume's size up.
_ROUNDING = 64 * 1024


class PodMemory:
    def __init__(self, proc: str, cgroups: Cgroups) -> None:
        self._proc, self._cgroups = proc, cgroups
        self._use_by_container: dict[str, int] = {}
        self._read_at = -inf
        self._limit = inf
        with suppress(OSError):
            volume = os.statvfs(VOLUME)
            self._limit = volume.f_blocks * volume.f_frsize

    def containment(self, pid: int) -> Containment:
        """The cgroups that hold the process. If the outermost limit is the pod's, all containers count against it."""
        seen = self._cgroups.containment(pid)
        if not seen.limited or abs(seen.limited[-1].ceiling - self._limit) > _ROUNDING:
            return seen
        if time.monotonic() > self._read_at + _OTHERS_READ_EVERY:
            self._use_by_container, self._read_at = self._read_containers(), time.monotonic()
        *inner, own = seen.limited
        others = sum(use for name, use in self._use_by_container.items() if name != _container_of(own.name))
        until_kill = None if own.until_kill is None else own.until_kill - others
        return replace(seen, limited=(*inner, replace(own, used=own.used + others, until_kill=until_kill)))

    def _read_containers(self) -> dict[str, int]:
        uses: dict[str, int] = {}
        counted = set()
        for pid in filter(str.isdecimal, os.listdir(self._proc)):
            with suppress(OSError):
                name = _container_of(Path(self._proc, pid, "cgroup").read_text().rpartition("0::")[2].strip())
                if name in counted:
                    continue
                if (use := self._use_of_container(int(pid))) is not None:
                    uses[name] = use
                    counted.add(name)
                else:  # forks share pages, so only the largest process is sure to count
                    uses[name] = max(uses.get(name, 0), self._anonymous_memory(pid))
        return uses

    def _use_of_container(self, pid: int) -> int | None:
        """None for another user's container, whose cgroup cannot be read, and for the pause container."""
        with suppress(OSError, IndexError):
            return self._cgroups.containment(pid).limited[-1].used
        return None

    def _anonymous_memory(self, pid: str) -> int:
        # RssAnon:     51200 kB
        found = re.search(rb"\nRssAnon:\s+(\d+)", Path(self._proc, pid, "status").read_bytes())
        return 1024 * int(found[1]) if found else 0


def _container_of(cgroup: str) -> str:
    """The container that a cgroup path belongs to.

    A sidecar sees its own as "/", and each other as "/../NAME". A privileged sidecar sees whole paths.
    """
    return found[0] if (found := re.match(r"/\.\./[^/]+", cgroup)) else cgroup
