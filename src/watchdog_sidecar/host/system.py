"""The clock, the threads and the signals: all that the simulator replaces, along with the source of processes."""

import os
import selectors
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from watchdog_sidecar.host.background import BackgroundReads
from watchdog_sidecar.host.hooks import Hooks
from watchdog_sidecar.host.procfs import Procfs
from watchdog_sidecar.host.signals import Signaller
from watchdog_sidecar.host.source import Source, lives_on
from watchdog_sidecar.messages.actions import Evict, RunHook
from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import Process


def default_source() -> Source:
    if sys.platform == "linux":
        return Procfs()
    from watchdog_sidecar.host.portable import Portable  # only here, since psutil takes megabytes

    return Portable()


class System:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.own_pid = os.getpid()
        self._selector = selectors.DefaultSelector()
        self._bell, self.bell = os.pipe()  # a byte written to it ends `wait`
        os.set_blocking(self.bell, False)
        self._selector.register(self._bell, selectors.EVENT_READ)
        self.was_woken = False  # the last wait ended before its time
        self._posted: deque[Callable[[], None]] = deque()
        self.reads = BackgroundReads(self._ring)
        self.signaller = Signaller(source, self._selector)

    def now(self) -> float:
        return monotonic()

    def hooks(self, done: Callable[[RunHook, bool], None], tell: Callable[[Event], None]) -> Hooks:
        return Hooks(self.post, done, tell)

    def evict(
        self, order: Evict, counter_dir: str, done: Callable[[str | None], None], drain: Callable[[Process], None]
    ) -> None:
        """`done` runs in the loop, with the reason for a refusal or None. So does `drain`, for `order.drain_first`."""

        def ask() -> None:
            from watchdog_sidecar.host.eviction import drain_before_term, evict_own_pod

            refusal = evict_own_pod(order, counter_dir)
            self.post(lambda: done(refusal))
            if order.drain_first and not refusal:
                lives = partial(lives_on, self.source)
                drain_before_term(order, counter_dir, lambda worker: self.post(partial(drain, worker)), lives)

        with suppress(RuntimeError):  # out of threads: the request times out, and is made again
            threading.Thread(target=ask, name="evict", daemon=True).start()

    def post(self, call: Callable[[], None]) -> None:
        """From any thread: run `call` in the loop."""
        self._posted.append(call)
        self._ring()

    def wait(self, until: float) -> list[int]:
        """Sleep, and run what was posted meanwhile. Returns the pids of signalled processes that have exited."""
        exited = []
        ready = self._selector.select(max(until - monotonic(), 0))
        self.was_woken = bool(ready or self._posted)
        for key, _ in ready:
            if key.data is None:
                os.read(self._bell, 4096)
            else:
                exited.append(key.data)
        for _ in range(len(self._posted)):
            self._posted.popleft()()
        return exited

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self.bell, b"!")
