"""The hot loop: looks at each watched process at its own pace, and passes on only what has changed."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

from watchdog_sidecar.host.counters import Counters
from watchdog_sidecar.host.source import GONE, RssProbe, Source
from watchdog_sidecar.messages.actions import Watch
from watchdog_sidecar.messages.readings import Process, Reading

_UNREAD = object()


@dataclass(slots=True)
class _Eye:
    process: Process
    reporter: Process | None
    period: float
    probe: RssProbe | None = None
    last: Any = _UNREAD
    rss: int | None = -1


class Sampler:
    def __init__(self, source: Source, counters: Counters) -> None:
        self.eyes: dict[int, _Eye] = {}
        self._source, self._counters = source, counters
        self._by_period: dict[float, dict[int, _Eye]] = {}
        self._due_at: dict[float, float] = {}
        self._new: list[int] = []

    @property
    def wake_at(self) -> float:
        return -inf if self._new else min(self._due_at.values(), default=inf)

    def watch(self, order: Watch, now: float) -> None:
        pid = order.process.pid
        if eye := self.eyes.get(pid):
            self._unlist(eye)
            eye.period, eye.reporter = order.period, order.reporter
        else:
            eye = self.eyes[pid] = _Eye(order.process, order.reporter, order.period)
            self._new.append(pid)
            self._counters.repeat(pid)
        self._by_period.setdefault(eye.period, {})[pid] = eye
        self._due_at.setdefault(eye.period, next_multiple(now, eye.period))

    def unwatch(self, pid: int) -> None:
        if eye := self.eyes.pop(pid, None):
            self._unlist(eye)
            if eye.probe:
                eye.probe.close()

    def look(self, now: float, also: Iterable[int], readings: list[Reading]) -> list[int]:
        """Look at those that are due, and at `also`. Returns the pids of those that have exited."""
        gone: list[int] = []
        for period, due_at in self._due_at.items():
            if due_at <= now:
                self._due_at[period] = next_multiple(now, period)
                self._look_at(self._by_period[period].values(), readings, gone)
        if also or self._new:
            self._look_at([self.eyes[pid] for pid in {*also, *self._new} if pid in self.eyes], readings, gone)
            self._new = []
        return gone

    def _look_at(self, eyes: Iterable[_Eye], readings: list[Reading], gone: list[int]) -> None:
        counters = self._counters if self._counters.names or self._counters.files else None
        for eye in eyes:
            try:
                value = (eye.probe or self._open(eye)).read()
            except GONE:
                gone.append(eye.process.pid)
                continue
            except OSError:
                value = None
            # Read after RSS, so that a job's memory is never paired with the name of the job before it.
            if counters and eye.reporter:
                counters.read(eye.reporter, readings)
            if value != eye.last:
                eye.last, rss = value, None if value is None else self._source.rss_of(value)
                if rss == 0:
                    gone.append(eye.process.pid)
                elif rss != eye.rss:
                    eye.rss = rss
                    readings.append((eye.process.pid, "rss", rss))

    def _open(self, eye: _Eye) -> RssProbe:
        eye.probe = self._source.rss_probe(eye.process)
        return eye.probe

    def _unlist(self, eye: _Eye) -> None:
        peers = self._by_period[eye.period]
        del peers[eye.process.pid]
        if not peers:
            del self._by_period[eye.period], self._due_at[eye.period]


def next_multiple(now: float, period: float) -> float:
    return (now // period + 1) * period + 1e-6
