"""Notices when one of a pool's rules has not been judged for long, whatever the cause."""

from dataclasses import dataclass, field

from watchdog_sidecar.messages.events import Blind, Event
from watchdog_sidecar.policy.state.step import Step

POOL = 0  # in place of a pid, for what concerns the whole pool


@dataclass
class _Gap:
    since: float
    unknown: dict[int, tuple[float, str]] = field(default_factory=dict)  # pid -> since when and why, the oldest first
    emptied_at: float = 0.0


class Blindness:
    def __init__(self, pool: str) -> None:
        self.active: dict[str, str] = {}  # reason -> message
        self.gaps: dict[str, _Gap] = {}
        self._pool = pool

    def note_unknown(self, reason: str, pid: int, why: str, now: float) -> None:
        gap = self.gaps.setdefault(reason, _Gap(now))
        gap.unknown[pid] = gap.unknown.get(pid, (now, why))[0], why

    def note_known(self, reason: str, pid: int) -> None:
        if gap := self.gaps.get(reason):
            gap.unknown.pop(pid, None)
            self._restart(reason)

    def note_departure(self, pid: int, workers_left: int, now: float) -> None:
        """Forget a worker that has left.

        If no other worker is being judged either, the gap keeps its start time. Otherwise a pool of short-lived workers
        would never be reported as blind.
        """
        for reason, gap in list(self.gaps.items()):
            if gap.unknown.pop(pid, None):
                gap.emptied_at = now
                if len(gap.unknown) < workers_left:
                    self._restart(reason)

    def keep_only(self, reasons: set[str]) -> None:
        self.gaps = {reason: gap for reason, gap in self.gaps.items() if reason in reasons}

    def tell(self, patience: float, step: Step) -> None:
        found = {}
        for reason, gap in list(self.gaps.items()):
            if not gap.unknown:
                if step.passed(self._pool, gap.emptied_at + patience):
                    del self.gaps[reason]
                elif reason in self.active:
                    found[reason] = self.active[reason]
            elif step.passed(self._pool, gap.since + patience):
                found[reason] = next(iter(gap.unknown.values()))[1]
        step.events += (Blind(self._pool, f"blind: {found[one]}", one) for one in found.keys() - self.active.keys())
        step.events += (Event(self._pool, f"no longer blind ({one})") for one in self.active.keys() - found.keys())
        self.active = found

    def _restart(self, reason: str) -> None:
        if unknown := self.gaps[reason].unknown:
            self.gaps[reason].since = next(iter(unknown.values()))[0]
        else:
            del self.gaps[reason]
