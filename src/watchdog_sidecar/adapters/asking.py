"""The adapter's side of being asked for something by the watchdog (docs/counter-file.md)."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from watchdog_sidecar.adapters.answering import answerer
from watchdog_sidecar.adapters.cheap_exit import leave_the_heap_at_exit
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.protocol import SPARE_SIGNALS


def listen_for_drain(
    begin_drain: Callable[[], None], in_place_of: str = "TERM", cut_streams: Callable[[], None] | None = None
) -> int:
    """Install the handler for drain requests, and return its signal. Raises LookupError if no signal is free.

    Call this in the worker's main thread. Both callbacks run as signal handlers. `begin_drain` runs only the first time
    that the watchdog asks.
    """
    free = filter(_is_free, SPARE_SIGNALS)
    if (number := next(free, None)) is None:
        raise LookupError("the app has taken every signal on which the watchdog could ask for a drain")
    unasked = {os.getpid()}  # a fork inherits the handler, but is not the worker

    def on_signal(*_: object) -> None:
        if os.getpid() in unasked:
            unasked.clear()
            leave_the_heap_at_exit()
            begin_drain()

    signal.signal(number, on_signal)
    asks = [f"drain:{number}:{in_place_of}"]
    if cut_streams and (second := next(free, None)):
        signal.signal(second, lambda *_: cut_streams())
        asks.append(f"cut:{second}")
    reporter.announce(asks=",".join((*asks, *answerer.listen(free))))
    return number


def listen_for_questions() -> None:
    """Listen for questions only, in a worker whose own stop signal already drains it.

    Outside the main thread no handler can be set, so the watchdog never asks.
    """
    with suppress(ValueError):
        reporter.announce(asks=",".join(answerer.listen(filter(_is_free, SPARE_SIGNALS))))


def _is_free(number: int) -> bool:
    """Whether the signal has no handler, or one of ours. Ours may be left from a server that ran earlier."""
    handler = signal.getsignal(number)
    module = getattr(getattr(handler, "func", handler), "__module__", None)
    return handler == signal.SIG_DFL or module in (__name__, answerer.__module__)
