"""The policy's state at one moment, frozen. `ps`, the status and the metrics read nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.config.rules import Rule
from watchdog_sidecar.history import History
from watchdog_sidecar.messages.memory import Cgroup
from watchdog_sidecar.messages.readings import Report
from watchdog_sidecar.messages.suspects import Suspect


@dataclass(frozen=True, slots=True)
class LimitView:
    rule: Rule
    value: float | None
    mark: float | None
    over_for: float | None = None  # seconds, while it is exceeded but not yet broken


@dataclass(frozen=True, slots=True)
class WaitView:
    cause: str
    why: str
    seconds: float  # until it ends, or is looked at again


@dataclass(frozen=True, slots=True)
class ProcessView:
    pid: int
    ppid: int
    name: str  # never the command line, which can hold passwords
    age: float
    role: str  # a Role's value, or "other" for one that is not in the pool
    why: str  # it is left alone
    state: str = ""  # a lifecycle.State's value
    ready: bool = False
    booting: bool = False
    leaving: bool = False
    orphan: bool = False
    may_signal: bool | None = None
    rss: int | None = None
    baseline: int | None = None
    report: Report | None = None
    job_seconds: float | None = None  # the age of its oldest job
    may_hang: bool = False  # that job is far older than the pool's usual ones
    limits: tuple[LimitView, ...] = ()
    broken: str | None = None  # the key of the rule
    offence: str = ""
    held: str = ""
    wait: WaitView | None = None  # of an offender that is not being stopped
    unsafe: str = ""  # why a graceful stop would be held, whether or not one is due
    doubt: str = ""  # why a recycle is not known to be safe, though it is not held
    warning: str = ""  # what a recycle would cost, though it is not held
    ceiling: int | None = None  # of its cgroup, where that has one
    cgroup: Cgroup | None = None  # the one that sets that ceiling
    history: History | None = None  # a copy
    family_history: History | None = None  # with its descendants, where a rule counts them


@dataclass(frozen=True, slots=True)
class PoolView:
    config: PoolConfig
    workers: int
    serving: int
    lingering: int
    oldest_job_seconds: float
    largest_rss: int
    rss: int
    ceiling: int | None
    limits: tuple[LimitView, ...]
    holds: Mapping[str, str]
    blind: Mapping[str, str]
    paused_for: float  # what is left of a pause, else 0
    pauses_hard_limits: bool
    left_alone: tuple[str, ...] = ()  # a sentence on each process that is over a limit, but is no worker
    processes: tuple[ProcessView, ...] = ()
    suspects: tuple[Suspect, ...] = ()  # of the workers that are not being stopped: the others are in their recycles


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    dry_run: bool
    pools: tuple[PoolView, ...]
