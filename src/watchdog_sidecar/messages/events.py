"""What happened, for the log, the metrics and hooks. An event without a message is not logged."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from watchdog_sidecar.messages.evidence import Diagnosis
from watchdog_sidecar.messages.suspects import Suspect

HOLD_CAUSES = (
    "ambiguous",
    "backlog",
    "eviction",
    "futile",
    "last_worker",
    "memory_elsewhere",
    "needs_adapter",
    "no_replacement",
    "no_room",
    "not_ready",
    "paused",
    "permission",
    "slow_stop",
    "stuck",
    "surge",
    "unconfirmed",
    "unsafe",
    "veto",
)
EXIT_CAUSES = ("oom", "crash", "exit")  # killed by the kernel; exited in the middle of a job; any other exit
ERROR_KINDS = ("counter_file", "hook", "no_counter_file", "orphan", "permission", "stuck", "unreadable")


@dataclass(frozen=True, slots=True)
class Event:
    pool: str  # empty for the watchdog's own affairs
    message: str
    name: ClassVar[str] = "notice"
    level: ClassVar[str] = "info"

    def fields(self) -> dict[str, Any]:
        return {"event": self.name, **asdict(self)}


@dataclass(frozen=True, slots=True)
class Advice(Event):
    level = "warning"


@dataclass(frozen=True, slots=True)
class Problem(Event):
    kind: str
    name = "problem"
    level = "error"


@dataclass(frozen=True, slots=True)
class Held(Event):
    cause: str
    name = "held"
    level = "warning"


@dataclass(frozen=True, slots=True)
class Blind(Event):
    reason: str  # names the rule that cannot be judged
    name = "blind"
    level = "error"


@dataclass(frozen=True, slots=True)
class Violated(Event):
    pid: int
    reason: str
    name = "violated"
    level = "warning"


@dataclass(frozen=True, slots=True)
class Recycled(Event):
    pid: int
    reason: str
    role: str  # "worker", or "job" where only a job's process was ended
    rss: int | None
    jobs: int | None
    age: float
    offence: str
    suspects: tuple[Suspect, ...]
    verdict: Diagnosis | None = None  # why it grew, if it is recycled for its memory
    name = "recycled"


@dataclass(frozen=True, slots=True)
class Explained(Event):
    """A verdict on a worker's growth that was reached only after its recycle."""

    pid: int
    verdict: Diagnosis
    name = "explained"


@dataclass(frozen=True, slots=True)
class StacksTold(Event):
    pid: int
    name = "stack"


@dataclass(frozen=True, slots=True)
class Trimmed(Event):
    pid: int
    freed: int
    name = "trimmed"


@dataclass(frozen=True, slots=True)
class Signalled(Event):
    pid: int
    signal: str
    name = "signalled"


@dataclass(frozen=True, slots=True)
class Exited(Event):
    pid: int
    reason: str
    role: str
    seconds: float
    interrupted: int | None  # None where the worker does not report its jobs
    job: str = ""  # the name of one interrupted job
    name = "exited"


@dataclass(frozen=True, slots=True)
class ExitedUnasked(Event):
    pid: int
    role: str
    cause: str  # one of EXIT_CAUSES
    rss: int | None
    job: str  # the job that it was running, if known
    age: float
    name = "exited_unasked"
    level = "warning"


@dataclass(frozen=True, slots=True)
class Worked(Event):
    jobs: int
    gc_runs: int
    gc_seconds: float
    name = "worked"
