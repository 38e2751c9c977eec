"""Makes Celery report its tasks, and retire without losing one (docs/runtimes/jobs.md).

In the prefork pool each child reports and retires on its own. In the other pools the main process does.
The stop signal is USR2, since Celery itself sends TERM to a child to abort a task.
"""

import os
import select
import signal
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import billiard.pool
import celery
from celery import signals

from watchdog_sidecar.adapters.asking import listen_for_drain
from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.versions import unknown_version
from watchdog_sidecar.adapters.whole import lacking, or_stay_out, say_why, stay_out

_ONE_PROCESS_POOLS = {f"celery.concurrency.{name}" for name in ("solo", "thread", "gevent", "eventlet")}
# How long an idle child may take to notice that it is retired.
_WAIT_MS = 250


@cache
def _why_not() -> str:
    return (
        unknown_version("Celery", celery.__version__, oldest=(5, 2), too_new=(6, 0))
        or unknown_version("billiard", billiard.__version__, oldest=(3, 6), too_new=(5, 0))
        or lacking(RELIED_ON["celery"])
    )


def _check(**_: object) -> None:
    """Check Celery once in the main process, so that forked children inherit the cached result."""
    if _why_not():
        say_why("celery", _why_not())


def _serve(retire: Callable[[], None]) -> None:
    def on_signal(*_: object) -> None:
        retire()
        reporter.announce(draining=1)

    with or_stay_out("celery"):
        signal.signal(signal.SIGUSR2, on_signal)
        for number in (signal.SIGUSR2, listen_for_drain(on_signal, in_place_of="USR2")):
            signal.siginterrupt(number, False)  # a task's C library need not expect EINTR
    reporter.announce(adapter="celery", ready=1)


class _Child:
    """Replaces a pool child's wait for its next task. The start of that wait marks the end of the previous task.

    A retired child exits between tasks, as with --max-tasks-per-child. If a task was already sent to the child, the
    parent hands it to another child.
    """

    def __init__(self, worker: Any) -> None:
        self._receive, self._workloop = worker.wait_for_job, worker.workloop
        # With some brokers all children read one pipe, under a lock. The lock must cover our poll as well as the read.
        self._pipe_lock = worker.inq._rlock
        self._pipe = select.poll()
        self._pipe.register(worker.inq._reader, select.POLLIN)
        self._token: object = None
        self._retired = False
        worker.wait_for_job, worker.workloop, worker.inq._rlock = self._wait_for_task, self._work, nullcontext()

    def _work(self, *args: Any, **kwargs: Any) -> Any:
        # Not sooner: billiard resets signal handlers after `worker_process_init`.
        reporter.announce(master=os.getppid())
        _serve(self._retire)
        try:
            return self._workloop(*args, **kwargs)
        finally:
            reporter.end(self._token)

    def _retire(self) -> None:
        self._retired = True

    def _wait_for_task(self) -> Any:
        reporter.end(self._token)
        lock = self._pipe_lock
        while not self._retired:
            if lock and not lock.acquire(timeout=_WAIT_MS / 1000):
                continue
            try:
                if self._pipe.poll(_WAIT_MS) and not self._retired and (message := self._receive()):
                    with or_stay_out("celery"):
                        _kind, (_id, _index, _trace, arguments, _keywords) = message
                        self._token = reporter.begin(arguments[0] if arguments else "")
                    return message
            finally:
                if lock:
                    lock.release()
        sys.exit(billiard.pool.EX_RECYCLE)


def _watch_child(**_: object) -> None:
    """Handles `worker_process_init`. The solo pool sends that signal too, but from the main process."""
    if _why_not():
        stay_out("celery", _why_not())
    elif isinstance(worker := getattr(billiard.current_process(), "_target", None), billiard.pool.Worker):
        with or_stay_out("celery"):
            _Child(worker)


def _watch_main(sender: Any, **_: object) -> None:
    pool = sender.pool
    lineage = {base.__module__ for base in type(pool).__mro__}
    if "celery.concurrency.prefork" in lineage:
        return
    if _why_not() or not lineage & _ONE_PROCESS_POOLS:
        stay_out("celery", _why_not() or f"it does not know the pool {type(pool).__module__}")
        return
    apply = pool.on_apply

    def on_apply(trace: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return apply(partial(_run, trace), *args, **kwargs)

    pool.on_apply = on_apply
    signals.worker_shutting_down.connect(_announce_draining)
    _serve(_shut_down)


def _run(trace: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    token = reporter.begin(name)
    try:
        return trace(name, *args, **kwargs)
    finally:
        reporter.end(token)


def _shut_down() -> None:
    state: Any = sys.modules["celery.worker.state"]
    if state.should_stop is None:  # otherwise its own stop has begun
        state.should_stop = 0  # its exit status


def _announce_draining(**_: object) -> None:
    reporter.announce(draining=1)


def attach() -> None:
    signals.worker_init.connect(_check)
    signals.worker_process_init.connect(_watch_child)
    signals.worker_ready.connect(_watch_main)


attach()  # for `celery worker -I watchdog_sidecar.adapters.celery`
