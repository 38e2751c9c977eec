"""Recycles, sent to StatsD."""

from collections.abc import Callable

from watchdog_sidecar.config.model import Address
from watchdog_sidecar.policy.events import Event


class Statsd:
    def __init__(self, tell: Callable[[Event], None]) -> None: ...

    def configure(self, address: Address | None) -> None: ...

    def take(self, event: Event) -> None: ...
