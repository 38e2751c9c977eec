"""The config, once read. The defaults here are the product's defaults."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from watchdog_sidecar.config.patterns import Pattern
from watchdog_sidecar.config.rules import KINDS, Rule
from watchdog_sidecar.messages.actions import Hook
from watchdog_sidecar.runtimes.model import JOB_STOP, STOP, Runtime
from watchdog_sidecar.steps import Steps

Address = tuple[str, int]
DEFAULT_LISTEN: Address = ("127.0.0.1", 10393)


def show_address(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Match:
    cmdline: Pattern | None = None
    name: str | None = None
    user: int | None = None
    pidfile: str | None = None
    cgroup: Pattern | None = None
    parent: "Match | None" = None
    exclude: "Match | None" = None

    def walk(self) -> "Iterator[Match]":
        yield self
        for nested in (self.parent, self.exclude):
            if nested:
                yield from nested.walk()


@dataclass(frozen=True)
class Share:
    """A number of workers, or a percentage of them."""

    amount: float
    percent: bool = False

    def of(self, workers: int) -> int:
        return max(1, int(workers * self.amount / 100 if self.percent else self.amount))

    @property
    def is_all(self) -> bool:
        return self.percent and self.amount == 100

    def __str__(self) -> str:
        return f"{self.amount:g}{'%' if self.percent else ''}"


@dataclass(frozen=True)
class PoolConfig:
    name: str
    runtime: Runtime | None = None
    match: Match = Match()
    select: str = "auto"
    allow_pid1: bool = False
    rules: tuple[Rule, ...] = ()  # the rules on workers and on the whole pool
    # Job name -> rule key -> levels, where no levels means `off`. The name "" has the pool's own limits.
    jobs: Mapping[str, Mapping[str, tuple[Rule, ...]]] = field(default_factory=dict)
    runaway: float | None = 2.0
    stop: Steps | None = None  # overrides the runtime's stop sequence
    job_stop: Steps = JOB_STOP
    max_unavailable: Share = Share(1)
    max_defer: float = 10.0
    boot_time: float = 10.0
    surge: bool | None = None  # None is `auto`
    observes: bool = False  # `mode: observe`
    evict: bool = False
    trim: bool = True
    explain: bool = True
    before: Hook | None = None
    after: Hook | None = None

    @property
    def usual_stop(self) -> Steps:
        return self.stop or (self.runtime.stop if self.runtime else STOP)

    @property
    def forks_jobs(self) -> bool:
        return bool(self.runtime and self.runtime.job_processes)

    @property
    def adapter_advice(self) -> str:
        adapter = self.runtime and self.runtime.adapter
        return adapter.advice if adapter else "Have the worker write a counter file"

    @property
    def may_surge(self) -> bool:
        return self.surge is not False and not self.evict and bool(self.runtime and self.runtime.spare)

    @cached_property
    def written_job_rules(self) -> tuple[Rule, ...]:
        return tuple(rule for limits in self.jobs.values() for levels in limits.values() for rule in levels)

    @cached_property
    def uses_percent(self) -> bool:
        return any(rule.percent for rule in (*self.rules, *self.written_job_rules))

    @cached_property
    def shares_a_limit(self) -> bool:
        """Whether a worker can be stopped for memory that it does not hold alone."""
        return self.has_backstop or any(rule.kind.scope == "pool" and not rule.log_only for rule in self.rules)

    @cached_property
    def has_backstop(self) -> bool:
        """Whether the watchdog sends KILL just before the kernel would. Percentage limits imply this backstop."""
        return bool(self.runaway) and any(rule.percent and not rule.log_only for rule in self.rules)

    @property
    def has_hard_limits(self) -> bool:
        return self.has_backstop or any(rule.kind.is_hard and not rule.log_only for rule in self.rules)

    @cached_property
    def implied_job_rules(self) -> dict[Rule, Rule]:
        """The default `max_job_rss` levels for a job's process, each mapped to the worker's rule that it comes from."""
        implied = {}
        for rule in self.rules:
            if self.runaway and rule.kind.key in ("max_rss", "max_pss", "max_uss") and not rule.log_only:
                if rule.percent and rule.high * self.runaway > 100:
                    continue
                kind, limit = KINDS["max_job_rss"], rule.high * self.runaway
                implied[replace(rule, kind=kind, low=limit, high=limit, swap=False, descendants=False)] = rule
        return implied

    @cached_property
    def rules_on_forks(self) -> tuple[Rule, ...]:
        """All the rules that measure a job's process, apart from the limits on the whole pool."""
        of_workers = (rule for rule in self.rules if rule.descendants or rule.kind.key == "hard_rss")
        return (*of_workers, *self.written_job_rules, *self.implied_job_rules)

    def job_rules(self, name: str, own_process: bool) -> dict[str, tuple[Rule, ...]]:
        """The limits of the jobs of one name, by key."""
        rules = {**self.jobs.get("", {}), **self.jobs.get(name, {})}
        if own_process and self.implied_job_rules:
            rules.setdefault("max_job_rss", tuple(self.implied_job_rules))
        return rules


@dataclass(frozen=True)
class Config:
    pools: tuple[PoolConfig, ...]
    counter_dir: str
    listen: Address | None = DEFAULT_LISTEN
    interval: float = 1.0
    log_format: str = "text"
    statsd: Address | None = None
    state_dir: str | None = None
    pod: str = ""  # the name of the Kubernetes pod that this runs in, if any

    def matches(self) -> list[Match]:
        return [match for pool in self.pools for match in pool.match.walk()]
