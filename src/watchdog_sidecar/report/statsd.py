"""Recycles, sent to StatsD with tags (docs/metrics.md). A thread sends, since a name can take long to resolve."""

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from watchdog_sidecar.config.model import Address, show_address
from watchdog_sidecar.messages.events import Advice, Event, Exited, Recycled, Worked

MAX_WAITING = 1000


def _measurements(event: Event) -> Iterator[tuple[str, str, float | None]]:
    """The client's method, the metric's name and the value."""
    match event:
        case Recycled():
            yield "increment", "recycles", 1
            if event.role == "worker":
                yield "histogram", "recycled.rss_bytes", event.rss
                yield "histogram", "recycled.jobs", event.jobs
                yield "histogram", "recycled.age_seconds", round(event.age, 3)
        case Exited():
            yield "timing", "stop_duration", round(event.seconds * 1000)
            yield "increment", "jobs_interrupted", event.interrupted or None
        case Worked():
            yield "increment", "gc.runs", event.gc_runs
            yield "timing", "gc.time", round(event.gc_seconds * 1000)


class Statsd:
    def __init__(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell
        self._address: Address | None = None
        self._waiting: SimpleQueue[Event | None] | None = None

    def configure(self, address: Address | None) -> None:
        if address == self._address:
            return
        if self._waiting:
            self._waiting.put(None)
        self._address, self._waiting = address, SimpleQueue() if address else None
        if address:
            threading.Thread(target=self._send, args=(address, self._waiting), name="statsd", daemon=True).start()

    def take(self, event: Event) -> None:
        if not (waiting := self._waiting) or waiting.qsize() >= MAX_WAITING:
            return
        if isinstance(event, Recycled | Exited) or (isinstance(event, Worked) and event.gc_runs):
            waiting.put(event)

    def _send(self, address: Address, waiting: "SimpleQueue[Event | None]") -> None:
        try:
            from datadog.dogstatsd.base import DogStatsd
        except ImportError:
            self._tell(
                Advice("", "nothing is sent to `statsd`. Run pip install 'watchdog-sidecar[statsd]' and restart")
            )
            return
        # Telemetry and the container's id are extensions that only Datadog's own server reads.
        client = DogStatsd(*address, namespace="watchdog", disable_telemetry=True, origin_detection_enabled=False)
        failing = False
        while event := waiting.get():
            try:
                client.get_socket()
            except OSError as error:
                if not failing:
                    self._tell(Advice("", f"cannot reach `statsd` at {show_address(address)}: {error.strerror}"))
                failing = True
                continue
            failing = False
            tags = [f"{key}:{getattr(event, key)}" for key in ("pool", "reason", "role") if hasattr(event, key)]
            for method, name, value in _measurements(event):
                if value is not None:
                    getattr(client, method)(name, value, tags=tags)
            client.close_socket()  # so that the name is resolved anew: the server may move
