"""What a pool has learnt about recycling for each of its rules. `rules.futility` and `rules.idleness` write it."""

from dataclasses import dataclass
from math import inf

from watchdog_sidecar.config.rules import KINDS, Rule
from watchdog_sidecar.policy.state.levels import Plateau
from watchdog_sidecar.policy.state.step import Step

FIRST_PAUSE = 60.0
LONGEST_PAUSE = 3600.0


@dataclass(slots=True)
class Trial:
    """A worker that is over the limit is watched, to see whether it levels off."""

    pid: int
    began: float
    took: float  # how many seconds the worker took to reach the limit
    grows_until: float  # growth after this time counts as a leak
    allowance: float  # growth past this size counts as a leak too
    limit: float
    peak: float
    plateau: Plateau
    is_loading: bool  # it is still in the boot or the job that took it over the limit


@dataclass(slots=True)
class Record:
    limit: float  # the configured limit. The record is dropped if that changes, since it may no longer hold
    broken_at: float  # workers that have started since then are replacements
    strikes: int = 0  # replacements in a row that did no better than the worker they replaced
    pause: float = FIRST_PAUSE / 2
    until: float = -inf  # `max_time_without_job` is not applied until then
    warm: float = 0.0  # the size at which the last watched worker levelled off
    failed_trials: int = 0
    next_trial_at: float = -inf
    known_peak: float = inf  # the largest passing peak that had been seen when the last trial failed
    trial: Trial | None = None

    def lengthen_pause(self) -> float:
        self.pause = min(self.pause * 2, LONGEST_PAUSE)
        return self.pause


class BackOff:
    def __init__(self, saved: dict[str, Record]) -> None:
        self.records = saved  # by the rule's key

    def of(self, rule: Rule, step: Step) -> Record:
        """The record of a broken rule. It is created when the rule is first broken."""
        return self.records.setdefault(rule.kind.key, Record(rule.high, step.now))

    def clear(self, key: str, step: Step) -> None:
        if self.records.pop(key, None):
            step.save()

    def forget_strikes_for_size(self) -> None:
        for key, record in self.records.items():
            if key in KINDS and KINDS[key].is_about_size:
                record.strikes = 0

    def keep_only(self, rules: tuple[Rule, ...]) -> None:
        """Drop the records of limits that are no longer configured. A saved record without a limit has 0, and stays."""
        limits = {(rule.kind.key, limit) for rule in rules for limit in (rule.high, 0)}
        self.records = {key: record for key, record in self.records.items() if (key, record.limit) in limits}
