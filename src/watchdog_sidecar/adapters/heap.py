"""How much of this process's memory is in use, as its allocators see it.

RSS cannot say who keeps memory: a job that allocates and frees leaves holes, which the leaking job then
fills without growing it.
"""

import gc
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

# Python only counts its small blocks, which are 16 to 512 bytes each.
_TYPICAL_BLOCK, _LARGE_BLOCK = 80, 256


class Heap(NamedTuple):
    malloced: int
    blocks: int
    full_collections: int

    @classmethod
    def read(cls) -> "Heap":
        """Takes time in proportion to the heap's size and holes."""
        return cls(_malloc_gauge()()[0], sys.getallocatedblocks(), gc.get_stats()[-1]["collections"])

    def since(self, earlier: "Heap") -> int:
        """The growth in bytes, with small blocks at their typical size."""
        return self.malloced - earlier.malloced + (self.blocks - earlier.blocks) * _TYPICAL_BLOCK

    def at_most_since(self, earlier: "Heap") -> int:
        return self.malloced - earlier.malloced + max(self.blocks - earlier.blocks, 0) * _LARGE_BLOCK


def make_up() -> dict[str, int]:
    """Bytes of the heap: in all, in Python's small objects, in use from malloc, and freed but kept by either."""
    heap, (buffers, unused), (objects, arenas) = own_rss(), _malloc_gauge()(), _small_objects()
    # What malloc has given back to the kernel, it still counts as unused.
    free = arenas - objects + max(min(unused, heap - arenas - buffers), 0)
    return {"heap": heap, "objects": objects, "buffers": buffers, "free": free}


def trim() -> int:
    """Give the kernel the pages that glibc keeps for later. Returns by how much that has shrunk the process."""
    before = own_rss()
    if malloc_trim := _c_function("malloc_trim", holds_gil=False):
        malloc_trim(0)
    return max(before - own_rss(), 0)


def _c_function(name: str, *, holds_gil: bool = True) -> Any:
    """None if this C library or this Python has none."""
    try:
        import ctypes

        return getattr((ctypes.PyDLL if holds_gil else ctypes.CDLL)(None), name)
    except (ImportError, OSError, AttributeError):
        return None


@cache
def _malloc_gauge() -> Callable[[], tuple[int, int]]:
    """It gives the bytes that are in use, and those that are not."""
    if not (mallinfo2 := _c_function("mallinfo2")):  # not glibc 2.33 or later: only small objects are seen
        return lambda: (0, 0)
    import ctypes

    class Mallinfo2(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    mallinfo2.restype = Mallinfo2

    def read() -> tuple[int, int]:
        fields: list[int] = mallinfo2().fields[:]
        return fields[4] + fields[7], fields[8]  # hblkhd, in mappings of their own, and uordblks; fordblks

    return read


def _small_objects() -> tuple[int, int]:
    """The bytes that they take, and those of the arenas that they are in. Python tells them only as a printed table."""
    functions = [_c_function(name) for name in ("fmemopen", "_PyObject_DebugMallocStats", "fclose")]
    if all(functions):
        import ctypes

        open_memory, print_table, close = functions
        open_memory.restype, table = ctypes.c_void_p, ctypes.create_string_buffer(16384)
        if stream := ctypes.c_void_p(open_memory(table, ctypes.c_size_t(len(table) - 1), b"w")):
            print_table(stream)
            close(stream)
        # 6 arenas * 1048576 bytes/arena     =            6,291,456
        # # bytes in allocated blocks        =            5,103,728
        if found := re.search(
            rb"bytes/arena += +(\d+)\s+# bytes in allocated blocks += +(\d+)", table.value.replace(b",", b"")
        ):
            return int(found[2]), int(found[1])
    estimate = sys.getallocatedblocks() * _TYPICAL_BLOCK
    return estimate, estimate


def own_rss() -> int:
    """Resident bytes that no file backs; 0 where there is no /proc."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, of_files, *_ = statm.read(200).split()
    except OSError:
        return 0
    return (int(resident) - int(of_files)) * os.sysconf("SC_PAGESIZE")
