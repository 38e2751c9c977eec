"""RQ workers that report their jobs and stop without losing one (docs/runtimes/jobs.md)."""

# RQ annotates only some of its methods.
# mypy: allow-untyped-calls

import os
import re
import signal
from contextlib import suppress
from types import FrameType
from typing import Any

import rq.exceptions
import rq.worker
from rq.job import Job
from rq.queue import Queue
from rq.worker import BaseWorker, WorkerStatus

from watchdog_sidecar.adapters.asking import listen_for_drain
from watchdog_sidecar.adapters.masters import master_if_started_with
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.rq_check import WHY_NOT
from watchdog_sidecar.adapters.whole import or_stay_out, stay_out

# StopRequested moved to `rq.exceptions` in RQ 2.6.
_StopRequested = getattr(rq.exceptions, "StopRequested", None) or vars(rq.worker).get("StopRequested", Exception)
# A blocking dequeue cannot be interrupted safely, so this is how long an idle worker takes to stop.
_DEQUEUE_SECONDS = 1
_CALL = re.compile(r"(\w+(?:\.\w+)+)\(")


def job_name(job: Job) -> str:
    # The default description is the call. `func_name` unpickles the arguments, which would import the
    # app's modules into the long-lived worker, so it is only for jobs that were described otherwise.
    if call := _CALL.match(job.description or ""):
        return call[1]
    try:
        return job.func_name or ""
    except Exception:  # RQ itself fails the job, when it runs it
        return ""


class _Unchanged(BaseWorker):
    def work(self, *args: Any, **kwargs: Any) -> Any:
        stay_out("rq", WHY_NOT)
        return super().work(*args, **kwargs)


class _Draining(BaseWorker):
    _empty_handed = False
    _interrupted = False

    def bootstrap(self, *args: Any, **kwargs: Any) -> None:
        reporter.announce(adapter="rq", ready=0, master=master_if_started_with("rq.worker_pool.run_worker"))
        super().bootstrap(*args, **kwargs)

    def _install_signal_handlers(self) -> None:
        super()._install_signal_handlers()
        with or_stay_out("rq"):
            listen_for_drain(lambda: os.kill(os.getpid(), signal.SIGTERM))  # this class makes TERM safe
        reporter.announce(ready=1)

    def execute_job(self, job: Job, *args: Any, **kwargs: Any) -> Any:
        token = None
        with or_stay_out("rq"):
            token = reporter.begin(job_name(job))
        try:
            return super().execute_job(job, *args, **kwargs)
        finally:
            reporter.end(token)

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        self._interrupted = signum == signal.SIGINT
        super().request_stop(signum, frame)

    def request_force_stop(self, signum: int, frame: FrameType | None) -> None:
        # RQ kills the job on any second signal. But a deploy's TERM, or the pool's INT, may follow the watchdog's
        # signal. So only a second Ctrl+C kills the job.
        if signum == signal.SIGINT:
            if self._interrupted:
                super().request_force_stop(signum, frame)
            self._interrupted = True

    def _shutdown(self) -> None:
        # RQ's own version raises from the signal handler unless the worker is "busy", and so drops a job that has just
        # been dequeued.
        self._stop_requested = True
        reporter.announce(draining=1)
        if self.get_state() == WorkerStatus.BUSY:
            super()._shutdown()

    def dequeue_job_and_maintain_ttl(self, timeout: int | None, *args: Any, **kwargs: Any) -> tuple[Job, Queue] | None:
        self._empty_handed = True
        timeout = _DEQUEUE_SECONDS if timeout else timeout  # a burst worker has none, and must not wait
        try:
            return super().dequeue_job_and_maintain_ttl(timeout, *args, **kwargs)
        finally:
            self._empty_handed = False

    def reorder_queues(self, reference_queue: Queue) -> None:
        """RQ calls this as soon as it has dequeued a job."""
        self._empty_handed = False
        super().reorder_queues(reference_queue)

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        """RQ calls this before each attempt to dequeue: the one safe place to leave that loop."""
        if self._empty_handed and self._stop_requested:
            raise _StopRequested
        super().heartbeat(*args, **kwargs)

    def unsubscribe(self) -> None:
        # RQ wakes its command thread and only then tells it to stop. If the thread goes back to sleep in between, the
        # exit waits a minute for it. So tell it first.
        with suppress(AttributeError):  # it has no such thread, or redis-py has changed
            self.pubsub_thread._running.clear()  # type: ignore[attr-defined]
        super().unsubscribe()


class Watched(_Unchanged if WHY_NOT else _Draining):  # type: ignore[misc]
    """Put it first among the bases of a worker class of your own: `class Mine(Watched, SpawnWorker)`."""


class Worker(Watched, rq.worker.Worker):
    """Forks for each job, like RQ's default worker."""


class SimpleWorker(Watched, rq.worker.SimpleWorker):
    """Runs jobs in its own process."""
