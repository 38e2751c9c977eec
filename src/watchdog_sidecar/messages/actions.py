"""What the policy asks of the host."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import Figure, Identity, Process, SurgeNote


class SmallJob(NamedTuple):
    """A worker's forks need not be told of while each is younger than `age`, and together they are below `rss`."""

    rss: float
    age: float


class Slack(NamedTuple):
    """Changes of a busy worker that can wait until the host catches up, since no decision depends on them."""

    rss: int = 0  # a change by fewer bytes than this
    jobs: int = 0  # a report of further short jobs, while their count stays below this


@dataclass(frozen=True, slots=True)
class Watch:
    """Look at this process's RSS every `period`, and at `reporter`'s counter file; tell only of changes."""

    process: Process
    period: float
    reporter: Process | None
    report_is_urgent: bool  # else it is read once an interval, and when RSS has changed
    small_job: SmallJob | None
    slack: Slack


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


@dataclass(frozen=True, slots=True)
class CutStreams:
    """Ask a draining worker's adapter to end the responses that have promised no end."""

    process: Process


@dataclass(frozen=True, slots=True)
class StopSampling:
    """Leave word for a worker's leak sampler that it is not wanted."""

    process: Process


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


TRAFFIC_GONE_AFTER = 5.0  # an eviction. The shipped preStop hook waits this long


@dataclass(frozen=True, slots=True)
class Evict:
    """Ask Kubernetes to evict the watchdog's own pod."""

    grace_seconds: int
    answer_to: Process
    hold_back_term: bool  # the kubelet's, until that process has gone
    drain_first: tuple[Process, ...] = ()  # workers to ask for a drain, before the kubelet's TERM


@dataclass(frozen=True, slots=True)
class Save:
    state: dict[str, Any]  # as JSON can hold it


@dataclass(frozen=True, slots=True)
class KeepNote:
    master: Identity
    note: SurgeNote | None  # None removes it


Action = Watch | Unwatch | Measure | Send | CutStreams | StopSampling | RunHook | Evict | Save | KeepNote
