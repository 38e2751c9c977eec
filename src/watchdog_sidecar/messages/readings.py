"""What the host finds out and the policy is told. Plain values; times are monotonic seconds."""

from dataclasses import dataclass, field
from typing import Any, Literal

Identity = tuple[int, int]

Figure = Literal[
    "rss",  # bytes; read at the pace that the policy sets
    "report",  # Report, or None when there is no counter file
    "may_signal",  # bool
    "swap",  # bytes
    "smaps",  # Smaps
    "cpu_time",  # seconds
    "threads",
    "fds",
    "inspection",  # Inspection
    "description",  # the process was just read anew; a change arrives in the same observation
    "hook",  # bool: whether the `before` hook succeeded
    "refusal",  # "gone" or "denied": a signal was not delivered
]
# (pid, figure, value). A value of None means that the figure could not be read.
Reading = tuple[int, Figure, Any]


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    start: int  # clock ticks; with the pid, the process's identity
    started: float
    ppid: int
    pgid: int
    session: int
    uid: int
    name: str
    cmdline: str = field(repr=False)  # may hold passwords
    forked: bool  # and never exec'd
    image: int = 0  # changes with each exec, where it can be read
    inner_pid: int = 0  # its pid in a nested PID namespace
    cgroup: str = ""  # read only when a match asks for it

    @property
    def identity(self) -> Identity:
        return self.pid, self.start


@dataclass(slots=True)
class Report:
    """A counter file's content."""

    jobs: int
    busy: int | None = None
    since: float | None = None
    job: str = ""
    ready: bool | None = None
    draining: bool = False
    adapter: str = ""
    gc_runs: int = 0
    gc_seconds: float = 0.0
    kept: str = ""  # memory kept by job name, as written; policy/leaks.py reads it
    drains: bool = True  # False where the adapter does not know this server, and changes nothing


@dataclass(frozen=True, slots=True)
class Smaps:
    pss: int
    uss: int
    swap_pss: int
    rss: int  # at the time of the reading


@dataclass(frozen=True, slots=True)
class SurgeNote:
    """A master has been asked for a spare worker, and normally has `workers` of them."""

    master: Identity
    workers: int
    lowered: bool = False  # it has been asked to give the spare up again
    newest: int = 0  # the start of its youngest worker then; a reload leaves none that old


@dataclass(slots=True)
class Observation:
    now: float
    gone: list[int] = field(default_factory=list)  # a pid may be in both lists; readings are of the one gone
    processes: list[Process] = field(default_factory=list)  # new or changed
    readings: list[Reading] = field(default_factory=list)
    pidfiles: dict[str, Identity | None] = field(default_factory=dict)  # those that changed
    memory_limits: dict[str, int | None] = field(default_factory=dict)  # by pool

    @property
    def is_empty(self) -> bool:
        return not (self.readings or self.processes or self.gone or self.pidfiles or self.memory_limits)
