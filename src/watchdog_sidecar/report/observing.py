"""What is learnt of the pools that are judged but never signalled: those in `mode: observe`, and all in a dry run."""

from collections.abc import Container, Sequence

from watchdog_sidecar.report.forecast import HOUR, Limits, present_limits, recycles_per_hour, unforeseen_rules
from watchdog_sidecar.report.growth import Track, median
from watchdog_sidecar.report.status_words import Row
from watchdog_sidecar.report.suggestion import Suggestion, suggest
from watchdog_sidecar.snapshot import PoolView, Snapshot

_STILL_FRESH = 300.0  # a worker up to this old when the watchdog starts still counts as fresh
_MAX_GONE = 100
_GONE_KEPT_FOR = 3 * HOUR  # or as long as the worker was watched. After a deploy, old workers must age out


class Observer:
    """Only the loop calls `take`. It replaces `findings`, so clients' threads can read them at any time."""

    def __init__(self) -> None:
        self.findings: dict[str, Row] = {}
        self._pools: dict[str, _Observed] = {}
        self._began: float | None = None

    def take(self, observed: Snapshot, oom_killed: Container[int]) -> None:
        now = observed.now
        self._began = now if self._began is None else self._began
        names = [pool.config.name for pool in observed.pools]
        self._pools = {name: self._pools.get(name) or _Observed() for name in names}
        findings = {}
        for name, pool in zip(names, observed.pools, strict=True):
            self._pools[name].take(pool, now, now - self._began + _STILL_FRESH, oom_killed)
            findings[name] = self._pools[name].findings(pool)
        self.findings = findings


class _Observed:
    def __init__(self) -> None:
        self._living: dict[int, Track] = {}
        self._gone: list[Track] = []
        self._highest: Track | None = None  # the exited worker with the highest peak, so a rare spike is remembered
        self._watched = 0.0  # seconds watched while the pool had workers
        self._taken_at: float | None = None
        self._counts: dict[int, int] = {}
        self._jobs: int | None = None

    def take(self, pool: PoolView, now: float, fresh_up_to: float, oom_killed: Container[int]) -> None:
        before, self._living = self._living, {}
        for worker in pool.processes:
            if not worker.rss or worker.baseline is None:  # it is still booting
                continue
            if worker.pid in before and worker.age >= before[worker.pid].age:
                track = before.pop(worker.pid)
            else:
                track = Track(worker.age, worker.baseline if worker.age <= fresh_up_to else None)
            track.note(worker, worker.rss)
            self._living[worker.pid] = track
        for pid, track in before.items():
            track.gone_at, track.oom_killed = now, pid in oom_killed
            if track.fresh is not None:
                self._gone.append(track)
                if not track.oom_killed and track.peak >= (self._highest or track).peak:
                    self._highest = track
        self._gone = [
            track
            for track in self._gone[-_MAX_GONE:]
            if now - (track.gone_at or now) < max(_GONE_KEPT_FOR, track.watched)
        ]
        self._count_jobs(pool)
        if self._living and self._taken_at is not None:
            self._watched += now - self._taken_at
        self._taken_at = now

    def _count_jobs(self, pool: PoolView) -> None:
        counts = {worker.pid: worker.report.jobs for worker in pool.processes if worker.report}
        if counts:
            # What the first workers had done before the watching began does not count.
            before = self._counts if self._taken_at is not None else counts
            self._jobs = (self._jobs or 0) + sum(max(jobs - before.get(pid, 0), 0) for pid, jobs in counts.items())
        self._counts = counts

    def findings(self, pool: PoolView) -> Row:
        tracks = [*self._gone, *self._living.values()]
        fresh = [track.fresh for track in tracks if track.fresh]
        highest = [self._highest] if self._highest and not self._highest.growth else []
        suggestion = suggest([*tracks, *highest], self._watched, self._jobs)
        return {
            "seconds": round(self._watched),
            "fresh_rss": round(median(fresh)) if fresh else None,
            **_growth(tracks),
            "recycles_per_hour": _rate(tracks, present_limits(pool, tracks)),
            "unforeseen": unforeseen_rules(pool),
            "suggestion": _suggestion(suggestion, pool, tracks) if isinstance(suggestion, Suggestion) else None,
            "missing": suggestion if isinstance(suggestion, str) else None,
        }


def _growth(tracks: Sequence[Track]) -> Row:
    """Each worker weighs as much as the time that it was watched."""
    time = grown = jobs = grown_in_jobs = 0.0
    for track in tracks:
        if track.trend:
            time += track.watched
            grown += track.growth * track.watched
            if track.trend.job_rate:
                jobs += track.trend.job_rate * track.watched
                grown_in_jobs += track.growth * track.watched
    return {
        "growth_per_hour": round(grown / time * HOUR) if time else None,
        "growth_per_job": round(grown_in_jobs / jobs) if jobs else None,
    }


def _rate(tracks: Sequence[Track], limits: Limits) -> float | None:
    rate = recycles_per_hour(tracks, limits) if tracks else None
    return rate and round(rate, 4)


def _suggestion(suggestion: Suggestion, pool: PoolView, tracks: Sequence[Track]) -> Row:
    config = pool.config
    return {
        "rule": "max_rss",
        "low": suggestion.low,
        "high": suggestion.high,
        "why": suggestion.why,
        "recycles_per_hour": _rate(tracks, Limits(peak=(suggestion.low + suggestion.high) / 2)),
        # Jobs' own processes are not observed, and `max_rss` implies a limit for them.
        "limits_jobs": bool(config.forks_jobs and config.runaway and "max_job_rss" not in config.jobs.get("", {})),
        "fits": _fits(pool, suggestion.high),
    }


def _fits(pool: PoolView, size: int) -> bool | None:
    """Whether each cgroup has room for all its workers at `size`. None if no cgroup is known."""
    cgroups = {worker.cgroup.name: worker.cgroup for worker in pool.processes if worker.cgroup}
    sizes: dict[str, list[int]] = {name: [] for name in cgroups}
    for worker in pool.processes:
        if worker.cgroup:
            sizes[worker.cgroup.name].append(worker.rss or 0)
    for name, cgroup in cgroups.items():
        used_by_others = max(cgroup.used - sum(sizes[name]), 0)
        if used_by_others + size * len(sizes[name]) > cgroup.ceiling:
            return False
    return True if cgroups else None
