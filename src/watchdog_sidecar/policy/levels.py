"""One level of one rule, as it applies to one process or pool: its drawn limit, and its recent verdicts."""

from dataclasses import dataclass
from hashlib import blake2b

from watchdog_sidecar.config.rules import Rule, Urgency


def draw(rule: Rule, seed: str) -> float:
    """A value from the rule's range. It is a hash, so it survives reloads and restarts without being stored."""
    if rule.low == rule.high:
        return rule.low
    digest = blake2b(f"{seed} {rule.kind.key}".encode(), digest_size=6).digest()
    limit = rule.low + (rule.high - rule.low) * int.from_bytes(digest, "big") / 2**48
    return round(limit) if isinstance(rule.low, int) else limit


class Level:
    __slots__ = ("broken", "drawn", "limit", "looks", "next_look", "over_since", "rule", "told", "value")

    def __init__(self, rule: Rule, seed: str, memory_limit: int | None) -> None:
        self.rule = rule
        self.drawn = draw(rule, seed)
        self.value: float | None = None
        self.broken = False
        self.told = False
        self.over_since: float | None = None
        self.looks: tuple[bool, ...] = ()
        self.next_look = 0.0
        self.rescale(memory_limit)

    def rescale(self, memory_limit: int | None) -> None:
        self.limit: float | None = self.drawn
        if self.rule.percent:
            self.limit = self.drawn * memory_limit / 100 if memory_limit else None

    def exceeded_by(self, value: float | None) -> bool:
        if value is None or self.limit is None:
            return False
        return value >= self.limit if self.rule.kind.reached else value > self.limit

    def look(self, value: float | None, now: float, interval: float) -> float | None:
        """Take in a value, None being unknown. Returns when it must be looked at again, changed or not."""
        rule, over = self.rule, self.exceeded_by(value)
        self.value = value
        if not over:
            self.broken = False
        if now < self.next_look:
            return self.next_look
        self.over_since = (now if self.over_since is None else self.over_since) if over else None
        if rule.times or rule.every:
            self.next_look = now + (rule.every or interval)
        if rule.times:
            self.looks = (*self.looks, over)[-rule.times[1] :]
            self.broken = over and sum(self.looks) >= rule.times[0]
        elif self.over_since is not None:
            self.broken = now >= self.over_since + rule.held_for
            if not self.broken and not rule.every:
                return self.over_since + rule.held_for
        return self.next_look or None

    def forget(self) -> None:
        self.value, self.broken = None, False


@dataclass(frozen=True, slots=True)
class Offence:
    rule: Rule
    value: float
    limit: float
    runaway: bool = False
    job: str = ""

    @classmethod
    def of(cls, level: Level, runaway: float | None = None, job: str = "") -> "Offence | None":
        if not level.broken or level.value is None or level.limit is None:
            return None
        ran_away = bool(runaway and level.rule.kind.is_memory and level.value >= runaway * level.limit)
        return cls(level.rule, level.value, level.limit, ran_away, job)

    @property
    def reason(self) -> str:
        return self.rule.kind.reason

    @property
    def at_once(self) -> bool:
        return self.rule.kind.urgency is Urgency.AT_ONCE

    @property
    def is_hard(self) -> bool:
        return self.at_once and self.rule.kind.scope != "job"

    @property
    def severity(self) -> tuple[bool, Urgency, bool, float]:
        return self.is_hard, self.rule.kind.urgency, self.runaway, self.value / self.limit

    def __str__(self) -> str:
        kind = self.rule.kind
        show = kind.unit.show
        if show(self.value) == show(self.limit) and kind.is_memory:
            comparison = f"just over {show(self.limit)}"
        else:
            comparison = f"{show(self.value)} {'>=' if kind.reached else '>'} {show(self.limit)}"
        notes = [kind.key] * self.is_hard + ["runaway"] * (self.runaway and not self.at_once)
        notes += [self.job] * bool(self.job) + ["with descendants"] * self.rule.descendants
        return f"{kind.gauge} {comparison}" + (f" ({', '.join(notes)})" if notes else "")
