"""What the policy asks of the host."""

import re
from dataclasses import dataclass
from typing import Any

from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import Figure, Identity, Process, SurgeNote


@dataclass(frozen=True, slots=True)
class Watch:
    """Look at this process's RSS, and at `reporter`'s counter file, every `period`; tell only of changes."""

    process: Process
    period: float
    reporter: Process | None


@dataclass(frozen=True, slots=True)
class Unwatch:
    pid: int


@dataclass(frozen=True, slots=True)
class Measure:
    process: Process
    figure: Figure[Any]
    marker: re.Pattern[str] | None = None


@dataclass(frozen=True, slots=True)
class Send:
    process: Process
    signal: str
    about: int  # the pid that is told of a refusal
    if_delivered: tuple[Event, ...]


@dataclass(frozen=True)
class Hook:
    command: tuple[str, ...]
    timeout: float = 30.0
    veto: bool = False


@dataclass(frozen=True, slots=True)
class RunHook:
    hook: Hook
    when: str
    event: Event
    answer_to: Process | None = None


@dataclass(frozen=True, slots=True)
class Evict:
    """Ask Kubernetes to evict the watchdog's own pod."""

    grace_seconds: int
    answer_to: Process
    hold_back_term: bool  # the kubelet's, until that process has gone


@dataclass(frozen=True, slots=True)
class Save:
    state: dict[str, Any]  # as JSON can hold it


@dataclass(frozen=True, slots=True)
class KeepNote:
    master: Identity
    note: SurgeNote | None  # None removes it


Action = Watch | Unwatch | Measure | Send | RunHook | Evict | Save | KeepNote
