"""Memory as the kernel counts it (docs/memory.md). Sizes are bytes."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Cgroup:
    name: str
    ceiling: int
    used: int  # what it is charged, less what the kernel can reclaim
    tmpfs: int = 0  # two parts of that, which no process's RSS need show
    kernel: int = 0
    until_kill: int | None = None  # how much more it can take, in memory and swap; None if it is only throttled
    swap_left: int = 0  # a part of that; read only near the limit


@dataclass(frozen=True, slots=True)
class Containment:
    name: str  # of a process's own cgroup
    limited: tuple[Cgroup, ...]  # those that have a limit, on the way up from it
    machine: int
    available: int | None = None  # of the machine's memory; read only where no cgroup has a limit

    @property
    def ceiling(self) -> int | None:
        return min((cgroup.ceiling for cgroup in self.limited), default=None)

    @property
    def fullness(self) -> float:
        """Of the fullest cgroup or else of the machine, from 0 to 1."""
        of_machine = 0 if self.available is None else 1 - self.available / self.machine
        return max((cgroup.used / cgroup.ceiling for cgroup in self.limited), default=of_machine)


class OomKills(NamedTuple):
    kills: int
    are_its_own: bool  # else they are of a cgroup above it or of the machine, since it cannot tell


@dataclass(frozen=True, slots=True)
class Held:
    """What a process keeps alive through its descriptors."""

    tmpfs: int  # in files that have no name any more
    buffers: int  # a count of pipes and sockets


@dataclass(frozen=True, slots=True)
class Neighbour:
    pid: int
    name: str
    size: int
