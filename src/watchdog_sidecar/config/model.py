"""The config, once read. The defaults here are the product's defaults."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from watchdog_sidecar.config.rules import Rule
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
    cmdline: re.Pattern[str] | None = None
    name: str | None = None
    user: int | None = None
    pidfile: str | None = None
    cgroup: re.Pattern[str] | None = None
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
    rules: tuple[Rule, ...] = ()  # of workers and of the pool
    # Job name -> rule key -> levels, where no levels means `off`. The name "" has the pool's own limits.
    jobs: Mapping[str, Mapping[str, tuple[Rule, ...]]] = field(default_factory=dict)
    runaway: float | None = 2.0
    stop: Steps | None = None  # in place of the runtime's
    job_stop: Steps = JOB_STOP
    max_unavailable: Share = Share(1)
    max_defer: float = 10.0
    boot_time: float = 10.0
    surge: bool = False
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
        return self.runtime.adapter.advice if self.runtime and self.runtime.adapter else "Have the worker write one"

    @cached_property
    def uses_percent(self) -> bool:
        of_jobs = (rule for limits in self.jobs.values() for levels in limits.values() for rule in levels)
        return any(rule.percent for rule in (*self.rules, *of_jobs))


@dataclass(frozen=True)
class Config:
    pools: tuple[PoolConfig, ...]
    counter_dir: str
    listen: Address | None = DEFAULT_LISTEN
    interval: float = 1.0
    log_format: str = "text"
    statsd: Address | None = None

    def matches(self) -> list[Match]:
        return [match for pool in self.pools for match in pool.match.walk()]
