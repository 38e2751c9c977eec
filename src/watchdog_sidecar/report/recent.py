"""The last recycles, for the status. They survive a restart (the `recycles` of the state file)."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

from watchdog_sidecar.messages.events import Event, Exited, Recycled
from watchdog_sidecar.report.status_words import Row

MAX_RECYCLES = 50


class RecentRecycles:
    """Only the loop calls `take`. It replaces what it changes, so clients' threads can read at any time."""

    def __init__(self, saved: list[Row], save: Callable[[list[Row]], None]) -> None:
        self.rows = saved  # the newest first
        self.counts: dict[str, Counter[str]] = {}  # by pool and reason, since the start
        self._save = save

    def take(self, event: Event) -> None:
        if isinstance(event, Recycled):
            row = {key: getattr(event, key) for key in ("pool", "pid", "role", "reason", "rss", "jobs", "offence")} | {
                "at": time.time(),
                "age": round(event.age, 1),
                "suspects": list(map(asdict, event.suspects)),
                "stop_seconds": None,
                "interrupted": None,
            }
            self._keep([row, *self.rows[: MAX_RECYCLES - 1]])
            self.counts[event.pool] = self.counts.get(event.pool, Counter()) + Counter([event.reason])
        elif isinstance(event, Exited):
            stopped = next((row for row in self.rows if row["pid"] == event.pid), None)
            end = {"stop_seconds": round(event.seconds, 3), "interrupted": event.interrupted}
            self._keep([row | end if row is stopped else row for row in self.rows])

    def _keep(self, rows: list[Row]) -> None:
        self.rows = rows
        self._save(rows)
