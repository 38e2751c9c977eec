"""A forked interpreter that shuts down writes to every object, and so copies all the memory that it shared.

A recycle is often for lack of memory, and that copy could bring on the OOM kill that it should prevent.
"""

import atexit
import fcntl
import gc
import os
import stat
import sys
from contextlib import suppress

from watchdog_sidecar import protocol

_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/self/stat


def leave_the_heap_at_exit() -> None:
    """Exit handlers still run. Python then collects no garbage, so objects that are left get no `__del__`."""
    atexit.register(_freeze)


def _freeze() -> None:
    with suppress(OSError):  # without /proc, it exits as usual
        if _is_forked() and not _may_have_unwritten_data():
            gc.freeze()


def _is_forked() -> bool:
    with open("/proc/self/stat", "rb") as file:
        return bool(int(file.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)


def _may_have_unwritten_data() -> bool:
    """A file that the app never closes is flushed by its finalizer. Looking for such objects would copy them all."""
    open_files = {_written_file(int(name)) for name in os.listdir("/proc/self/fd")}
    return bool(open_files - {None, *map(_written_file, _flushed_anyway()), _counter_file()})


def _written_file(descriptor: int) -> tuple[int, int] | None:
    """Its device and inode, if it is open for writing and would outlast the process."""
    with suppress(OSError):
        status = os.fstat(descriptor)
        is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        if is_writable and stat.S_ISREG(status.st_mode) and status.st_nlink:
            return status.st_dev, status.st_ino
    return None


def _flushed_anyway() -> list[int]:
    """The standard streams, and the files of the logging module."""
    descriptors = [1, 2]
    for handler in getattr(sys.modules.get("logging"), "_handlerList", ()):
        with suppress(AttributeError, OSError, ValueError):
            descriptors.append(handler().stream.fileno())
    return descriptors


def _counter_file() -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(os.path.join(protocol.counter_dir(), str(os.getpid())))
        return status.st_dev, status.st_ino
    return None
