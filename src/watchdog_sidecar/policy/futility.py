"""Notices when replacements are no better than the workers that they replace, and backs off."""

from dataclasses import dataclass
from math import inf

STRIKES = 3
FIRST_PAUSE = 60.0
LONGEST_PAUSE = 3600.0
# A worker this many times its size at readiness has grown on, so recycling it does free memory.
GROWN = 1.2


@dataclass
class _Record:
    strikes: int = 0
    pause: float = FIRST_PAUSE / 2
    until: float = -inf


class Futility:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def strike(self, key: str, now: float) -> None:
        record = self._records.setdefault(key, _Record())
        record.strikes += 1
        if record.strikes >= STRIKES and now >= record.until:
            record.pause = min(record.pause * 2, LONGEST_PAUSE)
            record.until = now + record.pause

    def clear(self, key: str) -> None:
        self._records.pop(key, None)

    def until(self, key: str) -> float:
        """When the back-off of this rule ends. One more recycle then tests whether it is still futile."""
        return self._records[key].until if key in self._records else -inf
