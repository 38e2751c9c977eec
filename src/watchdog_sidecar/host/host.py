"""The host as the loop sees it: wait, observe, perform."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.asking import drain_signal, signal_for
from watchdog_sidecar.host.background import SLOW_AFTER
from watchdog_sidecar.host.counters import Counters
from watchdog_sidecar.host.notes import keep_note
from watchdog_sidecar.host.pidfiles import Pidfiles
from watchdog_sidecar.host.questions import Questions
from watchdog_sidecar.host.sampler import Sampler, next_multiple
from watchdog_sidecar.host.signals import POLL_WITHOUT_PIDFD
from watchdog_sidecar.host.small_jobs import SmallJobs
from watchdog_sidecar.host.source import GONE, lives_on
from watchdog_sidecar.host.system import System
from watchdog_sidecar.host.table import RESCAN_EVERY, ProcessTable
from watchdog_sidecar.messages import actions
from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.messages.readings import (
    DESCRIPTION,
    EVICTION,
    HOOK,
    INSPECTION,
    MAY_SIGNAL,
    QUESTIONS,
    Failure,
    Figure,
    Observation,
    Process,
)

EAGER_SCAN = 1 / 16
_OOM_KILLS_EVERY = 5.0
_CATCH_UP_EVERY = 20.0  # longer than the usual time between two scrapes, each of which catches up too


class Host:
    def __init__(self, config: Config, system: System, tell: Callable[[Event], None], dry_run: bool) -> None:
        self.ticked = False  # whether the last observation began an interval
        self.complete = False  # whether the whole process table has been observed
        self.hooks = system.hooks(self._hook_done, tell)
        self._system, self._source, self._reads = system, system.source, system.reads
        self._signaller, self._tell, self._dry_run = system.signaller, tell, dry_run
        self._seen = Observation(0.0)
        self._found_since: dict[int, Process] = {}  # processes found since the last observation
        self._look_now: list[int] = []
        self._unsent: list[actions.Send] = []  # tried again at each interval
        self._nested: dict[int, int] = {}  # pid -> its pid in a nested namespace
        self._table = ProcessTable(self._source, self._reads, self._found, self._lost)
        self._counters = Counters(config.counter_dir, self._source.image_of, self._complain)
        self._sampler = Sampler(self._source, self._counters)
        self._questions = Questions(self._counters, self._signaller, self._answer)
        self.small_jobs = SmallJobs(self._source)
        self._pidfiles = Pidfiles()
        self._scanned_at = -inf
        self._eager = self._watched_exit = False
        self._oom_kills_due = self._catch_up_at = -inf
        self._unread: dict[int, int] = {}
        self.configure(config)

    @property
    def busy(self) -> bool:
        """Whether something that was asked for is still to be observed."""
        return self._reads.busy or self._sampler.wake_at == -inf or self._table.settle_at < inf

    def configure(self, config: Config) -> None:
        matches = config.matches()
        self._pidfiles.paths = {match.pidfile for match in matches if match.pidfile}
        details = ("name", "user", "cgroup")
        self._table.ask_for(frozenset(key for key in details if any(getattr(m, key) is not None for m in matches)))
        self._interval, self._tick_at, self._ticks = config.interval, -inf, 0

    def catch_up(self) -> None:
        """Let the next observation have every change, also those within a worker's slack."""
        self._catch_up_at = -inf

    def wait(self, until: float, eager: bool) -> None:
        """`eager`: a new worker is expected, so do not leave the search for it to the next interval."""
        now, self._eager = self._system.now(), eager
        until = min(until, self._tick_at, self._table.settle_at, self._questions.look_at)
        if eager:
            until = min(until, next_multiple(self._scanned_at, EAGER_SCAN))
        if self._signaller.polled:
            until = min(until, now + POLL_WITHOUT_PIDFD)
        if self.complete and (self._seen.readings or self._seen.gone):
            until = now
        elif self._reads.busy:
            until = min(until, now + SLOW_AFTER)
        while self._wait_for_a_look(until):
            pass

    def _wait_for_a_look(self, until: float) -> bool:
        """Wait once, and return whether to go on waiting.

        Most looks between two intervals find nothing, and need no round of the loop.
        """
        look_at = self._sampler.wake_at
        for pid in self._system.wait(min(until, look_at)):
            self._table.forget(pid)
            self._signaller.release(pid)
        now = self._table.now = self._system.now()
        if self._system.was_woken or not self.complete or not -inf < look_at <= now < until:
            return False
        for pid in self._sampler.look(now, (), self._seen.readings):
            self._table.forget(pid)
        return not (self._seen.readings or self._seen.gone)

    def observe(self, due: Iterable[int]) -> Observation:
        """What has changed. The processes in `due` are looked at now, whatever their pace."""
        now = self._table.now = self._system.now()
        seen = self._seen
        for pid in self._reads.deliver(now):
            self._tell(Problem("", f"reading /proc/{pid} hangs. Is it in state D? Going on without it", "stuck"))
        if not self.complete and self._table.processes:  # without the watchdog itself, its ancestors are not known
            own_pid = self._system.own_pid
            with suppress(OSError):
                self.complete = own_pid in self._table.processes or self._source.start_of(own_pid) is None
        self.ticked = now >= self._tick_at
        if self.ticked:
            self._tick_at, self._ticks = next_multiple(now, self._interval), self._ticks + 1
            unsent, self._unsent = self._unsent, []
            for order in unsent:
                self._send(order)
        if scanning := self.ticked or (self._eager and now >= next_multiple(self._scanned_at, EAGER_SCAN)):
            self._scan(look_again=self.ticked, rescan=self.ticked and self._ticks % RESCAN_EVERY == 1)
        if now >= self._table.settle_at:
            self._table.settle()
        if not self.complete:  # the policy hears of each process only once, so keep what was found until then
            return Observation(now)
        # A booting worker can look ready from outside, so the policy must have its adapter's report by then too.
        if inspected := any(figure is INSPECTION for _, figure, _ in seen.readings):
            self._counters.refresh()
        if scanning or inspected or self._found_since:
            self._read_files()
        if now >= self._questions.look_at:
            self._questions.look(now)
        also, self._look_now = [*due, *self._look_now, *self._signaller.polled], []
        if now >= self._catch_up_at:
            self._catch_up_at = now + _CATCH_UP_EVERY
            also += self._sampler.watched
        for pid in self._sampler.look(now, also, seen.readings, ticked=self.ticked):
            self._table.forget(pid)
        if self._watched_exit or now >= self._oom_kills_due:
            self._count_oom_kills(now)
        if self.ticked and not self._dry_run and self._counters.names:
            self._sweep_counter_files()
        if self._unread != self._table.unread:
            seen.unread = self._unread = dict(self._table.unread)
        seen.now, seen.processes = now, list(self._found_since.values())
        self._seen, self._found_since = Observation(0.0), {}
        return seen

    def perform(self, action: actions.Action) -> None:
        match action:
            case actions.Watch(process):
                if action.reporter and process.pid not in self._sampler.watched:
                    self._check_permission(process)
                self._sampler.watch(action, self._table.now)
                self.small_jobs.note(action)
            case actions.Unwatch(pid):
                self.small_jobs.forget(pid)
                self._sampler.unwatch(pid)
                self._signaller.release(pid)
            case actions.Measure(process, figure) if figure in QUESTIONS:
                watched = self._sampler.watched.get(process.pid)
                self._questions.ask(process, (watched and watched.reporter) or process, figure, self._system.now())
            case actions.Measure(process, figure):
                self._confirm(process) if figure is DESCRIPTION else self._measure(action)
            case actions.Send():
                self._send(action)
            case actions.CutStreams(process):
                if ask := signal_for("cut", self._counters.asks_of(process.pid)):
                    with suppress(OSError):  # it is asked again for as long as it has such streams
                        self._signaller.send(process, None, await_exit=False, ask=ask)
            case actions.StopSampling(process):
                self._counters.stop_sampling(process)
            case actions.RunHook():
                self.hooks.run(action)
            case actions.Evict(answer_to=process):
                answer = partial(self._answer, process, EVICTION)
                self._system.evict(action, self._counters.folder, answer, self._ask_to_drain)
            case actions.KeepNote(master, surge_note):
                try:
                    keep_note(self._counters.folder, master, surge_note)
                except OSError as error:
                    message = f"cannot note the spare of master {master[0]} in counter_dir: {error.strerror}"
                    self._tell(Problem("", f"{message}. A restart now would leave it running", "counter_file"))

    def _answer(self, process: Process, figure: Figure[Any], value: Any) -> None:
        """Put a reading into the next observation, if its process is still there."""
        current = self._table.processes.get(process.pid)
        if current and current.start == process.start:
            self._seen.readings.append((process.pid, figure, value))
            self._look_now.append(process.pid)

    def _scan(self, *, look_again: bool = False, rescan: bool = False) -> None:
        self._scanned_at = self._table.now
        with suppress(OSError):  # out of descriptors: the next scan makes up for it
            self._table.scan(lambda fresh: self.small_jobs.sift(fresh, look_again), rescan, self._sampler.watched)
        self._counters.refresh()

    def _read_files(self) -> None:
        """A pidfile or a counter file can make a worker of a process that nothing watches yet."""
        processes, counters, watched = self._table.processes, self._counters, self._sampler.watched
        if self._pidfiles.paths:
            self._seen.pidfiles = self._pidfiles.changes(processes)
        for pid in counters.names.keys() | self._nested.keys():
            one = watched.get(pid)
            followed = one and one.reporter is one.process and pid in counters.files
            if not followed and (process := processes.get(pid)) and pid not in self._seen.gone:
                counters.read(process, self._seen.readings)

    def _count_oom_kills(self, now: float) -> None:
        """Count new OOM kills.

        This also runs when nothing exits, so that an old kill is not blamed on the next exit.
        """
        self._seen.oom_kills = self._source.new_oom_kills()
        if self._seen.oom_kills:  # the victim must be in the same observation, or another exit could be blamed
            for pid in self._sampler.look(now, list(self._sampler.watched), self._seen.readings):
                self._table.forget(pid)
        self._watched_exit, self._oom_kills_due = False, now + _OOM_KILLS_EVERY

    def _sweep_counter_files(self) -> None:
        def exists(pid: int) -> bool:
            return pid in self._nested.values() or self._signaller.probe(pid) != "gone"

        self._counters.sweep(self._table.processes.keys(), exists, unchanged_for=2 * self._interval + 1)

    def _confirm(self, process: Process) -> None:
        asked_at = self._table.now
        # Scan first: a child forked since the last scan may change the process's role, or must be killed with it.
        if self.small_jobs.forget(process.pid) or self._scanned_at < asked_at:
            self._scan()

        def then(result: Any) -> None:
            if (parent := self._table.processes.get(process.ppid)) and parent.pid not in self._seen.gone:
                self._counters.read(parent, self._seen.readings)  # if the parent reports, this process is only its job
            self._answer(process, DESCRIPTION, asked_at if isinstance(result, Process) else _failure(result))

        self._table.read_again(process.pid, then)

    def _measure(self, order: actions.Measure) -> None:
        process = order.process

        def take(pid: int, result: Any) -> None:
            if isinstance(result, Exception):
                # An exiting process gives all sorts of errors, which say nothing about permissions.
                result = _failure(result) if lives_on(self._source, process) else Failure.GONE
            self._answer(process, order.figure, result)

        self._reads.submit([(process.pid, lambda _: self._source.measure(process, order.figure, order.marker), take)])

    def _send(self, order: actions.Send) -> None:
        pid = order.process.pid
        awaited = pid == order.about and pid in self._sampler.watched and order.signal not in ("TTIN", "TTOU")
        ask = drain_signal(self._counters.asks_of(pid), in_place_of=order.signal)
        try:
            refusal = self._signaller.send(order.process, order.signal, await_exit=awaited, ask=ask)
        except OSError:  # out of descriptors or memory, so the process's identity could not be checked
            self._unsent.append(order)
            return
        if refusal is None:
            for event in order.if_delivered:
                self._tell(event)
        elif refusal == "gone":
            self._look_now.append(pid)
        elif about := self._table.processes.get(order.about):
            self._answer(about, MAY_SIGNAL, False)

    def _ask_to_drain(self, worker: Process) -> None:
        """Ask for a drain only if the worker's adapter has a signal for that.

        A plain TERM is unsafe: the kubelet's TERM follows, and a second TERM makes some workers drop their job.
        """
        if drain_signal(self._counters.asks_of(worker.pid), in_place_of="TERM"):
            self._send(actions.Send(worker, "TERM", worker.pid, ()))

    def _check_permission(self, process: Process) -> None:
        self._answer(process, MAY_SIGNAL, self._signaller.probe(process.pid) != "denied")

    def _hook_done(self, order: actions.RunHook, succeeded: bool) -> None:
        if order.answer_to:
            self._answer(order.answer_to, HOOK, succeeded)

    def _found(self, process: Process, old: Process | None) -> None:
        if old and process.has_execed_since(old):
            self._counters.note_exec(old, process, self._seen.readings)
        self._found_since[process.pid] = process
        if process.inner_pid:
            self._nested[process.pid] = process.inner_pid
        if self._sampler.update(process):  # the process may have changed its user
            self._check_permission(process)

    def _lost(self, process: Process) -> None:
        pid = process.pid
        if pid in self._sampler.watched:
            self._counters.read(process, self._seen.readings)  # read its last report, so that no job goes uncounted
            self._sampler.unwatch(pid)
            self._signaller.release(pid)
            self._watched_exit = True
        self._counters.forget(pid)
        self._nested.pop(pid, None)
        self._found_since.pop(pid, None)
        self._seen.gone.append(pid)

    def _complain(self, pid: int, message: str) -> bool:
        """Log the message, but only for a watched process: a stale file can have any process's pid.

        Returns whether the message was logged.
        """
        if watched := pid in self._sampler.watched:
            self._tell(Problem("", message, "counter_file"))
        return watched


def _failure(result: Exception | None) -> Failure:
    if isinstance(result, TimeoutError):
        return Failure.TIMED_OUT
    return Failure.GONE if isinstance(result, GONE) else Failure.UNREADABLE
