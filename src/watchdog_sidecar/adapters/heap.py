"""How much of this process's memory is in use, as its allocators see it.

RSS cannot say who keeps memory: a job that allocates and frees leaves holes, which the leaking job then
fills without growing it.
"""

import gc
import os
import sys
from typing import NamedTuple

from watchdog_sidecar.adapters import allocators

# Python only counts its small blocks, which are 16 to 512 bytes each.
_TYPICAL_BLOCK, _LARGE_BLOCK = 80, 256


class Heap(NamedTuple):
    malloced: int
    blocks: int
    full_collections: int

    @classmethod
    def read(cls) -> "Heap":
        """Takes time in proportion to the heap's size and holes."""
        return cls(allocators.of_malloc()[0], sys.getallocatedblocks(), gc.get_stats()[-1]["collections"])

    def since(self, earlier: "Heap") -> int:
        """The growth in bytes, with small blocks at their typical size."""
        return self.malloced - earlier.malloced + (self.blocks - earlier.blocks) * _TYPICAL_BLOCK

    def at_most_since(self, earlier: "Heap") -> int:
        return self.malloced - earlier.malloced + max(self.blocks - earlier.blocks, 0) * _LARGE_BLOCK


def make_up() -> dict[str, int]:
    """The heap's bytes: the total, Python's small objects, malloc's blocks in use, and freed memory that is kept."""
    heap, (buffers, unused), (objects, arenas) = own_rss(), allocators.of_malloc(), allocators.of_small_objects()
    objects = objects or sys.getallocatedblocks() * _TYPICAL_BLOCK
    arenas = arenas or objects
    # malloc's unused figure includes pages that it has returned to the kernel, so cap it by what is resident.
    free = arenas - objects + max(min(unused, heap - arenas - buffers), 0)
    return {"heap": heap, "objects": objects, "buffers": buffers, "free": free}


def trim() -> int:
    """Returns by how much the process has shrunk."""
    before = own_rss()
    allocators.trim_malloc()
    return max(before - own_rss(), 0)


def own_rss() -> int:
    """Resident bytes that no file backs; 0 where there is no /proc."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, of_files, *_ = statm.read(200).split()
    except OSError:
        return 0
    return (int(resident) - int(of_files)) * os.sysconf("SC_PAGESIZE")
