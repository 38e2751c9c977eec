"""Small files that other programs write, read without ever blocking on one."""

import os
import resource
import stat
import time

from watchdog_sidecar.messages.readings import CLOCK_SLACK, Process

_NEVER_BLOCK = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
# Left for scrapes, hooks and pidfds. Past that, a worker's files are opened for each look.
_SPARE_DESCRIPTORS = 128


def may_keep(descriptor: int) -> bool:
    """A new descriptor gets the lowest free number, so its number tells how many are open."""
    return descriptor < resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS


def keep_open(path: str, status: os.stat_result) -> int | None:
    """A descriptor of the very file that had `status`, if one can be spared."""
    try:
        descriptor = os.open(path, _NEVER_BLOCK | os.O_NOFOLLOW)
    except OSError:
        return None
    if may_keep(descriptor) and os.path.samestat(os.fstat(descriptor), status):
        return descriptor
    os.close(descriptor)
    return None


def read_small(path: str, limit: int, flags: int = os.O_NOFOLLOW) -> tuple[os.stat_result, bytes | None]:
    """No content for a file that is over the limit or is not a regular one."""
    descriptor = os.open(path, _NEVER_BLOCK | flags)
    try:
        status = os.fstat(descriptor)
        readable = stat.S_ISREG(status.st_mode) and status.st_size <= limit
        return status, os.read(descriptor, limit) if readable else None
    finally:
        os.close(descriptor)


def written_in_life_of(process: Process, status: os.stat_result) -> bool:
    """False for a file left by an earlier owner of the pid, or dated in the future by a jump of the clock."""
    now = time.time()
    started = now - (time.monotonic() - process.started)
    slack = CLOCK_SLACK if status.st_mtime_ns % 10**9 else 1  # some file systems keep whole seconds
    return started - slack <= status.st_mtime <= now + 1
