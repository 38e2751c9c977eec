"""Prometheus metrics. Labels are pools, fixed words and a few jobs' names, never pids or command lines."""

import time
from collections.abc import Callable, Iterator
from itertools import product
from types import SimpleNamespace

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
    values,
)
from prometheus_client.core import GaugeMetricFamily

from watchdog_sidecar import __version__
from watchdog_sidecar.config.model import Config, PoolConfig
from watchdog_sidecar.config.rules import MANUAL, Rule
from watchdog_sidecar.messages import events
from watchdog_sidecar.report.suspect_metric import SuspectTotals
from watchdog_sidecar.snapshot import PoolView, Snapshot
from watchdog_sidecar.steps import Signal
from watchdog_sidecar.units import DURATION, SIZE

_MIB = 2**20
_MOST_NAMES = 20  # the most names of interrupted jobs that become labels, for each pool


class Metrics:
    def __init__(self, config: Config, dropped_log_lines: Callable[[], int]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        # An app's PROMETHEUS_MULTIPROC_DIR may be in the environment, and would put these among the app's own.
        values.ValueClass = values.MutexValue
        self._dropped_log_lines = dropped_log_lines
        self._registry = registry = CollectorRegistry()
        self.polled_at = 0.0
        self._suspects = SuspectTotals()

        self._by_pool: list[Counter | Histogram] = []
        self._pools: set[str] = set()

        def counter(name: str, text: str, *labels: str) -> Counter:
            self._by_pool.append(metric := Counter(f"watchdog_{name}", text, ["pool", *labels], registry=registry))
            return metric

        def histogram(name: str, text: str, *buckets: float) -> Histogram:
            metric = Histogram(f"watchdog_{name}", text, ["pool"], registry=registry, buckets=buckets)
            self._by_pool.append(metric)
            return metric

        self._recycles = counter("recycles", "Workers and job processes stopped for breaking a rule.", "reason")
        self._violations = counter("violations", "Limits broken, also where the action is log.", "reason")
        self._signals = counter("signals", "Signals sent by stop sequences and for surges.", "signal")
        self._errors = counter("errors", "Things that the watchdog could not read or do.", "kind")
        self._unasked_exits = counter("unasked_exits", "Exits that the watchdog did not cause.", "cause")
        self._jobs = counter("jobs", "Jobs and requests that workers reported as finished.")
        self._interrupted = counter("jobs_interrupted", "Jobs in progress that a stop cut short.")
        self._interrupted_by_name = counter("jobs_interrupted_by_name", "Cut jobs, by route or class.", "name")
        self._interrupted_names: dict[str, set[str]] = {}
        self._trims = counter("trims", "Times that a worker over a limit was asked to give back freed memory, and did.")
        self._trimmed = counter("trimmed_bytes", "Memory that workers gave back in those trims.")
        self._gc_runs = counter("gc_runs", "Garbage collections that adapters ran between requests.")
        self._gc_seconds = counter("gc_seconds", "Time spent in those garbage collections.")
        self._stop_seconds = histogram(
            "stop_duration_seconds", "From the start of a stop to the exit.", 0.1, 0.5, 2, 10, 30, 120, 600, 3600
        )
        self._rss_at_recycle = histogram(
            "recycled_rss_bytes", "RSS of a worker at its recycle.", *(64 * _MIB * 2**n for n in range(8))
        )
        self._jobs_at_recycle = histogram(
            "recycled_jobs", "Jobs that a worker had finished at its recycle.", *(10**n for n in range(7))
        )
        self._age_at_recycle = histogram(
            "recycled_age_seconds", "Age of a worker at its recycle.", 10, 60, 600, 3600, 21600, 86400, 604800
        )
        self.reload_ok = Gauge(
            "watchdog_config_last_reload_successful",
            "Whether the config file is in force.",
            registry=registry,
        )
        self.reload_ok.set(1)
        build = Gauge("watchdog_build_info", "The running version.", ["version"], registry=registry)
        build.labels(__version__).set(1)
        self.declare(config)

    def declare(self, config: Config) -> None:
        """Start each known series at 0, so that its first event shows as an increase."""
        before, self._pools = self._pools, {pool.name for pool in config.pools}
        for removed, family in product(before - self._pools, self._by_pool):
            family.remove_by_labels({"pool": removed})
        for pool in config.pools:
            for reason in _reasons(pool):
                self._recycles.labels(pool.name, reason)
                self._violations.labels(pool.name, reason)
            self._recycles.labels(pool.name, MANUAL.reason)
            steps = {step.name for step in (*pool.usual_stop, *pool.job_stop) if isinstance(step, Signal)}
            for name in sorted(steps | {"KILL"} | ({"TTIN", "TTOU"} if pool.may_surge else set())):
                self._signals.labels(pool.name, name)
            for cause in events.EXIT_CAUSES:
                self._unasked_exits.labels(pool.name, cause)
            for kind in events.ERROR_KINDS:
                self._errors.labels(pool.name, kind)
            for metric in (
                *(self._jobs, self._interrupted, self._trims, self._trimmed, self._gc_runs, self._gc_seconds),
                *(self._stop_seconds, self._rss_at_recycle, self._jobs_at_recycle, self._age_at_recycle),
            ):
                metric.labels(pool.name)

    def take(self, event: events.Event) -> None:
        pool = event.pool
        match event:
            case events.Worked():
                self._jobs.labels(pool).inc(event.jobs)
                if event.gc_runs:
                    self._gc_runs.labels(pool).inc(event.gc_runs)
                    self._gc_seconds.labels(pool).inc(event.gc_seconds)
            case events.Recycled():
                self._recycles.labels(pool, event.reason).inc()
                self._suspects.take(event, time.monotonic())
                for histogram, value in (
                    (self._rss_at_recycle, event.rss),
                    (self._jobs_at_recycle, event.jobs),
                    (self._age_at_recycle, event.age),
                ):
                    if value is not None and event.role == "worker":
                        histogram.labels(pool).observe(value)
            case events.Trimmed():
                self._trims.labels(pool).inc()
                self._trimmed.labels(pool).inc(event.freed)
            case events.Signalled():
                self._signals.labels(pool, event.signal).inc()
            case events.Exited():
                self._stop_seconds.labels(pool).observe(event.seconds)
                self._interrupted.labels(pool).inc(event.interrupted or 0)
                if event.interrupted:
                    self._interrupted_by_name.labels(pool, self._label_for(pool, event.job)).inc(event.interrupted)
            case events.ExitedUnasked():
                self._unasked_exits.labels(pool, event.cause).inc()
            case events.Violated():
                self._violations.labels(pool, event.reason).inc()
            case events.Problem():
                self._errors.labels(pool, event.kind).inc()

    def _label_for(self, pool: str, job: str) -> str:
        names = self._interrupted_names.setdefault(pool, set())
        if job and len(names) < _MOST_NAMES:
            names.add(job)
        return job if job in names else "other"

    def render(self, snapshot: Snapshot) -> bytes:
        """Runs on a scraper's thread."""
        gauges = SimpleNamespace(collect=lambda: self._gauges(snapshot))
        return generate_latest(self._registry) + generate_latest(gauges)

    def _gauges(self, snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
        families = {name: GaugeMetricFamily(f"watchdog_{name}", text, labels=ls) for name, text, *ls in _GAUGES}
        for pool in snapshot.pools:
            for name, labels, value in _pool_gauges(pool, snapshot.dry_run):
                families[name].add_metric([pool.config.name, *labels], value)
        for labels, kept in self._suspects.series(snapshot, time.monotonic()):
            families["leak_suspect_bytes"].add_metric(labels, kept)
        polled = time.time() - (time.monotonic() - self.polled_at) if self.polled_at else 0
        families["last_poll_timestamp_seconds"].add_metric([], polled)
        families["log_lines_dropped"].add_metric([], self._dropped_log_lines())
        yield from families.values()


_GAUGES = (
    ("workers", "Workers being watched.", "pool"),
    ("workers_ready", "Workers that are ready and not stopping.", "pool"),
    ("workers_lingering", "Workers that finish their work while a spare serves in their place.", "pool"),
    ("job_oldest_seconds", "Age of the oldest job or request in progress.", "pool"),
    ("worker_rss_max_bytes", "RSS of the largest worker.", "pool"),
    ("pool_rss_bytes", "RSS of masters, workers and descendants, shared pages counted for each.", "pool"),
    ("pool_held", "1 while recycles are held for this cause.", "pool", "cause"),
    ("pool_paused", "1 while the pool is paused by hand.", "pool"),
    ("pool_observing", "1 while the pool is judged but never signalled: `mode: observe`, or a dry run.", "pool"),
    ("rule_blind", "1 while this rule has not been judged for long.", "pool", "reason"),
    ("leak_suspect_bytes", "Memory that a job kept, in running workers and in the last hour's.", "pool", "suspect"),
    ("limit_bytes", "The upper end of a memory limit.", "pool", "reason"),
    ("limit_seconds", "The upper end of a time limit.", "pool", "reason"),
    ("limit", "The upper end of any other limit.", "pool", "reason"),
    ("last_poll_timestamp_seconds", "When the loop last went round."),
    ("log_lines_dropped", "Log lines dropped because nothing read the log."),
)


def _reasons(pool: PoolConfig) -> list[str]:
    reasons = {rule.kind.reason for name in pool.jobs for rule in _rules(pool, name)}
    return sorted(reasons | ({"hard_pool_memory"} if pool.has_backstop else set()))


def _rules(pool: PoolConfig, job_name: str) -> list[Rule]:
    of_jobs = pool.job_rules(job_name, pool.forks_jobs)
    return [*pool.rules, *(rule for levels in of_jobs.values() for rule in levels)]


def _pool_gauges(pool: PoolView, dry_run: bool) -> Iterator[tuple[str, list[str], float]]:
    yield "workers", [], pool.workers
    yield "workers_ready", [], pool.serving
    yield "workers_lingering", [], pool.lingering
    yield "job_oldest_seconds", [], pool.oldest_job_seconds
    yield "worker_rss_max_bytes", [], pool.largest_rss
    yield "pool_rss_bytes", [], pool.rss
    for cause in events.HOLD_CAUSES:
        yield "pool_held", [cause], cause in pool.holds
    yield "pool_paused", [], pool.paused_for > 0
    yield "pool_observing", [], dry_run or pool.config.observes
    for reason in sorted({*_reasons(pool.config), *pool.blind}):
        yield "rule_blind", [reason], reason in pool.blind
    limits = {}
    # If a rule has several levels, the lowest one that acts is written last, and so is the one exported.
    for rule in sorted(_rules(pool.config, ""), key=lambda rule: (rule.log_only, rule.high), reverse=True):
        if mark := rule.scaled(rule.high, pool.ceiling):
            limits[rule.kind] = mark
    for kind, limit in sorted(limits.items(), key=lambda entry: entry[0].reason):
        yield {SIZE: "limit_bytes", DURATION: "limit_seconds"}.get(kind.unit, "limit"), [kind.reason], limit
