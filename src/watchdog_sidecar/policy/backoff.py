"""Notices when replacements are no better than the workers that they replace, and pauses that rule."""

from dataclasses import dataclass
from math import inf

from watchdog_sidecar.policy.step import Step

STRIKES = 3
FIRST_PAUSE = 60.0
LONGEST_PAUSE = 3600.0


@dataclass
class Record:
    strikes: int = 0
    pause: float = FIRST_PAUSE / 2
    until: float = -inf  # one more recycle then tests whether it is still futile
    outgrown: bool = False  # in this pause, a booting worker has outgrown its allowance
    times_outgrown: int = 0  # in the pauses before


class BackOff:
    def __init__(self, saved: dict[str, Record]) -> None:
        self.records = saved  # by the rule's key

    def strike(self, key: str, step: Step) -> None:
        record = self.records.setdefault(key, Record())
        record.strikes += 1
        if record.strikes >= STRIKES and step.now >= record.until:
            record.pause = min(record.pause * 2, LONGEST_PAUSE)
            record.until = step.now + record.pause
            if record.outgrown:
                record.times_outgrown += 1
            record.outgrown = False
        step.save()

    def note_outgrown(self, key: str, step: Step) -> None:
        if not self.records[key].outgrown:
            self.records[key].outgrown = True
            step.save()

    def clear(self, key: str, step: Step) -> None:
        if self.records.pop(key, None):
            step.save()

    def pause_of(self, key: str, pid: int, step: Step) -> Record | None:
        """The rule's record while it is paused. `pid` is judged again when that ends."""
        record = self.records.get(key)
        return record if record and not step.passed(pid, record.until) else None
