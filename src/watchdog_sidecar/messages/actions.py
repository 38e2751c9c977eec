"""What the policy asks of the host."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import Figure, Identity, Process, SurgeNote


class SmallJob(NamedTuple):
    """The host need not report a worker's forks while each is younger than `age` and together they are below `rss`."""

    rss: float
    age: float


class Slack(NamedTuple):
    """Changes in a busy worker that the host may report later, since no decision depends on them."""

    rss: int = 0  # a change by fewer bytes than this
    jobs: int = 0  # a report of further short jobs, while their count stays below this


@dataclass(frozen=True, slots=True)
class Watch:
    """Read this process's RSS every `period`, and `reporter`'s counter file. Report only changes."""

    process: Process
    period: float
    reporter: Process | None
    report_is_urgent: bool  # if False, the counter file is read once an interval, and when RSS has changed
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
    about: int  # if the signal is refused, that is reported under this pid
    if_delivered: tuple[Event, ...]


@dataclass(frozen=True, slots=True)
class CutStreams:
    """Ask a draining worker's adapter to end its streaming responses of unknown length."""

    process: Process


@dataclass(frozen=True, slots=True)
class StopSampling:
    """Tell a worker's leak sampler to stop sampling."""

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


TRAFFIC_GONE_AFTER = 5.0  # seconds after an eviction. The shipped preStop hook waits this long


@dataclass(frozen=True, slots=True)
class Evict:
    """Ask Kubernetes to evict the watchdog's own pod."""

    grace_seconds: int
    answer_to: Process
    hold_back_term: bool  # delay the kubelet's TERM until `answer_to` has exited
    drain_first: tuple[Process, ...] = ()  # workers to ask for a drain, before the kubelet's TERM


@dataclass(frozen=True, slots=True)
class Save:
    state: dict[str, Any]  # only values that JSON can hold


@dataclass(frozen=True, slots=True)
class KeepNote:
    master: Identity
    note: SurgeNote | None  # None removes it


Action = Watch | Unwatch | Measure | Send | CutStreams | StopSampling | RunHook | Evict | Save | KeepNote
