"""Memory as the kernel counts it (docs/memory.md). Sizes are bytes."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Cgroup:
    name: str
    ceiling: int
    used: int  # the memory charged to the cgroup, less what the kernel can reclaim
    tmpfs: int = 0  # this and `kernel` are parts of `used` that may show in no process's RSS
    kernel: int = 0
    until_kill: int | None = None  # how much more it can take, in memory and swap; None if it is only throttled
    swap_left: int = 0  # the part of `until_kill` that is swap; read only near the limit


@dataclass(frozen=True, slots=True)
class Containment:
    name: str  # the name of the process's own cgroup
    limited: tuple[Cgroup, ...]  # the cgroups that have a limit, from the process's own upwards
    machine: int
    available: int | None = None  # the machine's available memory; read only where no cgroup has a limit

    @property
    def ceiling(self) -> int | None:
        return min((cgroup.ceiling for cgroup in self.limited), default=None)

    @property
    def fullness(self) -> float:
        """How full the fullest limited cgroup is, from 0 to 1. Without one, how full the machine is."""
        of_machine = 0 if self.available is None else 1 - self.available / self.machine
        return max((cgroup.used / cgroup.ceiling for cgroup in self.limited), default=of_machine)


class OomKills(NamedTuple):
    kills: int
    are_its_own: bool  # False if the cgroup's own count is unknown, and this is an ancestor's or the machine's


@dataclass(frozen=True, slots=True)
class Held:
    """What a process keeps alive through its descriptors."""

    tmpfs: int  # bytes in deleted tmpfs files
    buffers: int  # a count of pipes and sockets


@dataclass(frozen=True, slots=True)
class Neighbour:
    pid: int
    name: str
    size: int
