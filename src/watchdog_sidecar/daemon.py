"""The loop that joins host, policy and reports. Nothing in it blocks."""

import os
import signal
import threading
from dataclasses import replace
from time import monotonic

from watchdog_sidecar import __version__
from watchdog_sidecar.config.document import ConfigError
from watchdog_sidecar.config.load import load
from watchdog_sidecar.config.model import Config, show_address
from watchdog_sidecar.host import surroundings
from watchdog_sidecar.host.config_file import ConfigFile
from watchdog_sidecar.host.notes import load_notes
from watchdog_sidecar.host.pod import pod_mends
from watchdog_sidecar.host.source import Source
from watchdog_sidecar.host.system import Host
from watchdog_sidecar.host.systemd import Notifier
from watchdog_sidecar.messages.actions import RunHook
from watchdog_sidecar.messages.events import Advice, Event
from watchdog_sidecar.policy.engine import Policy
from watchdog_sidecar.report.hooks import Hooks
from watchdog_sidecar.report.log import Log
from watchdog_sidecar.report.metrics import Metrics
from watchdog_sidecar.report.server import TEXT, Reply, Server
from watchdog_sidecar.report.statsd import Statsd
from watchdog_sidecar.report.status import Status
from watchdog_sidecar.units import counted

_STALLED_AFTER = 10.0  # beyond the interval
_SURROUNDINGS_EVERY = 60.0


class Daemon:
    def __init__(self, path: str, source: Source, dry_run: bool = False) -> None:
        self._file = ConfigFile(path)
        self.config = config = load(path)
        self.host = Host(config, source, self.tell)
        self.policy = Policy(config, os.getpid(), source.boot_id(), load_notes(config.counter_dir), dry_run)
        self.log = Log(config.log_format)
        self.metrics = Metrics(self.policy, lambda: self.log.dropped)
        self.hooks = Hooks(self.host.post, self._hook_done, self.tell)
        self.status = Status(self.policy)
        self.statsd = Statsd(self.tell)
        self._notifier = Notifier()
        self._sinks = self.log.take, self.metrics.take, self.status.take, self.statsd.take
        self._advised: set[str] = set()
        self._surveyed_at = float("-inf")
        self._stopping = self._hung_up = self._loading = False

    def run(self) -> None:
        self._listen()
        self.statsd.configure(self.config.statsd)
        signal.set_wakeup_fd(self.host.bell, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        where = f"; metrics at http://{show_address(self.config.listen)}/metrics" if self.config.listen else ""
        mode = ", as a dry run that signals nothing" if self.policy.dry_run else ""
        pools = counted(len(self.config.pools), "pool")
        self.tell(Event("", f"watchdog-sidecar {__version__} started with {pools}{mode}{where}"))
        self._notifier.ready()
        try:
            while not self._stopping:
                self.step()
            self._notifier.stopping()
            self.tell(Event("", "stopped; the workers run on"))
        finally:
            self.hooks.close()
            self.log.close()

    def step(self) -> None:
        host, policy = self.host, self.policy
        now = monotonic()
        host.wait(min(policy.wake_at if host.complete else now + 1, self._notifier.feed_at), now < policy.eager_until)
        now = monotonic()
        seen = host.observe(policy.due(now) if now >= policy.wake_at else ())
        if host.complete and (not seen.is_empty or seen.now >= policy.wake_at):
            turn = policy.step(seen)
            for event in turn.events:
                self.tell(event)
            for action in turn.actions:
                self.hooks.run(action) if isinstance(action, RunHook) else host.perform(action)
        if host.complete:
            self.metrics.polled_at = now
        if host.ticked:
            self.status.sample(now)
        self._notifier.alive(now)
        if self._hung_up or (host.ticked and self._file.changed(now)):
            self._begin_reload()
        if now - self._surveyed_at > _SURROUNDINGS_EVERY:
            self._surveyed_at = now
            for message in (*surroundings.shortcomings(self.config), *pod_mends(self.config)):
                self._advise_once(message)

    def tell(self, event: Event) -> None:
        for sink in self._sinks:
            sink(event)

    def _advise_once(self, message: str) -> None:
        if message not in self._advised:
            self._advised.add(message)
            self.tell(Advice("", message))

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._hung_up = True
        else:
            self._stopping = True

    def _hook_done(self, order: RunHook, succeeded: bool) -> None:
        if order.answer_to:
            self.host.answer(order.answer_to, "hook", succeeded)

    def _listen(self) -> None:
        if not (address := self.config.listen):
            return
        routes = {
            "/metrics": lambda: (200, "text/plain; version=0.0.4; charset=utf-8", self.metrics.render()),
            "/-/healthy": self._health,
            **self.status.routes,
        }
        stalled = "dropped an HTTP client that stalled. Scrapes and enforcement go on"
        try:
            Server(address, routes, lambda: self.host.post(lambda: self._advise_once(stalled)))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise surroundings.Unfit(
                f"cannot listen on {show_address(address)}: {cause}. Set `listen` to a free address, or to off"
            ) from None

    def _health(self) -> Reply:
        if not self.metrics.polled_at:
            return 503, TEXT, b"starting\n"
        if monotonic() - self.metrics.polled_at > self.config.interval + _STALLED_AFTER:
            return 503, TEXT, b"the loop has stalled\n"
        return 200, TEXT, b"ok\n"

    def _begin_reload(self) -> None:
        def read() -> None:
            result: Config | ConfigError
            try:
                result = load(self._file.path)
            except ConfigError as error:
                result = error
            self.host.post(lambda: self._finish_reload(result))

        if not self._loading:
            self._hung_up, self._loading = False, True
            self._file.mark_loaded()
            self._notifier.reloading()
            threading.Thread(target=read, name="reload", daemon=True).start()

    def _finish_reload(self, config: Config | ConfigError) -> None:
        self._loading = False
        self._notifier.ready()
        self.metrics.reload_ok.set(isinstance(config, Config))
        if isinstance(config, ConfigError):
            for mistake in str(config).splitlines():
                self.tell(Advice("", f"keeping the old config: {mistake}"))
            return
        for key in ("listen", "counter_dir"):
            if getattr(config, key) != getattr(self.config, key):
                self.tell(Advice("", f"the new `{key}` takes effect at the next start"))
        self.config = replace(config, listen=self.config.listen, counter_dir=self.config.counter_dir)
        self.log.style = config.log_format
        self.metrics.declare(self.config)
        self.statsd.configure(config.statsd)
        self.host.configure(self.config)
        self.policy.reconfigure(self.config)
        self.tell(Event("", f"reloaded the config: {counted(len(config.pools), 'pool')}"))
