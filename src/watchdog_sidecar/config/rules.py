"""The table of rules, and their short and long forms."""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal

from watchdog_sidecar.config.document import Value
from watchdog_sidecar.units import (
    COUNT,
    DURATION,
    FACTOR,
    PERCENT,
    SIZE,
    Unit,
    parse_duration,
    parse_percent,
    show_duration,
)


class Urgency(IntEnum):
    """How soon an offender must be stopped. Each kind of rule sets a minimum, which policy/urgency.py may raise."""

    ROUTINE = 0  # age, job count, by hand
    OVER = 1  # other graceful rules
    RUNAWAY = 2
    PRESSED = 3  # a runaway that keeps growing; the ceiling is near; a job's limit in a worker that serves others
    NOW = 4  # hard limits, other limits on a job, the backstop, `recycle --now`


@dataclass(frozen=True, eq=False)
class Kind:
    key: str
    reason: str
    unit: Unit
    gauge: str  # what is compared with the limit: a name in policy/rules/gauges.py for a worker's rule
    urgency: Urgency = Urgency.OVER
    scope: Literal["worker", "pool", "job"] = "worker"
    reached: bool = False  # broken at the limit, not only above it
    needs_report: bool = False

    @cached_property
    def is_memory(self) -> bool:
        return self.unit is SIZE

    @cached_property
    def is_about_size(self) -> bool:
        """Whether a worker breaks this rule by growing, alone or together with others."""
        return self.scope != "job" and (self.is_memory or self.gauge == "growth")

    @cached_property
    def can_leak(self) -> bool:
        return self.is_memory or self.gauge in ("fds", "threads", "growth")

    @cached_property
    def is_hard(self) -> bool:
        return self.key.startswith("hard_")


KINDS = {
    kind.key: kind
    for kind in (
        Kind("max_rss", "rss", SIZE, "rss"),
        Kind("max_pss", "pss", SIZE, "pss"),
        Kind("max_uss", "uss", SIZE, "uss"),
        Kind("max_age", "age", DURATION, "age", Urgency.ROUTINE, reached=True),
        Kind("max_jobs", "jobs", COUNT, "jobs", Urgency.ROUTINE, reached=True, needs_report=True),
        Kind("max_cpu", "cpu", PERCENT, "cpu"),
        Kind("max_fds", "fds", COUNT, "fds"),
        Kind("max_threads", "threads", COUNT, "threads"),
        Kind("max_growth", "growth", FACTOR, "growth", reached=True),
        Kind("max_time_without_job", "no_jobs", DURATION, "no_jobs", reached=True, needs_report=True),
        Kind("hard_rss", "hard_rss", SIZE, "rss", Urgency.NOW),
        Kind("max_pool_memory", "pool_memory", SIZE, "pool memory", scope="pool"),
        Kind("hard_pool_memory", "hard_pool_memory", SIZE, "pool memory", Urgency.NOW, "pool"),
        Kind("max_job_time", "job_time", DURATION, "job time", Urgency.NOW, "job", reached=True),
        Kind("max_job_rss", "job_rss", SIZE, "job rss", Urgency.NOW, "job"),
    )
}
# These are not config keys. They are the causes that `watchdog recycle` gives.
MANUAL = Kind("recycle", "manual", COUNT, "asked by hand", Urgency.ROUTINE)
MANUAL_NOW = Kind("recycle --now", "manual", COUNT, "asked by hand, with --now", Urgency.NOW)
JOB_KEYS = tuple(key for key, kind in KINDS.items() if kind.scope == "job")


@dataclass(frozen=True)
class Rule:
    kind: Kind
    low: float
    high: float
    percent: bool = False  # the limit is a percentage of a cgroup's ceiling
    held_for: float = 0.0
    times: tuple[int, int] | None = None
    every: float = 0.0
    log_only: bool = False
    swap: bool = False
    descendants: bool = False

    def scaled(self, limit: float, ceiling: int | None) -> float | None:
        """Convert one of the rule's limits to the gauge's unit. None for a percentage of an unknown ceiling."""
        if not self.percent:
            return limit
        return limit * ceiling / 100 if ceiling else None

    def __str__(self) -> str:
        show = PERCENT.show if self.percent else self.kind.unit.show
        words = [show(self.low) if self.low == self.high else f"{show(self.low)}..{show(self.high)}"]
        options = (
            self.percent and "of the cgroup's ceiling",
            self.swap and "with swap",
            self.descendants and "with descendants",
            self.held_for and f"for {show_duration(self.held_for)}",
            self.times and f"in {self.times[0]} of {self.times[1]} looks",
            self.every and f"every {show_duration(self.every)}",
            self.log_only and "(log only)",
        )
        return " ".join([*words, *(str(option) for option in options if option)])


def read_rule(kind: Kind, value: Value) -> tuple[Rule, ...]:
    """The levels of one rule."""
    if value.is_off:
        return ()
    levels = tuple(_read_level(kind, item) for item in value.items())
    if len(levels) > 1 and not any(isinstance(item.content, dict) for item in value.items()):
        first, *_, last = (item.text for item in value.items())
        value.refuse(f"a list gives levels, and only the lowest would act. For a range write {first}..{last}")
    return levels


def _read_level(kind: Kind, value: Value) -> Rule:
    if not isinstance(value.content, dict):
        return value.parsed(lambda text: _parse_limit(kind, text))
    memory_keys = ("swap", "descendants") if kind.is_memory and kind.scope == "worker" else ()
    keys = value.mapping(("limit", "for", "times", "every", "action", *memory_keys))
    if "limit" not in keys:
        value.refuse("has no limit. Add `limit:`")
    if "for" in keys and "times" in keys:
        value.refuse("has both `for` and `times`. Keep one")
    return replace(
        keys["limit"].parsed(lambda text: _parse_limit(kind, text)),
        held_for=keys["for"].parsed(parse_duration) if "for" in keys else 0.0,
        times=keys["times"].parsed(_parse_times) if "times" in keys else None,
        every=keys["every"].parsed(parse_period) if "every" in keys else 0.0,
        log_only="action" in keys and keys["action"].choice(("recycle", "log")) == "log",
        swap="swap" in keys and keys["swap"].boolean(),
        descendants="descendants" in keys and keys["descendants"].boolean(),
    )


def parse_period(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.01:
        raise ValueError(f"{text} is too short. Write 10ms or more")
    return seconds


def _parse_limit(kind: Kind, text: str) -> Rule:
    ends = [end.strip() for end in re.split(r"\.{2,}", text, maxsplit=1)]
    percent = kind.is_memory and "%" in text
    low, high = map(parse_percent if percent else kind.unit.parse, (ends[0], ends[-1]))
    if low > high:
        raise ValueError(f"the range is reversed. Write {ends[1]}..{ends[0]}")
    if low <= 0:
        raise ValueError("a limit of zero would stop every worker. Raise it, or write off")
    if percent and high > 100:
        raise ValueError(f"{text} of the memory limit can never be reached. Write 100% or less")
    if kind.key == "max_age" and len(ends) == 1:
        low *= 0.9  # so that replicas that started together do not stop together
    return Rule(kind, low, high, percent)


def _parse_times(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,4})(?:\s*/\s*(\d{1,4}))?", text)
    if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
        raise ValueError(f"{text!r} is not a share of looks. Write 3/5 for three of the last five")
    return int(found[1]), int(found[2] or found[1])
