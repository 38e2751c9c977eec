"""A forked interpreter that shuts down writes to every object, and so copies all the memory that it shared.

A recycle is often for lack of memory, and that copy could bring on the OOM kill that it should prevent.
"""

import atexit
import gc
import os
import sys
from contextlib import suppress

from watchdog_sidecar.written_files import has_written_files

_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/self/stat


def leave_the_heap_at_exit() -> None:
    """Skip garbage collection at exit. Exit handlers still run, but leftover objects get no `__del__` call."""
    atexit.register(_freeze)


def _freeze() -> None:
    with suppress(OSError):  # without /proc, it exits as usual
        # A file that the app never closes is flushed only by its finalizer, so exit as usual if one is open. Ask /proc,
        # since a search of the heap for file objects would copy the shared pages.
        if _is_forked() and not has_written_files("/proc/self", os.getpid(), flushed_anyway=_log_descriptors()):
            gc.freeze()


def _is_forked() -> bool:
    with open("/proc/self/stat", "rb") as file:
        return bool(int(file.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


def _log_descriptors() -> list[int]:
    descriptors = []
    for handler in getattr(sys.modules.get("logging"), "_handlerList", ()):
        with suppress(AttributeError, OSError, ValueError):
            descriptors.append(handler().stream.fileno())
    return descriptors
