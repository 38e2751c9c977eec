"""Calls into glibc's malloc and Python's own allocator. Each figure is 0 where the platform cannot report it.

The C functions are looked up at import. That usually happens in a master, so its workers share the memory it takes.
"""

import re
from contextlib import suppress
from typing import Any

# 6 arenas * 1048576 bytes/arena     =            6,291,456
#
# # bytes in allocated blocks        =            5,103,728
_ARENAS_AND_BLOCKS = re.compile(rb"bytes/arena += +([\d,]+)\s+# bytes in allocated blocks += +([\d,]+)")
_TABLE_BYTES = 16384

_mallinfo2: Any = None
_malloc_trim: Any = None
_print_table: Any = None

with suppress(ImportError, OSError):  # this Python is built without ctypes, or linked statically
    import ctypes

    class _Mallinfo2(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    _with_gil, _Table = ctypes.PyDLL(None), ctypes.c_char * _TABLE_BYTES
    _malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if _mallinfo2 := getattr(_with_gil, "mallinfo2", None):  # glibc 2.33 or later
        _mallinfo2.restype = _Mallinfo2
    with suppress(AttributeError):
        _with_gil.fmemopen.restype, _close = ctypes.c_void_p, _with_gil.fclose
        _print_table = _with_gil._PyObject_DebugMallocStats


def of_malloc() -> tuple[int, int]:
    """The bytes that malloc has handed out, and the bytes that it holds free."""
    if not _mallinfo2:
        return 0, 0
    fields: list[int] = _mallinfo2().fields[:]
    return fields[4] + fields[7], fields[8]  # in use: hblkhd (mmapped blocks) + uordblks. Free: fordblks


def trim_malloc() -> None:
    """Give the kernel the pages that malloc keeps for later. Other threads run meanwhile."""
    if _malloc_trim:
        _malloc_trim(0)


def of_small_objects() -> tuple[int, int]:
    """The bytes in Python's small objects, and the bytes in the arenas that hold them.

    Python reports these figures only as a printed table, so that table is parsed.
    """
    if not _print_table:
        return 0, 0
    table = _Table()
    if stream := ctypes.c_void_p(_with_gil.fmemopen(table, ctypes.c_size_t(_TABLE_BYTES - 1), b"w")):
        _print_table(stream)
        _close(stream)
    if not (found := _ARENAS_AND_BLOCKS.search(table.value)):
        return 0, 0
    return int(found[2].replace(b",", b"")), int(found[1].replace(b",", b""))
