"""The schema of the state file, version 1: plain records, which `records.read` checks.

Released watchdogs have written these. A field may be added with a default, or dropped, but never renamed or given
another meaning. Moments are on the monotonic clock, and a process is named "PID:START".
"""

from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple


class SavedProcess(NamedTuple):
    pid: int
    start: int


class SavedOrders(NamedTuple):
    recycle: list[SavedProcess]
    paused_until: float = -inf
    pauses_hard_limits: bool = False
    at_once: tuple[SavedProcess, ...] = ()


@dataclass(frozen=True)
class SavedBackOff:
    strikes: int = 0
    pause: float = 30.0
    until: float = -inf
    limit: float = 0.0
    broken_at: float = -inf
    warm: float = 0.0
    failed_trials: int = 0
    next_trial_at: float = -inf


@dataclass(frozen=True)
class SavedPlace:
    worker: int
    opened_at: float
    exited_at: float | None = None
    vacant_since: float | None = None
    tried_since: float | None = None
    failed: bool = False


class SavedCause(NamedTuple):
    rule: str
    value: float
    limit: float


class SavedStep(NamedTuple):
    signal_or_seconds: str | float
    to_parent_or_for_idle: bool


class SavedIdle(NamedTuple):
    step: int
    until: float


@dataclass(frozen=True)
class SavedStop:
    cause: SavedCause
    steps: tuple[SavedStep, ...]
    index: int
    began: float
    step_began: float
    idle: SavedIdle | None = None
    presumed_busy: bool = False
    signals_sent: int = 0
    announced: bool = False
    killed: bool = False
    jobs_killed: int = 0


@dataclass(frozen=True)
class SavedPolicy:
    """The section `policy`."""

    boot_id: str = ""
    back_offs: dict[str, dict[str, SavedBackOff]] = field(default_factory=dict)  # by pool, then by rule
    orders: dict[str, SavedOrders] = field(default_factory=dict)  # by pool
    places: dict[str, list[SavedPlace]] = field(default_factory=dict)  # by "MASTER POOL"; no master is "-"
    baselines: dict[str, int] = field(default_factory=dict)  # by worker
    stops: dict[str, SavedStop] = field(default_factory=dict)  # by worker


@dataclass(frozen=True)
class SavedSuspect:
    name: str
    kept: int
    jobs: int


@dataclass(frozen=True)
class SavedVerdict:
    cause: str
    words: str


@dataclass(frozen=True)
class SavedEnd:
    """A row of the section `recycles`, which lists recycles and exits, the newest first."""

    at: float  # on the wall clock
    pool: str
    pid: int
    role: str
    rss: int | None
    age: float


@dataclass(frozen=True)
class SavedRecycle(SavedEnd):
    reason: str
    offence: str
    jobs: int | None = None
    suspects: list[SavedSuspect] = field(default_factory=list)
    killed: bool = False
    stop_seconds: float | None = None
    interrupted: int | None = None
    job: str | None = None  # the name of one interrupted job
    verdict: SavedVerdict | None = None


@dataclass(frozen=True)
class SavedExit(SavedEnd):
    cause: Literal["oom", "crash"]
    job: str | None = None
