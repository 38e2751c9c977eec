"""What the policy remembers of each process and pool, and the turn in which it acts."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.messages.actions import Action, Measure
from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.messages.readings import Figure, Identity, Process, Report
from watchdog_sidecar.policy.census import Census
from watchdog_sidecar.policy.futility import Futility
from watchdog_sidecar.policy.levels import Level, Offence
from watchdog_sidecar.policy.roles import Place
from watchdog_sidecar.runtimes.model import STOP, Role, StopPlan, Worker

if TYPE_CHECKING:
    from watchdog_sidecar.policy.budget import Budget
    from watchdog_sidecar.policy.jobs import Job
    from watchdog_sidecar.policy.stopping import Stop
    from watchdog_sidecar.policy.surge import Surge

# Added to a wake-up time, so that rounding never wakes the loop just before the moment it waits for.
_AFTER = 1e-6


@dataclass(slots=True)
class Turn:
    """One step of the policy: its surroundings, and what it has decided so far."""

    now: float
    interval: float
    boot_id: str
    dry_run: bool
    census: Census
    timers: dict[int | str, float]  # by pid, or by pool name
    actions: list[Action] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    def wake(self, whom: int | str, at: float | None) -> None:
        if at is not None and at + _AFTER < self.timers.get(whom, inf):
            self.timers[whom] = at + _AFTER

    def passed(self, whom: int | str, deadline: float) -> bool:
        """Whether the deadline has come; if not, there will be a turn when it does."""
        if self.now < deadline:
            self.wake(whom, deadline)
        return self.now >= deadline


@dataclass(slots=True, eq=False)
class Node:
    """A process of a pool. Most fields concern workers only."""

    place: Place
    pool: Pool
    seen_at: float
    figures: dict[Figure, Any] = field(default_factory=dict)  # absent: not read yet. None: unreadable
    read_at: dict[Figure, float] = field(default_factory=dict)
    asked: tuple[Figure, ...] = ()
    said: tuple[str, ...] = ()
    period: float = 0.0
    rss_rate: float = 0.0
    owner: Node | None = None
    members: tuple[Node, ...] = ()  # its descendants
    group: Group | None = None
    levels: tuple[Level, ...] = ()
    job_levels: tuple[Level, ...] = ()
    job_name: str | None = None  # that `job_levels` are for
    offence: Offence | None = None
    offending_since: float = 0.0
    stop: Stop | None = None
    vetoed_until: float = -inf
    ready_at: float | None = None
    booting: bool = False  # by its own word or its runtime's sign, not just by its age
    fresh_rss: int | None = None  # when it became ready
    replaces: bool = False
    born_over: tuple[str, ...] = ()  # the rules that it broke before or on becoming ready
    report: Report | None = None  # the last good one
    job_rate: float = 0.0
    progress_at: float = 0.0
    job: Job | None = None  # the one last seen in it
    job_process_at: float = -inf  # when it last had one
    cpu_mark: tuple[float, float] | None = None
    cpu_percent: float | None = None

    @property
    def process(self) -> Process:
        return self.place.process

    @property
    def pid(self) -> int:
        return self.place.process.pid

    @property
    def role(self) -> Role:
        return self.place.role

    @property
    def rss(self) -> int | None:
        return self.figures.get("rss")

    @property
    def ready(self) -> bool:
        return self.ready_at is not None

    @property
    def draining(self) -> bool:
        return self.report is not None and self.report.draining

    @property
    def leaving(self) -> bool:
        return self.stop is not None or self.draining

    @property
    def job_processes(self) -> list[Node]:
        return [member for member in self.members if member.role is Role.JOB]

    @property
    def has_adapter(self) -> bool:
        runtime = self.pool.config.runtime
        return bool(runtime and runtime.has_adapter(self.report))

    def stop_plan(self, turn: Turn) -> StopPlan:
        if not (runtime := self.pool.config.runtime):
            return StopPlan(STOP)
        seen = turn.census.evidence.kin(self.process, None)
        return runtime.stop_plan(Worker(seen, self.report, self.ready, self.place.ruled, self.has_adapter))

    def seed(self, turn: Turn) -> str:
        return f"{turn.boot_id} {self.pid} {self.process.start}"

    def first_time(self, topic: str) -> bool:
        if topic in self.said:
            return False
        self.said += (topic,)
        return True

    def ask(self, figure: Figure, turn: Turn) -> None:
        if figure not in self.asked:
            self.asked += (figure,)
            runtime = self.pool.config.runtime
            turn.actions.append(Measure(self.process, figure, runtime.marker if runtime else None))

    def has_fresh(self, figure: Figure, period: float, turn: Turn) -> bool:
        """Whether it was read in the current period; if not, it is asked for.

        Periods are counted from one origin, so that the readings of all processes share a wake-up.
        """
        epoch = turn.now // period
        if figure in self.read_at and self.read_at[figure] // period == epoch:
            turn.wake(self.pid, (epoch + 1) * period)
            return True
        self.ask(figure, turn)
        return False


@dataclass(slots=True, eq=False)
class Slot:
    """The place of a recycled worker, until a ready one has taken it."""

    worker: Node
    opened_at: float
    exited_at: float | None = None
    replacement: Node | None = None
    first_filled_at: float | None = None


@dataclass(slots=True, eq=False)
class Group:
    """The workers of one master, or of a pool without masters. Pacing applies to each group."""

    master: Identity | None
    workers: dict[int, Node] = field(default_factory=dict)
    offenders: dict[int, Node] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)
    last_stop_at: float = -inf
    surge: Surge | None = None
    surge_failed_until: float = -inf


@dataclass(eq=False)
class Pool:
    config: PoolConfig
    budget: Budget
    nodes: dict[int, Node] = field(default_factory=dict)
    groups: dict[Identity | None, Group] = field(default_factory=dict)
    futility: Futility = field(default_factory=Futility)
    holds: dict[str, str] = field(default_factory=dict)  # cause -> message
    lifted_at: dict[str, float] = field(default_factory=dict)  # of the holds that are ending
    spared: dict[int, Offence] = field(default_factory=dict)  # because recycling is futile
    unsure: set[int] = field(default_factory=set)
    said: set[str] = field(default_factory=set)
    memory_limit: int | None = None
    memory_limit_due: float = -inf
    empty_since: float | None = -inf

    @property
    def name(self) -> str:
        return self.config.name

    def workers(self) -> list[Node]:
        return [worker for group in list(self.groups.values()) for worker in list(group.workers.values())]

    def first_time(self, topic: str) -> bool:
        known = topic in self.said
        self.said.add(topic)
        return not known

    def problem(self, turn: Turn, kind: str, message: str, topic: str = "") -> None:
        """Count an error. Each topic is logged once: what is wrong for one worker is so for the next."""
        turn.events.append(Problem(self.name, message if self.first_time(topic or kind) else "", kind))
