"""What the policy knows of one process of a pool. Each part names the one module that writes it."""

from dataclasses import dataclass, field
from math import inf

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.history import History
from watchdog_sidecar.messages.actions import Watch
from watchdog_sidecar.messages.readings import MAPPED, Process, Report
from watchdog_sidecar.policy.state.evidence import WorkerEvidence
from watchdog_sidecar.policy.state.levels import Footprint
from watchdog_sidecar.policy.state.lifecycle import Life
from watchdog_sidecar.policy.state.limit import Limit, Offence, RunawayWatch
from watchdog_sidecar.policy.state.samples import Samples
from watchdog_sidecar.policy.state.stopping import Stop
from watchdog_sidecar.runtimes.model import Role, Runtime


@dataclass(slots=True)
class Progress:
    """What a worker's readings add up to. Written by `readings`."""

    report: Report | None = None  # the last good one
    job_rate: float = 0.0
    advanced_at: float = 0.0  # when it last finished a job, began to report, or got ready
    history: History | None = None
    is_told_not_to_sample: bool = False
    stays_out: str = ""  # what to say of an adapter that has reported that


@dataclass(slots=True)
class Readiness:
    """Written by `readiness`."""

    ready: bool = False
    booting: bool = False  # by its own word or its runtime's sign, not just by its age
    ready_at: float = inf
    early_peak: int = 0  # its highest RSS while it was young, if that was seen
    baseline: int | None = None  # its RSS when it got ready, or should have


@dataclass(frozen=True, slots=True)
class Job:
    """What a process was last seen to run."""

    mark: object  # differs for the next job
    name: str = ""
    began: float | None = None  # None between jobs
    inherited: int | None = None  # the RSS that was there before it; None where its memory cannot be told
    first: bool = False  # its process was started for it


@dataclass(slots=True)
class Verdict:
    """Written by `rules`."""

    limits: tuple[Limit, ...] = ()
    ceiling: int | None = None  # what its percentages refer to
    offence: Offence | None = None  # the worst
    first_offence: Offence | None = None  # of the same rule, to tell whether it is getting worse
    urgency: Urgency = Urgency.ROUTINE
    offending_since: float = 0.0
    runaway: RunawayWatch | None = None
    allowance: float | None = None  # the size up to which it is spared, since a recycle would be futile
    broke_soon: dict[str, bool] = field(default_factory=dict)  # for each rule that it has broken, whether it was young
    footprint: Footprint | None = None  # where its pool has a limit that workers share
    held: float = 0.0  # its part of the cgroup's tmpfs files and kernel buffers
    job: Job | None = None
    job_limits: tuple[Limit, ...] = ()
    job_limits_for: str | None = None  # the name of the job
    job_process_at: float = -inf  # when it last had one
    blamed_job: int | None = None  # the last job process that was killed in its place
    cpu_mark: tuple[float, float] | None = None
    cpu_percent: float | None = None
    family_history: History | None = None  # of its RSS with its descendants', where a rule counts them

    @property
    def has_worsened(self) -> bool:
        """Whether a figure that only a recycle brings down has risen by a tenth since it broke its limit."""
        now, first = self.offence, self.first_offence
        return bool(now and first and now.rule.kind.can_leak and now.value >= 1.1 * first.value)


@dataclass(slots=True)
class Attempt:
    """From the moment that its turn comes. Written by `recycling`."""

    has_evidence: bool = False
    hook_done: bool = False
    evicted_for: Offence | None = None
    stop: Stop | None = None
    vetoed_until: float = -inf
    unconfirmed_until: float = -inf


class Member:
    __slots__ = (
        *("attempt", "descendants", "life", "watch", "pid", "placement", "process", "progress", "readiness"),
        *("evidence", "role", "samples", "seen_at", "verdict"),
    )

    def __init__(self, placement: Placement, descendants: "dict[int, Member]", now: float) -> None:
        # Written by `membership`. A process that changes its role or its master becomes a new member.
        self.pid: int = placement.process.pid
        self.role: Role = placement.role
        self.placement: Placement = placement
        self.process: Process = placement.process
        self.descendants = descendants
        self.seen_at = now

        self.life = Life(now)
        self.samples = Samples()
        self.progress = Progress()
        self.readiness = Readiness()
        self.verdict = Verdict()
        self.attempt = Attempt()
        self.evidence = WorkerEvidence()
        self.watch: Watch | None = None  # written by `schedule`

    @property
    def runtime(self) -> Runtime | None:
        """The pool's, or the one that has recognised it in a pool without one."""
        return self.placement.runtime

    @property
    def period(self) -> float:
        return self.watch.period if self.watch else 0.0

    @property
    def rss(self) -> int | None:
        return self.samples.rss

    @property
    def heap(self) -> int:
        """Unlike its RSS, this does not move as the kernel maps and drops file pages."""
        return (self.samples.rss or 0) - (self.samples.value(MAPPED) or 0)

    @property
    def report(self) -> Report | None:
        return self.progress.report

    @property
    def draining(self) -> bool:
        return self.progress.report is not None and self.progress.report.draining

    @property
    def leaving(self) -> bool:
        return self.life.has_turn or self.draining

    @property
    def was_signalled(self) -> bool:
        return self.attempt.stop is not None and self.attempt.stop.announced

    @property
    def was_killed(self) -> bool:
        return self.attempt.stop is not None and self.attempt.stop.killed

    @property
    def stopping_since(self) -> float:
        """For one that has its turn."""
        return self.attempt.stop.began if self.attempt.stop else self.life.since

    @property
    def serving(self) -> bool:
        return self.readiness.ready and not self.leaving

    @property
    def job_processes(self) -> "list[Member]":
        return [one for one in self.descendants.values() if one.role is Role.JOB] if self.descendants else []

    def __str__(self) -> str:
        return f"{self.role.value} {self.pid}"
