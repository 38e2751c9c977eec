"""Leak suspects as a metric. Only each pool's worst few are exported, so that no app can create many series."""

from collections import deque
from collections.abc import Iterator

from watchdog_sidecar.messages.events import Recycled
from watchdog_sidecar.messages.suspects import Suspect, worst_first
from watchdog_sidecar.snapshot import Snapshot
from watchdog_sidecar.text import printable

_WINDOW = 3600
_MAX_RECYCLES = 500


class SuspectTotals:
    """Recent recycles count too, or the fastest leaks, whose workers are always young, would rank lowest."""

    def __init__(self) -> None:
        self._recycled: deque[tuple[float, str, tuple[Suspect, ...]]] = deque(maxlen=_MAX_RECYCLES)

    def take(self, event: Recycled, now: float) -> None:
        if event.suspects:
            self._recycled.append((now, event.pool, event.suspects))

    def series(self, snapshot: Snapshot, now: float) -> Iterator[tuple[list[str], int]]:
        """Labels and bytes. Runs on a scraper's thread."""
        found = {pool.config.name: list(pool.suspects) for pool in snapshot.pools}
        for at, pool, suspects in self._recycled.copy():
            if pool in found and now - at < _WINDOW:
                found[pool] += suspects
        for pool, named in found.items():
            # Names that read alike once they are printable must make one series.
            for worst in worst_first(Suspect(printable(one.name), one.kept, one.jobs) for one in named):
                yield [pool, worst.name], worst.kept
