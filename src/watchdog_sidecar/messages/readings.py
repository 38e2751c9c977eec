"""What the host finds out and the policy is told. Plain values; times are monotonic seconds."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Generic, Literal, TypeVar

from watchdog_sidecar.messages.evidence import Reply
from watchdog_sidecar.messages.inspection import Inspection
from watchdog_sidecar.messages.memory import Containment, Held, Neighbour, OomKills

T = TypeVar("T")
Identity = tuple[int, int]
CLOCK_SLACK = 0.02  # start times and file times are both rounded down to a clock tick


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
    forked: bool  # it was forked, and has not exec'd since
    image: int = 0  # identifies a program run: new at each exec, inherited by forks; 0 if unreadable
    inner_pid: int = 0  # its pid in a nested PID namespace
    cgroup: str = ""  # read only when a match asks for it

    @property
    def identity(self) -> Identity:
        return self.pid, self.start

    def started_since(self, moment: float) -> bool:
        return self.started > moment - CLOCK_SLACK

    def has_execed_since(self, earlier: "Process") -> bool:
        return self.forked != earlier.forked or bool(self.image and earlier.image and self.image != earlier.image)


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
    kept: str = ""  # memory kept by job name, as written; suspects.py reads it
    drains: bool = True  # False where the adapter does not know this server, and changes nothing
    asks: str = ""  # what its adapter can be asked for, as written; host/asking.py reads it
    why: str = ""  # why its adapter stays out, if it does
    master: int | None = None  # its master's pid, in the worker's own PID namespace; 0 if it has no master
    replaced: str = ""  # whether something would start another in its place: yes, maybe, last or no
    endless: int = 0  # during a drain, how many of the `busy` jobs are streams of unknown length
    cut: int = 0  # jobs that its adapter has ended unfinished
    cut_job: str = ""  # the name of the last job that was cut
    untold_jobs: int = 0  # the job count at the previous look, if the host held that report back (see `Slack`)
    spares: bool = False  # its uvicorn supervisor has the adapter, and so takes TTIN and TTOU safely


@dataclass(frozen=True, slots=True)
class Smaps:
    pss: int
    uss: int
    swap_pss: int
    rss: int  # at the time of the reading
    clean: int = 0  # the part of `uss` that is file pages which the kernel can drop
    shared_dirty: int = 0  # mostly the heap that it shares with the process that forked it
    mapped: int = 0  # the part of `rss` that is files and shared memory. The rest is the heap

    @property
    def heap(self) -> int:
        return self.rss - self.mapped

    @property
    def shared_heap(self) -> int:
        """The heap that is shared with the process that forked this one, or with a fork of this one."""
        return max(self.heap - (self.uss - self.clean), 0)

    @property
    def own_beside_heap(self) -> int:
        """The process's private memory outside its resident heap: swap, and shared memory that it alone wrote to."""
        return self.swap_pss + max(self.uss - self.clean - self.heap, 0)


@dataclass(frozen=True, slots=True)
class SurgeNote:
    """Records that a master was asked for a spare worker. `workers` is its normal worker count."""

    master: Identity
    workers: int
    lowered: bool = False  # the last signal was TTOU, which gives a spare up again
    newest: int = 0  # the start of its youngest worker at the last TTIN; a reload leaves no worker that old
    other_spares: int = 0  # running spares, apart from the one that the last signal was about

    @property
    def spares(self) -> int:
        return self.other_spares + (not self.lowered)

    def with_spares(self, spares: int, *, lowered: bool) -> "SurgeNote":
        return replace(self, lowered=lowered, other_spares=spares - (not lowered))


@dataclass(frozen=True, slots=True)
class Activity:
    """What tells whether a process has work."""

    cpu_time: float
    rss: int
    waits_for: Literal["pipe", "lock", ""]  # what its main thread is blocked on; "" for anything else
    listens: bool


class Restarts(Enum):
    """When a process starts its child again."""

    ALWAYS = "always"
    ON_FAILURE = "on failure"
    PERHAPS = "perhaps"
    NEVER = "never"
    NEVER_NOTICES = "never notices"  # the parent waits for another child, so it does not exit with this one either


class Failure(Enum):
    """How a request for a figure ends, if not in a value."""

    GONE = "gone"
    UNREADABLE = "unreadable"
    TIMED_OUT = "timed out"


@dataclass(frozen=True, eq=False)
class Figure(Generic[T]):
    """Something that can be read of a process, and the type of its value."""

    name: str


# These four arrive unasked, whenever they change.
RSS: Figure[int] = Figure("RSS")
MAPPED: Figure[int] = Figure("the files and shared memory in its RSS")  # 0 until it arrives
REPORT: Figure[Report | None] = Figure("the counter file")  # None once the file has gone
MAY_SIGNAL: Figure[bool] = Figure("the permission to signal")

SWAP: Figure[int] = Figure("swap")
SMAPS: Figure[Smaps] = Figure("PSS and USS")
UNDROPPABLE: Figure[int] = Figure("RSS, less file pages")
CGROUP: Figure[Containment] = Figure("the cgroup")
HELD: Figure[Held] = Figure("what descriptors hold")
WRITES_FILES: Figure[bool] = Figure("whether it has a file open for writing")
NEIGHBOURS: Figure[tuple[Neighbour, ...]] = Figure("the largest processes of the cgroup")
RESTART: Figure[str] = Figure("Restart= of the systemd unit")
STARTERS: Figure[dict[int, Restarts]] = Figure("what its ancestors restart")  # by pid, for each readable ancestor
ACTIVITY: Figure[Activity] = Figure("what it waits for")
CPU_TIME: Figure[float] = Figure("CPU time")
THREADS: Figure[int] = Figure("threads")
FDS: Figure[int] = Figure("open descriptors")
INSPECTION: Figure[Inspection | None] = Figure("handlers and open files")  # None where there is no /proc
# The value is a time: the process was read again no earlier than that. Any change arrives in the same observation.
DESCRIPTION: Figure[float] = Figure("the command line")
HOOK: Figure[bool] = Figure("the result of the `before` hook")
EVICTION: Figure[str | None] = Figure("the answer to an eviction")  # why it was refused; None if it was not

# Questions to an adapter, by the names that they have in `asks`.
TRIM: Figure[Reply] = Figure("trim")
WHY: Figure[Reply] = Figure("why")
HOLDERS: Figure[Reply] = Figure("holders")
DUMP: Figure[Reply] = Figure("dump")
QUESTIONS = TRIM, WHY, HOLDERS, DUMP

Reading = tuple[int, Figure[Any], Any]  # pid, figure, and its value or a Failure


@dataclass(slots=True)
class Observation:
    now: float
    gone: list[int] = field(default_factory=list)  # if a pid is also in `processes`, readings are of the exited one
    processes: list[Process] = field(default_factory=list)  # new or changed
    readings: list[Reading] = field(default_factory=list)
    pidfiles: dict[str, Identity | None] = field(default_factory=dict)  # those that changed
    oom_kills: dict[str, OomKills] = field(default_factory=dict)  # new ones, by cgroup; "" where that is not known
    unread: dict[int, int] | None = None  # pid -> parent, for unreadable processes; None if unchanged

    @property
    def is_empty(self) -> bool:
        changes = self.readings or self.processes or self.gone or self.pidfiles or self.oom_kills
        return not changes and self.unread is None
