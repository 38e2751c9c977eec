"""What a running watchdog says of itself (docs/status.md). Command lines can hold passwords, and stay out."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, Literal

from watchdog_sidecar import __version__
from watchdog_sidecar.config.model import Config
from watchdog_sidecar.messages.suspects import Suspect, suspects_in, worst_first
from watchdog_sidecar.report.attention import attention
from watchdog_sidecar.report.listing import oldest_job
from watchdog_sidecar.report.observing import Observer
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.server import Reply, Routes
from watchdog_sidecar.report.status_page import render_page
from watchdog_sidecar.report.status_words import NEAR, SHOWN_WORKERS, Row, fullness
from watchdog_sidecar.snapshot import LimitView, PoolView, ProcessView, Snapshot

STALLED_AFTER = 10.0  # seconds beyond the interval, after which the loop counts as stalled
_OBSERVED_EVERY = 10  # seconds, or this many intervals if an interval is under a second
_SUSPECTED_FOR = 86400  # seconds that a suspect stays listed after the last recycle that named it


class Status:
    """Runs on clients' threads."""

    def __init__(self, snapshot: Callable[[], Snapshot], recent: RecentRecycles) -> None:
        self._snapshot, self._recent = snapshot, recent
        self._started = time.monotonic()
        self._observer, self._observe_at = Observer(), -inf
        self._tended_at, self._interval = inf, 0.0
        self.config_error = ""  # why the file on disk is not in force
        self.routes: Routes = {
            "/": partial(self._page, SHOWN_WORKERS),
            "/all": partial(self._page, None),
            "/status.json": self._json,
            "/status.css": _file("status.css", "text/css"),
            "/status.js": _file("status.js", "text/javascript"),
        }

    def tend(self, now: float, config: Config, snapshot: Callable[[Literal["observed"]], Snapshot]) -> None:
        """Runs in the loop, once an interval."""
        self._tended_at, self._interval = time.monotonic(), config.interval
        if now >= self._observe_at:
            self._observe_at = now + _OBSERVED_EVERY * min(config.interval, 1)
            oom_killed = {row["pid"] for row in self._recent.exits if row["cause"] == "oom"}
            self._observer.take(snapshot("observed"), oom_killed)

    def describe(self, most_workers: int | None = None) -> Row:
        snapshot = self._snapshot()
        uptime = time.monotonic() - self._started
        recycles = list(map(_dated, self._recent.recycles))
        leaving = {worker.pid for pool in snapshot.pools for worker in pool.processes if worker.leaving}
        for row in recycles:  # a stop from before a restart may have ended while nothing watched
            row["under_way"] = row["stop_seconds"] is None and (row["ago"] <= uptime or row["pid"] in leaving)
        status = {
            "version": __version__,
            "uptime": round(uptime, 1),
            "dry_run": snapshot.dry_run,
            "config_error": self.config_error or None,
            "pools": [self._pool(pool, snapshot.dry_run, recycles, most_workers) for pool in snapshot.pools],
            "recycles": recycles,
            "exits": list(map(_dated, self._recent.exits)),
        }
        silence = time.monotonic() - self._tended_at
        stalled_for = silence if silence > self._interval + STALLED_AFTER else 0
        unlisted = [row | {"ago": time.time() - row["at"]} for row in self._recent.unlisted]
        return {"attention": attention(snapshot, status, unlisted, stalled_for), **status}

    def _pool(self, pool: PoolView, dry_run: bool, recycles: list[Row], most_workers: int | None) -> Row:
        name = pool.config.name
        workers = [(one, _memory(one.limits, one.rss, one.baseline)) for one in pool.processes]
        workers.sort(key=lambda pair: _urgency(*pair), reverse=True)
        observing = dry_run or pool.config.observes
        findings = self._observer.findings.get(name) if observing else None
        return {
            "name": name,
            "runtime": pool.config.runtime and pool.config.runtime.name,
            "worker_count": pool.workers,
            "ready": pool.serving,
            "over_limit": sum(bool(one.broken) for one in pool.processes),
            "rss": pool.rss,
            "memory": _memory(pool.limits, pool.rss),
            "recycles": dict(self._recent.counts.get(name, {})),
            "holds": [{"cause": cause, "message": message} for cause, message in sorted(pool.holds.items())],
            "blind": [{"reason": reason, "message": message} for reason, message in sorted(pool.blind.items())],
            "pause": {"seconds": round(pool.paused_for, 1), "all": pool.pauses_hard_limits}
            if pool.paused_for
            else None,
            "observing": observing,
            "observed": findings and findings | {"due": sum(one.state == "due" for one in pool.processes)},
            "suspects": _suspects(pool, [row for row in recycles if row["pool"] == name]),
            "workers": [_worker(*pair) for pair in workers[:most_workers]],
        }

    def _page(self, most_workers: int | None) -> Reply:
        page = render_page(self.describe(most_workers), everything=most_workers is None)
        return 200, "text/html; charset=utf-8", page.encode(errors="replace")

    def _json(self) -> Reply:
        return 200, "application/json", json.dumps(self.describe(), separators=(",", ":")).encode()


def _file(name: str, content_type: str) -> Callable[[], Reply]:
    content = Path(__file__).with_name(name).read_bytes()
    return lambda: (200, f"{content_type}; charset=utf-8", content)


def _dated(row: Row) -> Row:
    when = {
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(row["at"])),
        "ago": round(time.time() - row["at"], 1),
    }
    return {key: value for key, value in row.items() if key != "at"} | when


def _suspects(pool: PoolView, recycles: list[Row]) -> list[Row]:
    """The pool's leak suspects, each with the time since it was last named.

    That is 0 while a running worker names it.
    """
    found, last_named = list(pool.suspects), {one.name: 0 for one in pool.suspects}
    for row in recycles:
        for one in row["suspects"] if row["ago"] < _SUSPECTED_FOR else ():
            found.append(Suspect(**one))
            last_named.setdefault(one["name"], row["ago"])
    return [asdict(one) | {"ago": last_named[one.name]} for one in worst_first(found)]


def _memory(limits: tuple[LimitView, ...], rss: int | None, baseline: int | None = None) -> Row | None:
    """The memory limit that is nearest to being broken. A limit that only logs is chosen only if there is no other."""
    rows: list[Row] = []
    for limit in limits:
        rule, kind, used, mark = limit.rule, limit.rule.kind, limit.value, limit.mark
        if kind.gauge == "growth" and mark and baseline:
            used, mark = rss, mark * baseline
        elif not kind.is_memory or not mark or kind.scope == "job":
            continue
        of_cgroup = kind.scope == "pool" and rule.percent
        # PSS and USS are not read while RSS proves the limit safe.
        unread = kind.gauge not in ("rss", "growth") and used is not None and (rss or inf) <= used <= mark
        rows.append(
            {
                "rule": kind.key,
                "used": used and round(used),
                "at_most": unread and not of_cgroup,
                "limit": round(mark),
                "log_only": rule.log_only,
                "with": "cgroup" if of_cgroup else "descendants" if rule.descendants else "swap" if rule.swap else None,
            }
        )
    return max(rows, key=lambda row: (not row["log_only"], fullness(row)), default=None)


def _urgency(worker: ProcessView, memory: Row | None) -> tuple[bool, bool, float, int]:
    share = fullness(memory)
    return (
        worker.state in ("killed", "stuck"),
        bool(worker.broken) or worker.may_hang or share > NEAR,
        share,
        worker.rss or 0,
    )


def _mark(worker: ProcessView, key: str) -> Any:
    marks = (limit.mark for limit in worker.limits if limit.rule.kind.key == key and not limit.rule.log_only)
    return min((round(mark, 1) for mark in marks if mark), default=None)


def _worker(worker: ProcessView, memory: Row | None) -> Row:
    report = worker.report
    if memory and memory["with"] == "descendants" and worker.family_history:
        memory = memory | {"history": worker.family_history.points(worker.age)}
    return {
        "pid": worker.pid,
        "state": "stopping" if worker.leaving else worker.state,
        "killed": worker.state == "killed",
        "stuck": worker.state == "stuck",
        "lingering": worker.state == "lingering",
        "broken": worker.broken,
        "logged": [
            limit.rule.kind.key
            for limit in worker.limits
            if limit.rule.log_only and limit.mark and (limit.value or 0) > limit.mark
        ],
        "pending": [
            {"rule": limit.rule.kind.key, "seconds": round(limit.over_for, 1), "for": limit.rule.held_for or None}
            for limit in worker.limits
            if limit.over_for is not None and not limit.rule.log_only and not worker.broken
        ],
        "held": worker.held or None,
        "wait": worker.wait and asdict(worker.wait) | {"seconds": round(worker.wait.seconds, 1)},
        "unsafe": worker.unsafe or None,
        "rss": worker.rss,
        "memory": memory,
        "history": worker.history.points(worker.age) if worker.history else [],
        "age": round(worker.age, 1),
        "max_age": _mark(worker, "max_age"),
        "jobs": report and report.jobs,
        "max_jobs": _mark(worker, "max_jobs"),
        "busy": report and report.busy,
        "oldest_job": oldest_job(worker),
        "suspects": list(map(asdict, suspects_in(report))),
    }
