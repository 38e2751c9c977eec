"""Runs reads that can hang, such as that of a stuck process's command line, off the loop."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any

SLOW_AFTER = 0.2  # seconds; after this, other reads go on without the slow one
HUNG_AFTER = 2.0
_MAX_THREADS = 64

NOTHING = object()  # a result that need not wake the loop
# (pid, read, deliver): `read(pid)` runs on a thread, and `deliver(pid, its result or exception)` in the loop.
Read = tuple[int, Callable[[int], Any], Callable[[int, Any], None]]


class BackgroundReads:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._queue: deque[Read] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._done: deque[tuple[Read, Any]] = deque()
        self._running: list[list[Any]] = []  # for each thread: [its current read or None, when that read began]
        self._hung: dict[int, Read] = {}
        self._slow: set[int] = set()
        self._parked: list[Read] = []  # behind a slow read of the same process

    @property
    def busy(self) -> bool:
        """Whether results may still come. Hung reads do not count."""
        return bool(self._queue or self._done or self._parked) or any(
            read and read[0] not in self._hung for read, _ in self._running
        )

    def submit(self, reads: Iterable[Read], *, first: bool = False) -> None:
        (self._queue.extendleft if first else self._queue.extend)(reads)
        if self._queue:
            if not self._running:
                self._add_thread()
            self._bell.put(None)

    def deliver(self, now: float) -> list[int]:
        """Hand over the results, once a whole batch is in. Returns the pids whose reads have newly hung."""
        active = [(read, since) for read, since in self._running if read]
        if not (active or self._done or self._parked or self._hung):
            return []
        self._slow = {read[0] for read, since in active if now - since >= SLOW_AFTER}
        hung = {read[0]: read for read, since in active if now - since >= HUNG_AFTER}
        newly = [pid for pid in hung if pid not in self._hung]
        self._hung = hung
        self._done.extend((hung[pid], TimeoutError()) for pid in newly)
        for read in [self._parked.pop() for _ in range(len(self._parked))]:
            if read[0] in hung:
                self._done.append((read, TimeoutError()))
            elif read[0] in self._slow:
                self._parked.append(read)
            else:
                self.submit([read])
        if self._queue and len(self._slow) >= len(self._running) and len(self._running) < _MAX_THREADS:
            self._add_thread()
            self._bell.put(None)
        # Deliver only whole batches, since half a process tree would give processes the wrong roles.
        if not self._queue and all(read[0] in self._slow for read, _ in active):
            while self._done:
                (pid, _, deliver), result = self._done.popleft()
                deliver(pid, result)
        return newly

    def _add_thread(self) -> None:
        state: list[Any] = [None, 0.0]
        with suppress(RuntimeError):  # out of threads: the next `submit` or `deliver` tries again
            threading.Thread(target=self._work, args=(state,), name="reads", daemon=True).start()
            self._running.append(state)

    def _work(self, state: list[Any]) -> None:
        while True:
            self._bell.get()
            with suppress(IndexError):
                while read := self._queue.popleft():
                    if read[0] in self._slow:
                        self._parked.append(read)
                        continue
                    state[:] = read, monotonic()
                    try:
                        result = read[1](read[0])
                    except Exception as error:
                        result = error
                    if result is not NOTHING:
                        self._done.append((read, result))
            state[0] = None
            if self._done:
                self._wake()
