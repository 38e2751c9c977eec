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
    stays_out: str = ""  # the warning to show, if its adapter has reported that it stays out


@dataclass(slots=True)
class Readiness:
    """Written by `readiness`."""

    ready: bool = False
    booting: bool = False  # its report or its runtime says so; being young is not enough
    ready_at: float = inf
    early_peak: int = 0  # its highest RSS while it was young, if that was seen
    baseline: int | None = None  # its RSS when it got ready, or when `boot_time` ran out


@dataclass(frozen=True, slots=True)
class Job:
    """What a process was last seen to run."""

    mark: object  # identifies the job: the next job has another mark
    name: str = ""
    began: float | None = None  # None between jobs
    inherited: int | None = None  # the RSS before the job began; None if the job's own memory cannot be told
    first: bool = False  # the process was started for this job


@dataclass(slots=True)
class Verdict:
    """Written by `rules`."""

    limits: tuple[Limit, ...] = ()
    ceiling: int | None = None  # the memory size that percentage limits refer to
    offence: Offence | None = None  # the worst current offence
    first_offence: Offence | None = None  # the first offence of that rule, to tell whether it is getting worse
    urgency: Urgency = Urgency.ROUTINE
    offending_since: float = 0.0
    runaway: RunawayWatch | None = None
    allowance: float | None = None  # it is not recycled below this size, since that would be futile
    broke_soon: dict[str, bool] = field(default_factory=dict)  # by broken rule: whether it was young at the time
    footprint: Footprint | None = None  # kept only where its pool has a limit that workers share
    held: float = 0.0  # its part of the cgroup's tmpfs files and kernel buffers
    job: Job | None = None
    job_limits: tuple[Limit, ...] = ()
    job_limits_for: str | None = None  # the name of the job that `job_limits` apply to
    job_process_at: float = -inf  # when the worker last had a job process
    blamed_job: int | None = None  # the last job process that was killed instead of the worker
    cpu_mark: tuple[float, float] | None = None
    cpu_percent: float | None = None
    family_history: History | None = None  # its RSS plus its descendants', where a rule counts them

    @property
    def has_worsened(self) -> bool:
        """Whether a figure that only a recycle brings down has risen by a tenth since it broke its limit."""
        now, first = self.offence, self.first_offence
        return bool(now and first and now.rule.kind.can_leak and now.value >= 1.1 * first.value)


@dataclass(slots=True)
class Attempt:
    """The progress of a recycle, from the moment that the process's turn comes. Written by `recycling`."""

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
        """The pool's runtime. In a pool without one, the runtime that recognised this process."""
        return self.placement.runtime

    @property
    def period(self) -> float:
        return self.watch.period if self.watch else 0.0

    @property
    def rss(self) -> int | None:
        return self.samples.rss

    @property
    def heap(self) -> int:
        """The process's RSS without mapped files and shared memory, so it does not move as the kernel drops pages."""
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
        """When the stop began or, before that, when the current state did. Only for a process that has its turn."""
        return self.attempt.stop.began if self.attempt.stop else self.life.since

    @property
    def serving(self) -> bool:
        return self.readiness.ready and not self.leaving

    @property
    def job_processes(self) -> "list[Member]":
        return [one for one in self.descendants.values() if one.role is Role.JOB] if self.descendants else []

    def __str__(self) -> str:
        return f"{self.role.value} {self.pid}"
