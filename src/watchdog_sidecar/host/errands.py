"""Runs reads that can hang, such as that of a stuck process's command line, off the loop."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any

SLOW_AFTER = 0.2  # the others then go on without it
HUNG_AFTER = 2.0
_MAX_THREADS = 64

NOTHING = object()  # a result that need not wake the loop
HUNG = object()
# (pid, read, deliver): `read(pid)` runs on a thread, and `deliver(pid, result or OSError or HUNG)` in the loop.
Errand = tuple[int, Callable[[int], Any], Callable[[int, Any], None]]


class Errands:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._queue: deque[Errand] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._done: deque[tuple[Errand, Any]] = deque()
        self._running: list[list[Any]] = []  # for each thread: [its errand or None, since when]
        self._hung: dict[int, Errand] = {}
        self._slow: set[int] = set()
        self._parked: list[Errand] = []  # behind a slow read of the same process

    @property
    def busy(self) -> bool:
        """Whether results may still come, other than of hung reads."""
        return bool(self._queue or self._done or self._parked) or any(
            errand and errand[0] not in self._hung for errand, _ in self._running
        )

    def submit(self, errands: Iterable[Errand], *, first: bool = False) -> None:
        (self._queue.extendleft if first else self._queue.extend)(errands)
        if self._queue:
            if not self._running:
                self._add_thread()
            self._bell.put(None)

    def deliver(self, now: float) -> list[int]:
        """Hand over the results, once a whole batch is in. Returns the pids whose reads have newly hung."""
        active = [(errand, since) for errand, since in self._running if errand]
        if not (active or self._done or self._parked or self._hung):
            return []
        self._slow = {errand[0] for errand, since in active if now - since >= SLOW_AFTER}
        hung = {errand[0]: errand for errand, since in active if now - since >= HUNG_AFTER}
        newly = [pid for pid in hung if pid not in self._hung]
        self._hung = hung
        self._done.extend((hung[pid], HUNG) for pid in newly)
        for errand in [self._parked.pop() for _ in range(len(self._parked))]:
            if errand[0] in hung:
                self._done.append((errand, HUNG))
            elif errand[0] in self._slow:
                self._parked.append(errand)
            else:
                self.submit([errand])
        if self._queue and len(self._slow) >= len(self._running) and len(self._running) < _MAX_THREADS:
            self._add_thread()
            self._bell.put(None)
        # Half a process tree would give wrong roles.
        if not self._queue and all(errand[0] in self._slow for errand, _ in active):
            while self._done:
                (pid, _, deliver), result = self._done.popleft()
                deliver(pid, result)
        return newly

    def _add_thread(self) -> None:
        state: list[Any] = [None, 0.0]
        with suppress(RuntimeError):  # out of threads: the next `submit` or `deliver` tries again
            threading.Thread(target=self._work, args=(state,), name="errands", daemon=True).start()
            self._running.append(state)

    def _work(self, state: list[Any]) -> None:
        while True:
            self._bell.get()
            with suppress(IndexError):
                while errand := self._queue.popleft():
                    if errand[0] in self._slow:
                        self._parked.append(errand)
                        continue
                    state[:] = errand, monotonic()
                    try:
                        result = errand[1](errand[0])
                    except Exception as error:
                        result = error
                    if result is not NOTHING:
                        self._done.append((errand, result))
            state[0] = None
            if self._done:
                self._wake()
