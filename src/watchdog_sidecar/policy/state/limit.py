"""One level of one rule, as it applies to one process or pool; and the offence of breaking it."""

from dataclasses import dataclass
from hashlib import blake2b

from watchdog_sidecar.config.rules import MANUAL, MANUAL_NOW, Rule, Urgency
from watchdog_sidecar.policy.state.step import Sleeper, Step

# A runaway gets this many seconds to finish the allocation that made it a runaway.
_SETTLES_IN = 0.5
# It counts as still growing if it then gains this share of its limit.
_FURTHER = 0.25


def fraction(seed: str) -> float:
    """From 0 to 1, evenly spread, and always the same for one seed."""
    return int.from_bytes(blake2b(seed.encode(), digest_size=6).digest(), "big") / 2**48


def draw(rule: Rule, seed: str) -> float:
    """A value from the rule's range. It is a hash, so it survives reloads and restarts without being stored."""
    if rule.low == rule.high:
        return rule.low
    limit = rule.low + (rule.high - rule.low) * fraction(f"{seed} {rule.kind.key}")
    return round(limit) if isinstance(rule.low, int) else limit


class Limit:
    __slots__ = ("_drawn", "_looks", "_next_look", "broken", "mark", "over_since", "rule", "told", "value")

    def __init__(self, rule: Rule, seed: str, ceiling: int | None) -> None:
        self.rule = rule
        self.value: float | None = None
        self.broken = False
        self.told = False  # its violation has been reported
        self.over_since: float | None = None
        self._drawn = draw(rule, seed)
        self._looks: tuple[bool, ...] = ()
        self._next_look = 0.0
        self.rescale(ceiling)

    def rescale(self, ceiling: int | None) -> None:
        self.mark: float | None = self.rule.scaled(self._drawn, ceiling)  # None for a share of an unknown ceiling

    def exceeded_by(self, value: float | None) -> bool:
        if value is None or self.mark is None:
            return False
        return value >= self.mark if self.rule.kind.reached else value > self.mark

    def look(self, value: float | None, whom: Sleeper, step: Step) -> None:
        """Compare a new value with the limit. None means that the value is unknown."""
        rule, now, over = self.rule, step.now, self.exceeded_by(value)
        self.value = value
        if not over:
            self.broken = False
        if self._next_look and not step.passed(whom, self._next_look):
            return
        self.over_since = (now if self.over_since is None else self.over_since) if over else None
        if rule.times or rule.every:
            self._next_look = now + (rule.every or step.interval)
            step.wake(whom, self._next_look)
        if rule.times:
            self._looks = (*self._looks, over)[-rule.times[1] :]
            self.broken = over and sum(self._looks) >= rule.times[0]
        elif self.over_since is not None:
            self.broken = step.passed(whom, self.over_since + rule.held_for)

    def start_over(self) -> None:
        self.over_since, self._looks, self.told = None, (), False

    def suspend(self) -> None:
        """Treat the limit as not broken until the next look, because its value is in doubt. `over_since` is kept."""
        self.broken = False

    def offence(self, runaway: float | None = None, note: str = "") -> "Offence | None":
        if not self.broken or self.value is None or self.mark is None:
            return None
        ran_away = bool(runaway and self.rule.kind.is_memory and self.value >= runaway * self.mark)
        return Offence(self.rule, self.value, self.mark, ran_away, note)


@dataclass(frozen=True, slots=True)
class Offence:
    rule: Rule
    value: float
    limit: float
    runaway: bool = False
    note: str = ""
    pressed: bool = False  # its cgroup is running out of memory, so it cannot wait

    @property
    def reason(self) -> str:
        return self.rule.kind.reason

    @property
    def waits_for_jobs(self) -> bool:
        """Whether the `idle` step of a stop applies."""
        return not (self.runaway or self.rule.kind.urgency is Urgency.NOW)

    @property
    def is_hard(self) -> bool:
        return self.rule.kind.is_hard

    @property
    def severity(self) -> tuple[bool, Urgency, bool, float]:
        return self.is_hard, self.rule.kind.urgency, self.runaway or self.pressed, self.value / self.limit

    def __str__(self) -> str:
        kind = self.rule.kind
        show = kind.unit.show
        if kind.reason == MANUAL.reason:
            return kind.gauge
        if self.value == self.limit and kind.is_memory:
            comparison = show(self.value)
        elif show(self.value) == show(self.limit) and kind.is_memory:
            comparison = f"just over {show(self.limit)}"
        else:
            comparison = f"{show(self.value)} {'>=' if kind.reached else '>'} {show(self.limit)}"
        gravity = kind.key if self.is_hard else "runaway" if self.runaway else ""
        notes = ", ".join(filter(None, (gravity, self.note, "with descendants" if self.rule.descendants else "")))
        return f"{kind.gauge} {comparison}" + (f" ({notes})" if notes else "")


BY_HAND = Offence(Rule(MANUAL, 1, 1), 1, 1)
BY_HAND_NOW = Offence(Rule(MANUAL_NOW, 1, 1), 1, 1)


def worst(offences: list[Offence]) -> Offence | None:
    return max(offences, key=lambda offence: offence.severity) if offences else None


class RunawayWatch:
    """Tells a runaway that keeps growing from one that has made one large allocation."""

    __slots__ = ("_settled_at", "_since", "growing")

    def __init__(self) -> None:
        self.growing = False
        self._since: float | None = None
        self._settled_at: float | None = None  # the runaway's size once _SETTLES_IN had passed

    def follow(self, offence: Offence | None, whom: Sleeper, step: Step) -> None:
        if not offence or not offence.runaway:
            self.growing, self._since, self._settled_at = False, None, None
        elif self._settled_at is not None:
            self.growing = offence.value > self._settled_at + _FURTHER * offence.limit
        else:
            self._since = step.now if self._since is None else self._since
            if step.passed(whom, self._since + _SETTLES_IN):
                self._settled_at = offence.value
