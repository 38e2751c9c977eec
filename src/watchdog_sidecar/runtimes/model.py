"""What a runtime is asked, and what it can answer. All of it is pure."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from watchdog_sidecar.messages.inspection import Inspection
from watchdog_sidecar.messages.readings import Process, Report
from watchdog_sidecar.steps import Steps, parse_steps

STOP = parse_steps("TERM, idle 1h, 30s, KILL")
RELOAD = parse_steps("parent:HUP, idle 1h, 30s, KILL")
JOB_STOP = parse_steps("TERM, 5s, KILL")


class Role(Enum):
    WORKER = "worker"
    MASTER = "master"
    WRAPPER = "wrapper"
    HELPER = "helper"
    JOB = "job"
    CHILD = "child"  # any other descendant of a worker
    UNSURE = "unsure"  # a worker or a helper
    PROTECTED = "protected"


@dataclass(slots=True)
class Evidence:
    """What is known of one process."""

    process: Process
    parent: Process | None
    parent_role: Role | None
    adapter: str | None  # as its counter file names it; None without one
    inspected: bool = False
    inspection: Inspection | None = None  # None until inspected, and where there is no /proc
    previous_role: Role | None = None
    children: Sequence[Process] = ()

    @property
    def forked_by_master(self) -> bool:
        """A daemonising master is forked by a master too, but it starts a session of its own."""
        return (
            self.parent_role is Role.MASTER
            and self.process.forked
            and self.parent is not None
            and self.parent.session == self.process.session
        )

    @property
    def leads_group_but_no_session(self) -> bool:
        """It has made a process group of its own, and is no daemon."""
        return self.process.pid == self.process.pgid and self.process.pgid != self.process.session

    def catches(self, *signals: str) -> bool | None:
        """Whether the process has a handler for each signal. Without titles, handlers show its role and readiness."""
        return self.inspection.caught.issuperset(signals) if self.inspection else None


@dataclass(frozen=True, slots=True)
class Worker:
    """A worker that is to be stopped."""

    seen: Evidence
    report: Report | None
    ready: bool
    has_master: bool
    has_adapter: bool  # it has its runtime's adapter, and that adapter can drain it

    @property
    def can_be_asked(self) -> bool:
        """Whether its adapter takes a request to drain. Those of earlier releases do not."""
        return self.has_adapter and self.report is not None and "drain:" in self.report.asks


class Hold(NamedTuple):
    cause: str  # one of events.HOLD_CAUSES
    message: str  # what is wrong, and what to do about it


@dataclass(frozen=True, slots=True)
class StopPlan:
    """How to stop a worker. If `wait` or `hold` is set, the steps are taken only for a runaway."""

    steps: Steps
    wait: bool = False  # it is still booting, and would lose the signal
    hold: Hold | None = None
    presumed_busy: bool = False  # without a report, `idle` waits for as long as it may
    # Keep the waits even for a runaway that keeps growing. The steps take it out of service, which ends a leak in
    # requests, and a KILL would end the whole server.
    outwaits_runaway: bool = False
    is_never_replaced: bool = False  # the hold is because nothing would replace it, so not even a runaway is stopped
    doubt: str = ""  # why the stop is not known to be safe, though it is not held


def when_booted(worker: Worker, steps: Steps, hold: Hold | None = None) -> StopPlan:
    """The usual plan. Most servers exit as soon as they are idle, so a worker that is still there is presumed busy."""
    return StopPlan(steps, wait=not worker.ready, hold=hold, presumed_busy=True)


@dataclass(frozen=True)
class Adapter:
    name: str  # in the counter file
    advice: str = "Start the server with `watchdog exec -- COMMAND`"
    is_shared: bool = False  # several servers use this adapter, so a report does not say which one runs the worker
    # Whether the parent of a worker whose report has no `master` field is its master.
    implies_master: Callable[[Process], bool] = lambda worker: False

    def missing(self, risk: str) -> Hold:
        advice = f"{self.advice}, inside any supervisor or sudo, and let it write to the watchdog's counter_dir"
        return Hold("needs_adapter", f"{risk}. {advice}")


@dataclass(frozen=True)
class JobProcesses:
    """For a runtime that starts a process for each job."""

    stop: Steps = JOB_STOP
    title: re.Pattern[str] | None = None  # its first group is the job's name, and a group `idle` means no job


@dataclass(frozen=True)
class Spare:
    """For a master that adds a worker on TTIN, and retires one on TTOU."""

    # Whether a spare is safe, going by a worker's report. Without an adapter, TTOU may cut the retired worker's
    # requests.
    is_safe: Callable[[Report | None], bool] = lambda report: True
    retires_a_draining_worker: bool = False  # TTOU retires a draining worker, so the spare can stay as its replacement


@dataclass(frozen=True, eq=False)
class Runtime:
    name: str
    # Found in the command line or title of its processes.
    program: re.Pattern[str]
    # Asked about each process that `program` finds, and each child of a master or a worker, unless a report has
    # settled its role. None means "not mine", or for a worker's child "belongs to the worker".
    role: Callable[[Evidence], Role | None]
    stop_plan: Callable[[Worker], StopPlan]
    # The steps of its usual plan, for `watchdog check`.
    stop: Steps = STOP
    # The runtime's own sign of readiness, for a worker without the adapter. None means "cannot tell".
    booted: Callable[[Evidence], bool | None] = lambda seen: None
    # Whether a signalled worker has finished its jobs and takes no more. For servers that then need a second signal.
    quiet: Callable[[Process, Report | None], bool] | None = None
    # Whether a `parent:` step makes the master replace all its workers, so that one signal recycles them all.
    reloads: bool = False
    # Whether a master keeps its port open while it has no worker.
    master_listens: bool = True
    # Whether the runtime needs an Inspection. It is repeated while a process is unsure or booting.
    inspects: bool = False
    # Found in the paths of the open files that its Inspection should look at.
    marker: re.Pattern[str] | None = None
    # Found in the name of its processes, for a runtime whose titles the user can choose.
    process_name: re.Pattern[str] | None = None
    # Its first group is the master's pid, for a runtime whose workers need not be the master's children.
    master_title: re.Pattern[str] | None = None
    # What to tell the user of a process that stays unsure.
    unsure_advice: str = ""
    adapter: Adapter | None = None
    job_processes: JobProcesses | None = None
    spare: Spare | None = None
    # More rows for `watchdog check`: a heading and a text.
    notes: tuple[tuple[str, str], ...] = ()

    def finds(self, process: Process) -> bool:
        return bool(
            self.program.search(process.cmdline) or (self.process_name and self.process_name.search(process.name))
        )

    def has_adapter(self, report: Report | None) -> bool:
        return bool(self.adapter and report and report.adapter == self.adapter.name and report.drains)


def program(names: str, *titles: str) -> re.Pattern[str]:
    """Finds one of `names` as the program or as an interpreter's script, never as some other argument."""
    # Each option can be read in one way only. Otherwise `python -W -W -W ...` would take exponential time.
    interpreter = r"(?:\S*/)?(?:[Pp]ython|pypy|ruby)[\d.]*t?(?: -[XW] [^-\s]\S*| -\S+)* "
    return re.compile("|".join((rf"^(?:{interpreter})?(?:\S*/)?(?:{names})(?: |$)", *titles)))
