"""How much of this process's memory is in use, as its allocators see it.

RSS cannot say who keeps memory: a job that allocates and frees leaves holes, which the leaking job then
fills without growing it.
"""

import gc
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

# Python only counts its small blocks, which are 16 to 512 bytes each.
_TYPICAL_BLOCK, _LARGE_BLOCK = 80, 256


class Heap(NamedTuple):
    malloced: int
    blocks: int
    full_collections: int

    @classmethod
    def read(cls) -> "Heap":
        """Takes time in proportion to the heap's size and holes."""
        return cls(_malloc_gauge()(), sys.getallocatedblocks(), gc.get_stats()[-1]["collections"])

    def since(self, earlier: "Heap") -> int:
        """The growth in bytes, with small blocks at their typical size."""
        return self.malloced - earlier.malloced + (self.blocks - earlier.blocks) * _TYPICAL_BLOCK

    def at_most_since(self, earlier: "Heap") -> int:
        return self.malloced - earlier.malloced + max(self.blocks - earlier.blocks, 0) * _LARGE_BLOCK


@cache
def _malloc_gauge() -> Callable[[], int]:
    try:
        import ctypes

        mallinfo2 = ctypes.PyDLL(None).mallinfo2
    except (ImportError, OSError, AttributeError):  # not glibc 2.33 or later: only small objects are seen
        return lambda: 0

    class Mallinfo2(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    mallinfo2.restype = Mallinfo2

    def in_use() -> int:
        fields: list[int] = mallinfo2().fields[:]
        return fields[4] + fields[7]  # hblkhd, in mappings of their own, and uordblks

    return in_use


def own_rss() -> int:
    """Resident bytes that no file backs; 0 where there is no /proc."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, of_files, *_ = statm.read(200).split()
    except OSError:
        return 0
    return (int(resident) - int(of_files)) * os.sysconf("SC_PAGESIZE")
