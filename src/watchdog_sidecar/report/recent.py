"""The last recycles and exits, for the status. All but routine exits survive a restart."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import asdict

from watchdog_sidecar import records
from watchdog_sidecar.messages.events import Event, Exited, ExitedUnasked, Explained, Recycled, Signalled
from watchdog_sidecar.messages.state import SavedExit, SavedRecycle
from watchdog_sidecar.report.status_words import Row

# How many rows are kept for each cause of exit; None means a recycle. A flood of one kind pushes out no other.
MOST = {None: 50, "oom": 20, "crash": 20, "exit": 10}


class RecentRecycles:
    """Only the loop calls `take`. It replaces what it changes, so clients' threads can read at any time."""

    def __init__(self, saved: object, save: Callable[[list[Row]], None]) -> None:
        rows = records.read(list[SavedRecycle | SavedExit], saved if isinstance(saved, list) else [])
        self._rows: list[Row] = list(map(asdict, rows))  # the newest first
        self.counts: dict[str, Counter[str]] = {}  # recycles by pool and reason: the saved ones, and all since
        for row in self.recycles:
            self.counts.setdefault(row["pool"], Counter())[row["reason"]] += 1
        self._dropped: deque[Row] = deque(maxlen=1000)  # rows dropped for lack of room, though they may be recent
        self._save = save

    @property
    def recycles(self) -> list[Row]:
        return [row for row in self._rows if "cause" not in row]

    @property
    def exits(self) -> list[Row]:
        """The exits that the watchdog did not cause."""
        return [row for row in self._rows if "cause" in row]

    @property
    def unlisted(self) -> list[Row]:
        """Recycles and exits that lost work, but no longer fit in the lists. They are only counted."""
        return list(self._dropped)

    def take(self, event: Event) -> None:
        match event:
            case Recycled():
                suspects = list(map(asdict, event.suspects))
                details: Row = {
                    "reason": event.reason,
                    "offence": event.offence,
                    "jobs": event.jobs,
                    "suspects": suspects,
                }
                details["verdict"] = event.verdict and asdict(event.verdict)
                self._add(event, details | {"killed": False, "stop_seconds": None, "interrupted": None, "job": None})
                self.counts[event.pool] = self.counts.get(event.pool, Counter()) + Counter([event.reason])
            case Explained():
                self._amend(event.pid, verdict=asdict(event.verdict))
            case Signalled(signal="KILL"):
                self._amend(event.pid, killed=True)
            case Exited():
                lost = {"interrupted": event.interrupted, "job": event.job or None}
                self._amend(event.pid, stop_seconds=round(event.seconds, 3), **lost)
            case ExitedUnasked():
                self._add(event, {"cause": event.cause, "job": event.job or None})

    def _add(self, event: Recycled | ExitedUnasked, details: Row) -> None:
        who = {"pool": event.pool, "pid": event.pid, "role": event.role, "rss": event.rss, "age": round(event.age, 1)}
        cause = details.get("cause")
        rows = [who | details | {"at": time.time()}, *self._rows]
        alike = [index for index, row in enumerate(rows) if row.get("cause") == cause]
        if len(alike) > MOST[cause]:
            oldest = rows.pop(alike[-1])
            if cause in ("oom", "crash") or oldest.get("killed") or oldest.get("interrupted"):
                self._dropped.append(oldest)
        self._rows = rows
        if cause != "exit":  # there can be many a second
            self._save_rows()

    def _amend(self, pid: int, **changes: object) -> None:
        """Update the pid's latest recycle.

        Its stop must still be under way, except for a verdict, which can come later.
        """
        rows = (
            row for row in self.recycles if row["pid"] == pid and ("verdict" in changes or row["stop_seconds"] is None)
        )
        if stopping := next(rows, None):
            self._rows = [row | changes if row is stopping else row for row in self._rows]
            self._save_rows()

    def _save_rows(self) -> None:
        self._save([row for row in self._rows if row.get("cause") != "exit"])
