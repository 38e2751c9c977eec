"""What a running watchdog says of itself (docs/status.md). Command lines can hold passwords, and stay out."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from math import inf
from typing import Any, Literal

from watchdog_sidecar import __version__
from watchdog_sidecar.config.model import Config
from watchdog_sidecar.messages.suspects import Suspect, suspects_in, worst_first
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.server import Reply, Routes
from watchdog_sidecar.report.status_page import render_page
from watchdog_sidecar.report.status_words import SHOWN_WORKERS, Row
from watchdog_sidecar.snapshot import LimitView, PoolView, ProcessView, Snapshot


class Status:
    """Runs on clients' threads."""

    def __init__(self, snapshot: Callable[[], Snapshot], recent: RecentRecycles) -> None:
        self._snapshot, self._recent = snapshot, recent
        self._started = time.monotonic()
        self.config_error = ""  # why the file on disk is not in force
        self.routes: Routes = {
            "/": lambda: self._page(SHOWN_WORKERS),
            "/all": lambda: self._page(None),
            "/status.json": self._json,
        }

    def tend(self, now: float, config: Config, snapshot: Callable[[Literal["workers"]], Snapshot]) -> None:
        """Runs in the loop, once an interval."""

    def describe(self, most_workers: int | None = None) -> Row:
        snapshot, recycles = self._snapshot(), list(map(_recycle, self._recent.rows))
        return {
            "version": __version__,
            "uptime": round(time.monotonic() - self._started, 1),
            "dry_run": snapshot.dry_run,
            "pools": [self._pool(pool, recycles, most_workers) for pool in snapshot.pools],
            "recycles": recycles,
        }

    def _pool(self, pool: PoolView, recycles: list[Row], most_workers: int | None) -> Row:
        name, workers = pool.config.name, sorted(pool.processes, key=_urgency, reverse=True)
        earlier = [Suspect(**one) for row in recycles if row["pool"] == name for one in row["suspects"]]
        # A worker that is stopping is among the recycles already.
        staying = (worker for worker in workers if worker.state not in ("stopping", "killed", "stuck"))
        return {
            "name": name,
            "runtime": pool.config.runtime and pool.config.runtime.name,
            "worker_count": pool.workers,
            "ready": pool.serving,
            "rss": pool.rss,
            "memory": _memory(pool.limits, pool.rss),
            "recycles": dict(self._recent.counts.get(name, {})),
            "holds": [{"cause": cause, "message": message} for cause, message in sorted(pool.holds.items())],
            "blind": [{"reason": reason, "message": message} for reason, message in sorted(pool.blind.items())],
            "suspects": _suspects([*(one for worker in staying for one in suspects_in(worker.report)), *earlier]),
            "workers": list(map(_worker, workers[:most_workers])),
        }

    def _page(self, most_workers: int | None) -> Reply:
        return 200, "text/html; charset=utf-8", render_page(self.describe(most_workers)).encode(errors="replace")

    def _json(self) -> Reply:
        return 200, "application/json", json.dumps(self.describe(), separators=(",", ":")).encode()


def _recycle(row: Row) -> Row:
    when = {
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(row["at"])),
        "ago": round(time.time() - row["at"], 1),
    }
    return {key: value for key, value in row.items() if key != "at"} | when


def _suspects(found: Iterable[Suspect]) -> list[Row]:
    return list(map(asdict, worst_first(found)))


def _memory(limits: tuple[LimitView, ...], rss: int | None, baseline: int | None = None) -> Row | None:
    """The memory limit that is nearest to being broken; one that only logs, where there is no other."""
    rows: list[tuple[bool, float, Row]] = []
    for limit in limits:
        kind, used, mark = limit.rule.kind, limit.value, limit.mark
        if kind.gauge == "growth" and mark and baseline:
            used, mark = rss, mark * baseline
        elif not kind.is_memory or not mark or kind.scope == "job":
            continue
        # PSS and USS are not read while RSS proves the limit safe.
        at_most = kind.gauge not in ("rss", "growth") and used is not None and used <= mark and used >= (rss or inf)
        row = {"rule": kind.key, "used": used and round(used), "at_most": at_most, "limit": round(mark)}
        rows.append((not limit.rule.log_only, (used or 0) / mark, row))
    return max(rows, key=lambda entry: entry[:2])[2] if rows else None


def _urgency(worker: ProcessView) -> tuple[bool, float, int]:
    memory = _memory(worker.limits, worker.rss, worker.baseline)
    fullness = (memory["used"] or 0) / memory["limit"] if memory else 0
    return worker.state != "ready", fullness, worker.rss or 0


def _mark(worker: ProcessView, key: str) -> Any:
    marks = (limit.mark for limit in worker.limits if limit.rule.kind.key == key and not limit.rule.log_only)
    return min((round(mark, 1) for mark in marks if mark), default=None)


def _worker(worker: ProcessView) -> Row:
    report = worker.report
    return {
        "pid": worker.pid,
        "state": "stopping" if worker.leaving else worker.state,
        "broken": worker.broken,
        "rss": worker.rss,
        "memory": _memory(worker.limits, worker.rss, worker.baseline),
        "history": worker.history.points(worker.age) if worker.history else [],
        "age": round(worker.age, 1),
        "max_age": _mark(worker, "max_age"),
        "jobs": report and report.jobs,
        "max_jobs": _mark(worker, "max_jobs"),
        "busy": report and report.busy,
        "suspects": _suspects(suspects_in(report)),
    }
