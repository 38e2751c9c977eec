"""The hot loop: looks at each watched process at its own pace, and passes on only what has changed."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

from watchdog_sidecar.host.counters import Counters
from watchdog_sidecar.host.source import GONE, RssProbe, Source, lives_on
from watchdog_sidecar.messages.actions import Slack, Watch
from watchdog_sidecar.messages.readings import MAPPED, RSS, Failure, Process, Reading

_UNREAD = object()
_NO_SLACK = Slack()


@dataclass(slots=True)
class _Watched:
    process: Process
    reporter: Process | None
    period: float
    report_is_urgent: bool = False
    slack: Slack = _NO_SLACK
    probe: RssProbe | None = None
    last: Any = _UNREAD
    untold: Any = _UNREAD  # the last value that was within the slack
    rss: int | None = -1
    mapped: int = 0


class Sampler:
    def __init__(self, source: Source, counters: Counters) -> None:
        self.watched: dict[int, _Watched] = {}
        self._source, self._counters = source, counters
        self._by_period: dict[float, dict[int, _Watched]] = {}
        self._due_at: dict[float, float] = {}
        self._new: list[int] = []

    @property
    def wake_at(self) -> float:
        return -inf if self._new else min(self._due_at.values(), default=inf)

    def watch(self, order: Watch, now: float) -> None:
        pid = order.process.pid
        if one := self.watched.get(pid):
            self._unlist(one)
            one.period, one.reporter = order.period, order.reporter
        else:
            one = self.watched[pid] = _Watched(order.process, order.reporter, order.period)
            self._new.append(pid)
            self._counters.repeat(pid)
        one.report_is_urgent, one.slack, one.untold = order.report_is_urgent, order.slack, _UNREAD
        self._by_period.setdefault(one.period, {})[pid] = one
        self._due_at.setdefault(one.period, next_multiple(now, one.period))

    def unwatch(self, pid: int) -> None:
        if one := self.watched.pop(pid, None):
            self._unlist(one)
            self._close(one)

    def look(self, now: float, also: Iterable[int], readings: list[Reading], *, ticked: bool = False) -> list[int]:
        """Look at the processes that are due, and at those in `also` without slack.

        Returns the pids that have exited.
        """
        gone: list[int] = []
        for period, due_at in self._due_at.items():
            if due_at <= now:
                self._due_at[period] = next_multiple(now, period)
                self._look_at(self._by_period[period].values(), readings, gone, ticked=ticked)
        if also or self._new:
            batch = [self.watched[pid] for pid in {*also, *self._new} if pid in self.watched]
            self._look_at(batch, readings, gone, ticked=True, exact=True)
            self._new = []
        return gone

    def update(self, process: Process) -> bool:
        """Take in a new description. False if the process is not watched."""
        if one := self.watched.get(process.pid):
            one.process = process
            if one.reporter and one.reporter.pid == process.pid:
                one.reporter = process
        return one is not None

    def _look_at(
        self, batch: Iterable[_Watched], readings: list[Reading], gone: list[int], *, ticked: bool, exact: bool = False
    ) -> None:
        counters = self._counters if self._counters.names or self._counters.files else None
        for one in batch:
            try:
                value = (one.probe or self._open(one)).read()
            except GONE:
                gone.append(one.process.pid)
                continue
            except OSError:
                value = None
            has_moved = value != one.last and (exact or not (value == one.untold or self._is_within_slack(one, value)))
            # Read after RSS, so that a job's memory is never paired with the name of the job before it.
            if counters and one.reporter and (ticked or has_moved or one.report_is_urgent):
                counters.read(one.reporter, readings, 0 if exact or has_moved else one.slack.jobs)
            if not has_moved:
                continue
            one.last, one.untold = value, _UNREAD
            rss, mapped = (None, 0) if value is None else self._source.sizes_of(value)
            if rss and mapped != one.mapped:
                one.mapped = mapped
                readings.append((one.process.pid, MAPPED, mapped))
            if rss == 0 and lives_on(self._source, one.process):
                self._close(one)  # only its main thread has exited, so the next look needs another probe
            elif rss == 0:
                gone.append(one.process.pid)
            elif rss != one.rss:
                one.rss = rss
                readings.append((one.process.pid, RSS, Failure.UNREADABLE if rss is None else rss))

    def _is_within_slack(self, one: _Watched, value: Any) -> bool:
        if not one.slack.rss or value is None or not one.rss:
            return False
        rss = self._source.sizes_of(value)[0]
        if is_within := rss > 0 and abs(rss - one.rss) < one.slack.rss:
            one.untold = value
        return is_within

    def _open(self, one: _Watched) -> RssProbe:
        one.probe = self._source.rss_probe(one.process)
        return one.probe

    def _close(self, one: _Watched) -> None:
        if one.probe:
            one.probe.close()
        one.probe, one.last, one.untold = None, _UNREAD, _UNREAD

    def _unlist(self, one: _Watched) -> None:
        peers = self._by_period[one.period]
        del peers[one.process.pid]
        if not peers:
            del self._by_period[one.period], self._due_at[one.period]


def next_multiple(now: float, period: float) -> float:
    return (now // period + 1) * period + 1e-6
