"""The loop, with all that a long-running process adds to it: reports, reloads and signals. Nothing in it blocks."""

import os
import signal
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from watchdog_sidecar import __version__
from watchdog_sidecar.config.document import ConfigError
from watchdog_sidecar.config.load import load
from watchdog_sidecar.config.model import Address, Config, show_address
from watchdog_sidecar.host import surroundings
from watchdog_sidecar.host.control import ControlServer
from watchdog_sidecar.host.pod import pod_advice
from watchdog_sidecar.host.source import Source
from watchdog_sidecar.host.state_file import StateFile
from watchdog_sidecar.host.system import System
from watchdog_sidecar.host.systemd import Notifier
from watchdog_sidecar.loop import Loop
from watchdog_sidecar.messages.commands import Refused, parse_command
from watchdog_sidecar.messages.events import Advice, Event
from watchdog_sidecar.policy.snapshots import Detail
from watchdog_sidecar.reloading import Reloader
from watchdog_sidecar.report.log import Log
from watchdog_sidecar.report.metrics import Metrics
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.server import TEXT, Reply, Server
from watchdog_sidecar.report.statsd import Statsd
from watchdog_sidecar.report.status import STALLED_AFTER, Status
from watchdog_sidecar.snapshot import Snapshot
from watchdog_sidecar.units import counted

READ_AT_START = ("listen", "counter_dir", "state_dir")
_SURROUNDINGS_EVERY = 60.0
_ANSWERED_WITHIN = 2.0
_READY_WITHIN = 300.0
T = TypeVar("T")


class Daemon:
    def __init__(self, path: str, source: Source, dry_run: bool = False) -> None:
        self._system, self._notifier = System(source), Notifier()
        self._reloader = Reloader(path, self._system.post, self._notifier.reloading, self._take_config)
        self.config = config = self._first_config(path)
        self._path = os.path.abspath(path)
        self._advised: set[str] = set()
        self._state = StateFile(config, path, self._advise_from_thread)
        saved = {} if dry_run else self._state.load()
        save = None if dry_run else partial(self._state.keep, "policy")
        self.loop = Loop(config, self._system, self.tell, saved.get("policy", {}), save)
        self.log = Log(config.log_format)
        self.metrics = Metrics(config, lambda: self.log.dropped)
        self.statsd = Statsd(self.tell)
        recent = RecentRecycles(saved.get("recycles", []), partial(self._state.keep, "recycles"))
        self.status = Status(partial(self._snapshot, "workers"), recent)
        self._sinks = self.log.take, self.metrics.take, recent.take, self.statsd.take
        self._snapshots: dict[Detail, Snapshot] = {}
        self._surveyed_at = -inf
        self._control: ControlServer | None = None
        self._started, self._was_ready = monotonic(), False
        self._stopping = False
        self._calls: list[Callable[[], None]] = []  # of clients, to be made after this round

    def _first_config(self, path: str) -> Config:
        return load(path)

    def run(self) -> None:
        self._listen(self.config.listen)
        self._control = None if self.loop.policy.dry_run else self._open_control()
        self.statsd.configure(self.config.statsd)
        signal.set_wakeup_fd(self._system.bell, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        page = f"http://{show_address(self.config.listen)}/" if self.config.listen else ""
        where = f"; status at {page}, metrics at {page}metrics" if page else ""
        mode = ", as a dry run that signals nothing" if self.loop.policy.dry_run else ""
        pools = counted(len(self.config.pools), "pool")
        self.tell(Event("", f"watchdog-sidecar {__version__} started with {pools}{mode}{where}"))
        self._notifier.ready()
        try:
            while not self._stopping:
                self.step()
            self._notifier.stopping()
            self.tell(Event("", "stopped; the workers run on"))
        finally:
            self.loop.host.hooks.close()
            self._state.close()
            if self._control:
                self._control.close()
            self.log.close()

    def step(self) -> None:
        self.loop.go_round(until=self._notifier.feed_at)
        while self._calls:
            self._calls.pop(0)()
        now = monotonic()
        if self.loop.host.complete:
            self.metrics.polled_at = now
        self._notifier.alive(now)
        if self.loop.host.ticked:
            self.status.tend(now, self.config, self.loop.snapshot)
            if self._control and self._control.is_lost and (control := self._open_control()):
                self._control.retire()
                self._control = control
        self._reloader.tend(now, check_file=self.loop.host.ticked)
        if now - self._surveyed_at > _SURROUNDINGS_EVERY:
            self._surveyed_at = now
            for message in (*surroundings.shortcomings(self.config), *pod_advice(self.config)):
                self._advise_once(message)

    def tell(self, event: Event) -> None:
        for sink in self._sinks:
            sink(event)

    def _advise_once(self, message: str) -> None:
        if message not in self._advised:
            self._advised.add(message)
            self.tell(Advice("", message))

    def _advise_from_thread(self, message: str) -> None:
        self._system.post(lambda: self._advise_once(message))

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._reloader.wanted = True
        else:
            self._stopping = True

    def _in_loop(self, call: Callable[[], T]) -> T | None:
        """For a client's thread: what `call` gives once all figures are current, or None if the loop has stalled."""
        result: SimpleQueue[T] = SimpleQueue()

        def enlist() -> None:
            self.loop.host.catch_up()
            self._calls.append(lambda: result.put(call()))

        self._system.post(enlist)
        try:
            return result.get(timeout=_ANSWERED_WITHIN)
        except Empty:
            return None

    def _snapshot(self, detail: Detail) -> Snapshot:
        """Clients that ask at the same time share one. If the loop has stalled, the last one must do."""
        asked_at = monotonic()

        def take() -> None:
            if detail not in self._snapshots or self._snapshots[detail].now < asked_at:
                self._snapshots[detail] = self.loop.snapshot(detail)

        self._in_loop(take)
        return self._snapshots.get(detail) or Snapshot(asked_at, self.loop.policy.dry_run, ())

    def _open_control(self) -> ControlServer | None:
        try:
            return ControlServer(self.config.counter_dir, self._path, self._respond)
        except (OSError, Refused) as error:
            self._advise_once(
                f"`why`, `recycle`, `pause` and `resume` will not work: {getattr(error, 'strerror', error)}"
            )
            return None

    def _respond(self, name: str, fields: dict[str, Any]) -> dict[str, Any]:
        if name == "About":
            return {"config": self._path, "state": self._state.sections}
        command = parse_command(name, fields)

        def obey() -> dict[str, Any]:
            try:
                if not self.loop.policy.pools:
                    starting = "is still starting. Try again"
                    raise Refused(f"the watchdog {starting if self.config.pools else 'has no valid config yet'}")
                return asdict(self.loop.obey(command))
            except Refused as refusal:
                return {"refused": str(refusal)}

        return self._in_loop(obey) or {"refused": "the watchdog is slow to answer. See its log for what came of this"}

    def _listen(self, address: Address | None) -> None:
        if not address:
            return
        routes = {
            "/metrics": self._scrape,
            "/-/healthy": self._health,
            "/-/ready": self._readiness,
            **self.status.routes,
        }
        stalled = "dropped an HTTP client that stalled. Scrapes and enforcement go on"
        try:
            Server(address, routes, lambda: self._advise_from_thread(stalled))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise surroundings.Unfit(
                f"cannot listen on {show_address(address)}: {cause}. Set `listen` to a free address, or to off"
            ) from None

    def _scrape(self) -> Reply:
        return 200, "text/plain; version=0.0.4; charset=utf-8", self.metrics.render(self._snapshot("none"))

    def _health(self) -> Reply:
        if not self.metrics.polled_at:
            return 503, TEXT, b"starting\n"
        if monotonic() - self.metrics.polled_at > self.config.interval + STALLED_AFTER:
            return 503, TEXT, b"the loop has stalled\n"
        return 200, TEXT, b"ok\n"

    def _readiness(self) -> Reply:
        """For a pod that has replaced an evicted one. A pool that never gets ready must not stall a rollout."""
        if not self._was_ready:
            ready = {pool.config.name for pool in self._snapshot("none").pools if 0 < pool.workers == pool.serving}
            awaited = [pool.name for pool in self.config.pools if pool.evict and pool.name not in ready]
            if awaited and monotonic() < self._started + _READY_WITHIN:
                return 503, TEXT, f"waiting for the workers of {', '.join(awaited)}\n".encode()
            self._was_ready = True
        return 200, TEXT, b"ok\n"

    def _take_config(self, config: Config | ConfigError) -> None:
        self._notifier.ready()
        self.metrics.reload_ok.set(isinstance(config, Config))
        self.status.config_error = str(config) if isinstance(config, ConfigError) else ""
        if isinstance(config, ConfigError):
            outcome = "keeping the old config" if self.config.pools else "watching nothing until the config is fixed"
            for mistake in str(config).splitlines():
                self.tell(Advice("", f"{outcome}: {mistake}"))
            return
        fixed = {key: getattr(self.config, key) for key in READ_AT_START}
        for key, value in fixed.items():
            if getattr(config, key) != value:
                self.tell(Advice("", f"the new `{key}` takes effect at the next start"))
        self.config = replace(config, **fixed)
        self.log.style = config.log_format
        self.metrics.declare(self.config)
        self.statsd.configure(config.statsd)
        self.loop.reconfigure(self.config)
        self.tell(Event("", f"reloaded the config: {counted(len(config.pools), 'pool')}"))
