"""What each queue adapter adds to a job, in microseconds of CPU.

A real job's trip through Redis varies by far more than that, so the adapter's own code is timed around a
job that does nothing, writing to a real counter file, less the same calls without the adapter.
Each figure is the best of many rounds, as other programs on the machine can only add to it.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable
from multiprocessing import Pipe
from types import SimpleNamespace

from celery.concurrency.thread import TaskPool
from redis import Redis
from rq.job import Job
from rq.worker import BaseWorker

from benchmarks import reporter
from benchmarks.isolation import isolate
from harness.queues import GEM, ruby_can_require
from watchdog_sidecar.adapters import celery, rq

JOBS, ROUNDS = 5_000, 60

RUBY = f"""
def cost
  Array.new({ROUNDS}) do
    start = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :float_microsecond)
    {JOBS}.times {{ yield }}
    (Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :float_microsecond) - start) / {JOBS}
  end.min
end
"""
RUBY_BLOCK = """
require "watchdog_sidecar"
print cost { WatchdogSidecar.job("Mail") {} } - cost {}
"""
RESQUE = """
require "watchdog_sidecar/resque"
bare = Class.new { def startup; end; def working_on(job); end; def done_working; end }
job = Resque::Job.new("work", { "class" => "Mail", "args" => [1] })
with, without = [Class.new(bare) { prepend WatchdogSidecar::ResqueWorker }, bare].map do |kind|
  worker = kind.new.tap(&:startup)
  cost { worker.working_on(job); worker.done_working }
end
print with - without
"""


def cost(run: Callable[[], object]) -> float:
    return reporter.cost("run()", JOBS, ROUNDS, run=run)


def ruby(script: str) -> float:
    return float(subprocess.check_output(["ruby", "-I", GEM, "-e", RUBY + script]))


def rq_worker() -> float:
    class Bare(BaseWorker):
        def __init__(self) -> None:
            self._stop_requested = False

        execute_job = dequeue_job_and_maintain_ttl = reorder_queues = heartbeat = lambda *_: None

    job = Job.create("jobs.mail", args=(1,), connection=Redis("127.0.0.1"))  # never connects

    def one_job(worker: BaseWorker) -> None:
        worker.dequeue_job_and_maintain_ttl(405, None)
        worker.heartbeat()
        worker.reorder_queues(None)
        worker.heartbeat()
        worker.execute_job(job, None)
        worker.heartbeat()

    watched, bare = type("Worker", (rq.Watched, Bare), {})(), Bare()
    return cost(lambda: one_job(watched)) - cost(lambda: one_job(bare))


def celery_prefork() -> float:
    reader, writer = Pipe(duplex=False)
    writer.send("a task is always waiting")
    message = (2, (1, None, None, ("jobs.mail",), {}))
    pipe = SimpleNamespace(_reader=reader, _rlock=None)
    worker = SimpleNamespace(wait_for_job=lambda: message, workloop=None, inq=pipe)
    without = cost(worker.wait_for_job)
    celery._Child(worker)
    return cost(worker.wait_for_job) - without


def celery_other_pools() -> float:
    pool = TaskPool.__new__(TaskPool)
    pool.on_apply = lambda trace, arguments, **_: trace(*arguments)

    def one_task() -> None:
        pool.on_apply(str, ("jobs.mail",), callback=None)

    without = cost(one_task)
    celery._watch_main(SimpleNamespace(pool=pool))
    return cost(one_task) - without


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        os.environ["WATCHDOG_COUNTER_DIR"] = folder
        print(f"WatchdogSidecar.job: {ruby(RUBY_BLOCK):.1f} µs")
        print(f"Resque: {ruby(RESQUE):.1f} µs" if ruby_can_require("resque") else "Resque: not installed")
        print(f"RQ: {rq_worker():.1f} µs")
        print(f"Celery, prefork: {celery_prefork():.1f} µs")
        print(f"Celery, other pools: {celery_other_pools():.1f} µs")


if __name__ == "__main__":
    isolate()
    main()
