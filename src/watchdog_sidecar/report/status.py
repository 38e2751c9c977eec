"""What a running watchdog says of itself (docs/status.md). Command lines can hold passwords, and stay out."""

import json
import time
from collections import Counter, deque
from math import inf
from typing import Any

from watchdog_sidecar import __version__
from watchdog_sidecar.messages.events import Event, Exited, Recycled
from watchdog_sidecar.policy import leaks
from watchdog_sidecar.policy.engine import Policy
from watchdog_sidecar.policy.levels import Level
from watchdog_sidecar.policy.state import Node, Pool
from watchdog_sidecar.report.history import History
from watchdog_sidecar.report.server import Reply, Routes
from watchdog_sidecar.report.status_page import render_page
from watchdog_sidecar.report.status_words import SHOWN_WORKERS, Row

MAX_RECYCLES = 50


class Status:
    """`take` and `sample` run in the loop. The rest runs on clients' threads, and copies what the loop may change."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._started = time.monotonic()
        self._recycles: deque[tuple[float, Row]] = deque(maxlen=MAX_RECYCLES)
        self._counts: dict[str, Counter[str]] = {}
        self._histories: dict[Pool, tuple[tuple[int, int], dict[Node, History]]] = {}
        self._second = -1
        self.routes: Routes = {
            "/": lambda: self._page(SHOWN_WORKERS),
            "/all": lambda: self._page(None),
            "/status.json": self._json,
        }

    def take(self, event: Event) -> None:
        if isinstance(event, Recycled):
            node = self._policy.roster.nodes.get(event.pid)
            row = {key: getattr(event, key) for key in ("pool", "pid", "role", "reason", "rss", "jobs")} | {
                "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                "age": round(event.age, 1),
                "offence": str(node.stop.offence) if node and node.stop else event.reason,
                "suspects": _suspects([node] if node else []),
                "stop_seconds": None,
                "interrupted": None,
            }
            self._recycles.appendleft((time.monotonic(), row))
            self._counts.setdefault(event.pool, Counter())[event.reason] += 1
        elif isinstance(event, Exited):
            stopped = next((row for _, row in self._recycles if row["pid"] == event.pid), {})
            stopped.update(stop_seconds=round(event.seconds, 3), interrupted=event.interrupted)

    def sample(self, now: float) -> None:
        if int(now) != self._second:
            self._second = int(now)
            self._histories = {pool: self._sample(pool, now) for pool in self._policy.pools.values()}

    def _sample(self, pool: Pool, now: float) -> tuple[tuple[int, int], dict[Node, History]]:
        state = pool.budget.rss_total, len(pool.nodes)
        last_state, known = self._histories.get(pool, (None, {}))
        if state == last_state:
            return state, known
        histories = {}
        for worker in pool.workers():
            history = histories[worker] = known.get(worker) or History()
            if (rss := worker.rss) and rss != history.rss:
                history.note(now - worker.process.started, rss)
        return state, histories

    def snapshot(self, most_workers: int | None = None) -> Row:
        now = time.monotonic()
        recycles = [{**row, "ago": round(now - at, 1)} for at, row in self._recycles.copy()]
        pools = list(self._policy.pools.values())
        return {
            "version": __version__,
            "uptime": round(now - self._started, 1),
            "dry_run": self._policy.dry_run,
            "pools": [self._pool(pool, recycles, most_workers, now) for pool in pools],
            "recycles": recycles,
        }

    def _pool(self, pool: Pool, recycles: list[Row], most_workers: int | None, now: float) -> Row:
        workers = sorted(pool.workers(), key=_urgency, reverse=True)
        _, histories = self._histories.get(pool, (None, {}))
        # A worker that is stopping is among the recycles already.
        earlier = [leaks.Suspect(**one) for row in recycles if row["pool"] == pool.name for one in row["suspects"]]
        return {
            "name": pool.name,
            "runtime": pool.config.runtime and pool.config.runtime.name,
            "worker_count": len(workers),
            "ready": sum(worker.ready and not worker.leaving for worker in workers),
            "rss": pool.budget.rss_total,
            "memory": _memory(pool.budget.levels, pool.budget.rss_total),
            "recycles": dict(self._counts.get(pool.name, {})),
            "holds": [{"cause": cause, "message": message} for cause, message in sorted(pool.holds.items())],
            "suspects": _suspects([worker for worker in workers if not worker.stop], *earlier),
            "workers": [_worker(worker, histories.get(worker), now) for worker in workers[:most_workers]],
        }

    def _page(self, most_workers: int | None) -> Reply:
        return 200, "text/html; charset=utf-8", render_page(self.snapshot(most_workers)).encode(errors="replace")

    def _json(self) -> Reply:
        return 200, "application/json", json.dumps(self.snapshot(), separators=(",", ":")).encode()


def _suspects(nodes: list[Node], *earlier: leaks.Suspect) -> list[Row]:
    found = [suspect for node in nodes if node.report and node.report.kept for suspect in leaks.suspects(node)]
    return [suspect._asdict() for suspect in leaks.worst_first([*found, *earlier])]


def _memory(levels: tuple[Level, ...], rss: int | None, fresh_rss: int | None = None) -> Row | None:
    """The memory limit that is nearest to being broken; one that only logs, where there is no other."""
    rows: list[tuple[bool, float, Row]] = []
    for level in levels:
        kind, used, limit = level.rule.kind, level.value, level.limit
        if kind.gauge == "growth" and limit and fresh_rss:
            used, limit = rss, limit * fresh_rss
        elif not kind.is_memory or not limit:
            continue
        # PSS and USS are not read while RSS proves the limit safe.
        at_most = kind.gauge not in ("rss", "growth") and used is not None and used <= limit and used >= (rss or inf)
        row = {"rule": kind.key, "used": used and round(used), "at_most": at_most, "limit": round(limit)}
        rows.append((not level.rule.log_only, (used or 0) / limit, row))
    return max(rows, key=lambda entry: entry[:2])[2] if rows else None


def _urgency(worker: Node) -> tuple[bool, float, int]:
    memory = _memory(worker.levels, worker.rss, worker.fresh_rss)
    fullness = (memory["used"] or 0) / memory["limit"] if memory else 0
    return bool(worker.leaving or worker.offence or not worker.ready), fullness, worker.rss or 0


def _limit(worker: Node, key: str) -> Any:
    limits = (level.limit for level in worker.levels if level.rule.kind.key == key and not level.rule.log_only)
    return min((round(limit, 1) for limit in limits if limit), default=None)


def _state(worker: Node) -> str:
    if worker.leaving:
        return "stopping"
    return "due" if worker.offence else "ready" if worker.ready else "booting"


def _worker(worker: Node, history: History | None, now: float) -> Row:
    report, stop, age = worker.report, worker.stop, now - worker.process.started
    offence = stop.offence if stop else worker.offence
    return {
        "pid": worker.pid,
        "state": _state(worker),
        "broken": offence and offence.rule.kind.key,
        "rss": worker.rss,
        "memory": _memory(worker.levels, worker.rss, worker.fresh_rss),
        "history": history.points(age) if history else [],
        "age": round(age, 1),
        "max_age": _limit(worker, "max_age"),
        "jobs": report and report.jobs,
        "max_jobs": _limit(worker, "max_jobs"),
        "busy": report and report.busy,
        "suspects": _suspects([worker]),
    }
