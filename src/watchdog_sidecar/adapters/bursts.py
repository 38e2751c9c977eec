"""Saves a busy event loop the cost of two reports for each request.

During a burst, which lasts 10 ms, all requests that begin are reported as one job, named after the latest request. So a
request that blocks the loop still shows. After the burst, a timer adds the finished requests to the count, and reports
the running ones one by one.
"""

from asyncio import AbstractEventLoop
from time import monotonic

from watchdog_sidecar.adapters.reporter import reporter

_BURST_SECONDS = 0.01
_BUSY_RATE = 500  # requests a second
_LOOK_EVERY = 64  # requests
_FOR_THE_SAMPLER = 16  # requests between two bursts, while the leak sampler looks for jobs that run alone


class Bursts:
    def __init__(self, loop: AbstractEventLoop) -> None:
        self.is_sampled = False
        self._loop = loop
        self._name: str | None = None  # None between bursts
        self._running: dict[object, str] = {}
        self._ended = self._since_look = 0
        self._look_after, self._looked_at = _LOOK_EVERY, monotonic()

    def begin(self, name: str, token: object) -> None:
        if self._name is None:
            reporter.begin(name, token)
            self._since_look += 1
            if self._since_look >= self._look_after:
                self._start_if_busy(name)
            return
        self._running[token] = name
        if name != self._name:
            self._name = name
            reporter.rename(self, name)

    def rename(self, name: str, token: object) -> bool:
        """Rename a request in the current burst. False if it is not in the burst: the caller must tell the reporter."""
        if is_in_burst := token in self._running:
            self.begin(name, token)
        return is_in_burst

    def end(self, token: object) -> str | None:
        """End a request in the current burst, and return its name.

        None means that the request is not in the burst, so the caller must tell the reporter.
        """
        if name := self._running.pop(token, None):
            self._ended += 1
        return name

    def _start_if_busy(self, name: str) -> None:
        now = monotonic()
        is_busy = self._since_look > _BUSY_RATE * (now - self._looked_at)
        self._since_look, self._look_after, self._looked_at = 0, _LOOK_EVERY, now
        if is_busy:
            self._name, self.is_sampled = name, reporter.is_sampling
            reporter.begin(name, self)
            self._loop.call_later(_BURST_SECONDS, self._finish, name)

    def _finish(self, name: str) -> None:
        for token, its_name in self._running.items():
            reporter.begin(its_name, token)
        reporter.end_several(self, self._ended)
        self._since_look = self._ended + len(self._running)
        self._name, self._running, self._ended = None, {}, 0
        if reporter.is_sampling:
            self._look_after = self._since_look + _FOR_THE_SAMPLER
        else:
            self._start_if_busy(name)
