"""What a runtime's entry can say about its processes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from watchdog_sidecar.config.steps import Steps, parse_steps
from watchdog_sidecar.facts import Inspection, Process

STOP = parse_steps("TERM, idle 1h, 30s, KILL")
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
class Kin:
    """A process and its place in the tree."""

    process: Process
    parent: Process | None
    parent_role: Role | None
    adapter: str | None  # None without a counter file
    inspected: bool = False
    inspection: Inspection | None = None  # None until inspected, and where there is no /proc
    was: Role | None = None  # its role at the last look

    @property
    def forked_by_master(self) -> bool:
        """A daemonising master is forked by a master too, but it starts a session of its own."""
        return (
            self.parent_role is Role.MASTER
            and self.process.forked
            and self.parent is not None
            and self.parent.session == self.process.session
        )


@dataclass(frozen=True, eq=False)
class Runtime:
    name: str
    # Found in the command line or title of its processes.
    program: re.Pattern[str]
    # Asked about each process that `program` finds or that has `adapter`, and each child of a master or a
    # worker. None means "not mine", or for a worker's child "belongs to the worker".
    role: Callable[[Kin], Role | None]
    # Its own sign of readiness, for a worker without the adapter. None means "cannot tell".
    booted: Callable[[Kin], bool | None] = lambda kin: None
    # Whether `role` and `booted` want an Inspection. It is repeated while a process is unsure or booting.
    inspects: bool = False
    marker: re.Pattern[str] | None = None
    # Found in the name of its processes, for a runtime whose titles the user can choose.
    process_name: re.Pattern[str] | None = None
    # Its first group is the master's pid, for a runtime whose workers need not be the master's children.
    master_title: re.Pattern[str] | None = None
    unsure_mend: str = ""
    stop: Steps = STOP
    lone_stop: Steps = ()  # in its place, for a worker without a master
    job_stop: Steps = JOB_STOP
    job_title: re.Pattern[str] | None = None  # its first group is the job's name
    forks_jobs: bool = False
    busy_unless_told: bool = False
    loses_signals_in_boot: bool = True
    adapter: str | None = None
    adapter_mend: str = ""
    risk_without_adapter: str = ""
    holds_without_adapter: bool = False
    # The same for some of its workers only. Asked about a worker that is ready.
    needs_adapter: Callable[[Kin], bool] = lambda kin: False
    # Why a ready worker has no safe stop, adapter or not, and the mend.
    unsafe: Callable[[Kin], str] = lambda kin: ""
    caveat: str = ""  # a risk that no adapter removes
    surges: bool = False
    surge_needs_adapter: bool = False  # which makes TTOU take a draining worker, so the spare can stay

    def finds(self, process: Process) -> bool:
        return bool(
            self.program.search(process.cmdline) or (self.process_name and self.process_name.search(process.name))
        )


def program(names: str, *titles: str) -> re.Pattern[str]:
    """Finds one of `names` as the program or as an interpreter's script, never as some other argument."""
    interpreter = r"(?:\S*/)?(?:[Pp]ython|pypy|ruby)[\d.]*t?(?: -[XW] \S+| -\S+)* "
    return re.compile("|".join((rf"^(?:{interpreter})?(?:\S*/)?(?:{names})(?: |$)", *titles)))
