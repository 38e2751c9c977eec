"""A worker that cannot boot halts uvicorn, granian and hypercorn. That is right at their start, but not after a
recycle, when the code on disk may have changed and the other workers are healthy."""

import glob
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from watchdog_sidecar import protocol

_MASTER = "WATCHDOG_MASTER_HAS_STARTED"
_RETRY_SECONDS = 2


def is_surging() -> bool:
    """Whether a TTOU is the watchdog's, which gives a spare worker back."""
    # Any master's note will do. In a nested PID namespace, a master does not know the outer pid that names its note.
    return bool(glob.glob("*.surge", root_dir=protocol.counter_dir()))


def marks_later_workers(spawn_workers: Callable[..., None]) -> Callable[..., None]:
    """Wraps the function with which a master spawns its first workers."""

    def spawn(*arguments: object) -> None:
        spawn_workers(*arguments)
        os.environ[_MASTER] = str(os.getpid())

    return spawn


@contextmanager
def retried(has_booted: Callable[[], bool], exit_status: int, is_replacement: bool = False) -> Iterator[None]:
    """Wrap a worker's run in this.

    If a replacement worker fails to boot, it waits and exits with `exit_status`. That status must be one that makes the
    master start another worker.
    """
    is_replacement |= os.environ.get(_MASTER) == str(os.getppid())
    try:
        yield
    except (Exception, SystemExit):
        if has_booted() or not is_replacement:
            raise
        traceback.print_exc()
        print(f"watchdog-sidecar: the worker failed to boot; trying again in {_RETRY_SECONDS}s", file=sys.stderr)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(exit_status))
        time.sleep(_RETRY_SECONDS)
        sys.exit(exit_status)
