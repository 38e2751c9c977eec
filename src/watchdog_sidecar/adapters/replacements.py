"""A worker that cannot boot halts uvicorn and hypercorn. That is right at their start, but not after a recycle, when
the code on disk may have changed and the other workers are healthy.

Both send their config to each worker that they spawn, so a mark on it tells a replacement from the first workers.
"""

import signal
import sys
import time
from typing import Any, NoReturn

_RETRY_SECONDS = 2


def mark_later_workers(config: Any) -> None:
    config.watchdog_is_replacement = True


def is_replacement(config: Any) -> bool:
    return hasattr(config, "watchdog_is_replacement")


def try_again_soon(exit_status: int) -> NoReturn:
    """`exit_status` is one that makes the master start another worker."""
    print(f"watchdog-sidecar: the worker failed to boot; trying again in {_RETRY_SECONDS}s", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    time.sleep(_RETRY_SECONDS)
    sys.exit(exit_status)
