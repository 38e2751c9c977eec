"""The queue rows: six workers, bursts of short jobs, and two jobs that outlast every timed wait of a stop.

Workers with an adapter start through DIR/exec, in an environment that lacks the package.
"""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from harness.loss.rows import Mode, Result, Row
from harness.queue_load import QueueLoad
from harness.queues import RQ, Celery, Queue, Resque
from harness.sandbox import Sandbox, alive
from harness.waiting import wait_for
from harness.watchdog import Watchdog

WORKERS = 6
LONG_JOBS = (40, 40)
BUILT_IN_JOBS = 10
# The count stops workers in the middle of a burst; the age stops idle ones, and those with a long job.
LIMITS = {"max_jobs": "3..12", "max_age": "3s..6s"}

# Each starts the workers as children of one process, and returns their queue and `match`.
Started = tuple[Queue, dict]


def resque(fork_per_job: str, adapter: bool, sandbox: Sandbox, mode: Mode) -> Started:
    queue = Resque(sandbox)
    return queue, queue.supervise(WORKERS, adapter=adapter and mode is Mode.OURS, FORK_PER_JOB=fork_per_job)


def rq(worker: str, sandbox: Sandbox, mode: Mode, oldest: bool = False) -> Started:
    queue = RQ(sandbox)
    if oldest:
        queue.use_oldest_version()
    limit = ["--max-jobs", BUILT_IN_JOBS] if mode is Mode.BUILT_IN else []
    return queue, queue.supervise(WORKERS, *limit, adapter=mode is Mode.OURS, worker=worker)


def rq_pool(sandbox: Sandbox, mode: Mode) -> Started:
    queue = RQ(sandbox)
    return queue, queue.match(queue.start("-n", WORKERS, adapter=mode is Mode.OURS, command="worker-pool"))


def celery_prefork(acks_late: bool, sandbox: Sandbox, mode: Mode, oldest: bool = False) -> Started:
    queue = Celery(sandbox, task_acks_late=acks_late)
    if oldest:
        queue.use_oldest_version()
    limit = ["--max-tasks-per-child", BUILT_IN_JOBS] if mode is Mode.BUILT_IN else []
    return queue, queue.match(queue.start("-c", WORKERS, *limit, adapter=mode is Mode.OURS))


def celery(pool: str, adapter: bool, sandbox: Sandbox, mode: Mode, **env: str) -> Started:
    queue = Celery(sandbox)
    queue.env.update(env)
    return queue, queue.supervise(WORKERS, "-P", pool, "-c", 3, adapter=adapter and mode is Mode.OURS)


def workers(queue: Queue) -> list[psutil.Process]:
    return psutil.Process(queue.processes[0].pid).children()


def by_watchdog(queue: Queue, match: dict, recycles: int) -> int:
    # Unpaced, or each long job would hold up the run.
    pool = {"runtime": queue.runtime, "match": match, "max_unavailable": "100%", **LIMITS}
    watchdog = Watchdog(queue.sandbox, {"jobs": pool})
    while (done := int(watchdog.metric("recycles_total"))) < recycles:
        time.sleep(1)  # scraping costs more than the watching does
        watchdog.wait_metric("recycles_total", done + 1)
    # Stay for the long jobs, whose workers are being stopped.
    watchdog.wait(lambda: {1, 2} <= {*dict(queue.noted("done")), *queue.failed()}, "the long jobs", 120)
    done = int(watchdog.metric("recycles_total"))
    watchdog.stop()
    return done


def by_term(queue: Queue, match: dict, recycles: int) -> int:
    seen: dict[psutil.Process, float] = {}
    signalled: set[psutil.Process] = set()
    chance = random.Random(0)
    while len(signalled) < recycles:
        time.sleep(chance.uniform(0, 0.6))
        now = time.monotonic()
        booted = [w for w in workers(queue) if now - seen.setdefault(w, now) > 1.5 and w not in signalled]
        if booted:
            with suppress(psutil.NoSuchProcess):
                (worker := chance.choice(booted)).terminate()
                signalled.add(worker)
    return recycles


def by_built_in_limit(queue: Queue, match: dict, recycles: int) -> int:
    seen: set[psutil.Process] = set()

    def gone() -> int:
        time.sleep(0.1)
        seen.update(workers(queue))
        return sum(not alive(worker) for worker in seen)

    wait_for(lambda: gone() >= recycles, f"{recycles} recycles", timeout=60 + 5 * recycles)
    return gone()


RECYCLERS = {Mode.OURS: by_watchdog, Mode.TERM: by_term, Mode.BUILT_IN: by_built_in_limit}


def run(start: Callable[[Sandbox, Mode], Started], sandbox: Sandbox, mode: Mode, recycles: int) -> Result:
    queue, match = start(sandbox, mode)
    with QueueLoad(queue, LONG_JOBS) as load:
        queue.wait("started", 1)
        done = RECYCLERS[mode](queue, match, recycles)
    losses = load.settle()
    return Result(done, queue.enqueued, losses)


def row(name: str, start: Callable[[Sandbox, Mode], Started], built_in: str | None = None) -> Row:
    return Row(name, partial(run, start), built_in)


ROWS = [
    row("Resque", partial(resque, "true", True)),
    row("Resque, no adapter", partial(resque, "true", False)),
    row("Resque, FORK_PER_JOB=false", partial(resque, "false", True)),
    row("RQ Worker", partial(rq, "Worker"), "--max-jobs"),
    row("RQ SimpleWorker", partial(rq, "SimpleWorker"), "--max-jobs"),
    row("RQ SpawnWorker", partial(rq, "SpawnWorker"), "--max-jobs"),
    row("RQ worker-pool", rq_pool),
    row("RQ 1.16 Worker", partial(rq, "Worker", oldest=True), "--max-jobs"),
    row("Celery prefork", partial(celery_prefork, False), "--max-tasks-per-child"),
    row("Celery prefork, acks_late", partial(celery_prefork, True), "--max-tasks-per-child"),
    row("Celery 5.2 prefork", partial(celery_prefork, False, oldest=True), "--max-tasks-per-child"),
    row("Celery threads", partial(celery, "threads", True)),
    row("Celery threads, no adapter", partial(celery, "threads", False)),
    row("Celery gevent", partial(celery, "gevent", True)),
    row("Celery gevent, REMAP_SIGTERM", partial(celery, "gevent", True, REMAP_SIGTERM="SIGQUIT")),
    row("Celery eventlet", partial(celery, "eventlet", True)),
    row("Celery solo", partial(celery, "solo", True)),
]
