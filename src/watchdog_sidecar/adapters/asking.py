"""The adapter's side of being asked for something by the watchdog (docs/counter-file.md)."""

import os
import signal
from collections.abc import Callable

from watchdog_sidecar.adapters.cheap_exit import leave_the_heap_at_exit
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.protocol import SPARE_SIGNALS


def listen_for_drain(begin_drain: Callable[[], None], in_place_of: str = "TERM") -> int:
    """Call it in the worker's main thread. Returns the signal, and raises LookupError if none is free.

    `begin_drain` runs as a signal handler, for the first request only.
    """
    number = next((spare for spare in SPARE_SIGNALS if _is_free(spare)), None)
    if number is None:
        raise LookupError("the app has taken every signal on which the watchdog could ask for a drain")
    unasked = {os.getpid()}  # a fork inherits the handler, but is not the worker

    def on_signal(*_: object) -> None:
        if os.getpid() in unasked:
            unasked.clear()
            leave_the_heap_at_exit()
            begin_drain()

    signal.signal(number, on_signal)
    reporter.announce(asks=f"drain:{number}:{in_place_of}")
    return number


def _is_free(number: int) -> bool:
    """A program may run one server after another, and then the later one takes over the signal."""
    handler = signal.getsignal(number)
    return handler == signal.SIG_DFL or getattr(handler, "__module__", None) == __name__
