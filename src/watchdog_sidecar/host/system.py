"""The host as the loop sees it: wait, observe, perform."""

import os
import selectors
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.counters import Counters
from watchdog_sidecar.host.errands import SLOW_AFTER, Errands
from watchdog_sidecar.host.notes import keep_note
from watchdog_sidecar.host.pidfiles import Pidfiles
from watchdog_sidecar.host.sampler import Sampler, next_multiple
from watchdog_sidecar.host.signals import POLL_WITHOUT_PIDFD, Signaller, may_signal
from watchdog_sidecar.host.source import GONE, Source
from watchdog_sidecar.host.table import RESCAN_EVERY, ProcessTable
from watchdog_sidecar.messages import actions
from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.messages.readings import Figure, Observation, Process

EAGER_SCAN = 1 / 16


class Host:
    def __init__(self, config: Config, source: Source, tell: Callable[[Event], None]) -> None:
        self.source = source
        self.ticked = False  # whether the last observation began an interval
        self.complete = False  # whether the whole process table has been observed
        self._tell = tell
        self._selector = selectors.DefaultSelector()
        self._bell, self.bell = os.pipe()
        os.set_blocking(self.bell, False)
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._posted: deque[Callable[[], None]] = deque()
        self._seen = Observation(0.0)
        self._look_now: list[int] = []
        self._own_files: dict[int, int] = {}  # pid -> inode of the counter file, for those that have just exited
        self._nested: set[int] = set()
        self._errands = Errands(self._ring)
        self._table = ProcessTable(source, self._errands, self._found, self._lost)
        self._counters = Counters(config.counter_dir, self._complain)
        self._sampler = Sampler(source, self._counters)
        self._signaller = Signaller(source, self._selector)
        self._pidfiles = Pidfiles()
        self._scanned_at = -inf
        self.configure(config)

    @property
    def busy(self) -> bool:
        """Whether something that was asked for is still to be observed."""
        return self._errands.busy or self._sampler.wake_at == -inf or self._table.wake_at < inf

    def configure(self, config: Config) -> None:
        matches = config.matches()
        self._pidfiles.paths = {match.pidfile for match in matches if match.pidfile}
        details = ("name", "user", "cgroup")
        self._table.details = frozenset(k for k in details if any(getattr(m, k) is not None for m in matches))
        self._interval, self._tick_at, self._ticks = config.interval, -inf, 0

    def post(self, call: Callable[[], None]) -> None:
        """From any thread: run `call` in the loop."""
        self._posted.append(call)
        self._ring()

    def answer(self, process: Process, figure: Figure, value: Any) -> None:
        """Put a reading into the next observation, if its process is still there."""
        current = self._table.processes.get(process.pid)
        if current and current.start == process.start:
            self._seen.readings.append((process.pid, figure, value))
            self._look_now.append(process.pid)

    def wait(self, until: float, eager: bool) -> None:
        now = monotonic()
        until = min(until, self._tick_at, self._sampler.wake_at, self._table.wake_at)
        if eager:
            until = min(until, next_multiple(self._scanned_at, EAGER_SCAN))
        if self._signaller.polled:
            until = min(until, now + POLL_WITHOUT_PIDFD)
        if self._seen.readings or self._seen.gone:
            until = now
        elif self._errands.busy:
            until = min(until, now + SLOW_AFTER)
        for key, _ in self._selector.select(max(until - now, 0)):
            if key.data is None:
                os.read(self._bell, 4096)
            else:
                self._table.forget(key.data)
                self._signaller.release(key.data)

    def observe(self, due: Iterable[int]) -> Observation:
        now = monotonic()
        while self._posted:
            self._posted.popleft()()
        self._table.now = now
        for pid in self._errands.deliver(now):
            self._tell(Problem("", f"reading /proc/{pid} hangs. Is it in state D? Going on without it", "stuck"))
        self.complete = self.complete or (self._scanned_at > -inf and bool(self._table.processes))
        self.ticked = now >= self._tick_at
        seen = self._seen
        if self.ticked or now >= self._table.wake_at or now >= next_multiple(self._scanned_at, EAGER_SCAN):
            self._scan(now)
        if self._pidfiles.paths and (self._scanned_at == now or seen.processes):
            seen.pidfiles = self._pidfiles.changes(self._table.processes)
        if self._scanned_at == now or seen.processes:
            self._find_reporters()
        also, self._look_now = [*due, *self._look_now, *self._signaller.polled], []
        for pid in self._sampler.look(now, also, seen.readings):
            self._table.forget(pid)
        seen.now, self._seen = now, Observation(0.0)
        return seen

    def perform(self, action: actions.Action) -> None:
        match action:
            case actions.Watch(process):
                if process.pid not in self._sampler.eyes:
                    self.answer(process, "may_signal", may_signal(process.pid))
                self._sampler.watch(action, monotonic())
            case actions.Unwatch(pid):
                self._sampler.unwatch(pid)
                self._signaller.release(pid)
            case actions.Measure(process, "description"):
                self._table.read_again(process.pid, lambda: self.answer(process, "description", True))
            case actions.Measure():
                self._measure(action)
            case actions.FindMemoryLimit(pool, pids):

                def note(_: int, limit: Any) -> None:
                    self._seen.memory_limits[pool] = limit if isinstance(limit, int) else None

                self._errands.submit([(pids[0], lambda _: self.source.memory_limit(pids), note)])
            case actions.Send():
                self._send(action)
            case actions.RemoveCounterFile(process):
                inode = self._own_files.pop(process.pid, -1)
                if self.source.start_of(process.pid) in (None, process.start):  # else the pid has a new owner
                    self._counters.remove(process, inode)
            case actions.KeepNote(master, surge_note):
                try:
                    keep_note(self._counters.folder, master, surge_note)
                except OSError as error:
                    message = f"cannot note the spare of master {master[0]} in counter_dir: {error.strerror}"
                    self._tell(Problem("", f"{message}. A restart now would leave it running", "counter_file"))

    def _scan(self, now: float) -> None:
        self._scanned_at = now
        if self.ticked:
            self._tick_at, self._ticks = next_multiple(now, self._interval), self._ticks + 1
            self._own_files = {pid: inode for pid, inode in self._own_files.items() if pid in self._seen.gone}
        with suppress(OSError):  # out of descriptors: the next rescan makes up for it
            self._table.scan(now, everything=self.ticked and self._ticks % RESCAN_EVERY == 1)
        self._counters.refresh()

    def _find_reporters(self) -> None:
        """A counter file can make a worker of a process that nothing watches yet."""
        processes, counters = self._table.processes, self._counters
        for pid in (counters.names.keys() - self._sampler.eyes.keys()) | self._nested:
            if (process := processes.get(pid)) and pid not in self._seen.gone:
                counters.read(process, self._seen.readings)
        for pid, eye in self._sampler.eyes.items() if counters.names else ():
            if pid in counters.names and (not eye.reporter or eye.reporter.pid != pid or pid not in counters.files):
                counters.read(eye.process, self._seen.readings)

    def _measure(self, order: actions.Measure) -> None:
        def take(pid: int, result: Any) -> None:
            if isinstance(result, GONE) and self.source.start_of(pid) != order.process.start:
                self._look_now.append(pid)
            else:
                failed = isinstance(result, Exception) or type(result) is object
                self.answer(order.process, order.figure, None if failed else result)

        read = self.source.measure
        self._errands.submit([(order.process.pid, lambda _: read(order.process, order.figure, order.marker), take)])

    def _send(self, order: actions.Send) -> None:
        pid = order.process.pid
        awaited = pid == order.about and pid in self._sampler.eyes and order.signal not in ("TTIN", "TTOU")
        if refusal := self._signaller.send(order.process, order.signal, await_exit=awaited):
            if about := self._table.processes.get(order.about):
                self.answer(about, "refusal", refusal)
        else:
            for event in order.if_delivered:
                self._tell(event)

    def _found(self, process: Process) -> None:
        self._seen.processes.append(process)
        if process.inner_pid:
            self._nested.add(process.pid)
        if eye := self._sampler.eyes.get(process.pid):  # it may have changed its user
            eye.process = process
            eye.reporter = process if eye.reporter and eye.reporter.pid == process.pid else eye.reporter
            self.answer(process, "may_signal", may_signal(process.pid))

    def _lost(self, process: Process) -> None:
        pid, seen = process.pid, self._seen
        if pid in self._sampler.eyes:
            self._counters.read(process, seen.readings)  # its last word, so that no finished job goes uncounted
            self._sampler.unwatch(pid)
        self._own_files[pid] = self._counters.forget(pid)
        self._nested.discard(pid)
        self._signaller.release(pid)
        if seen.processes:
            seen.processes = [other for other in seen.processes if other.pid != pid]
        seen.gone.append(pid)

    def _complain(self, pid: int, message: str) -> bool:
        """Only of watched processes: a stale file can bear the pid of anything."""
        if watched := pid in self._sampler.eyes:
            self._tell(Problem("", message, "counter_file"))
        return watched

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self.bell, b"!")
