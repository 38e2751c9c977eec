"""Makes a Huey consumer report its tasks, and finish them in a recycle (docs/runtimes/jobs.md).

Huey's own graceful stop ends at `--shutdown-timeout`, and at a second signal such as a deploy's. So a recycle only
keeps each worker from its next task. With threads or greenlets, the consumer then stops once all of them wait. With
processes, the worker exits and the consumer replaces it.
"""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from huey.consumer import Consumer, Worker  # type: ignore[import-untyped]

from watchdog_sidecar.adapters.asking import listen_for_drain
from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.whole import lacking, or_stay_out, say_why, stay_out

# The exit status of a worker process that was recycled.
_REPLACE_ME = 75


class _Recycle:
    """The recycle state of this process."""

    def __init__(self) -> None:
        self.asked = False
        self.working: set[object] = set()  # the workers that are taking or running a task

    def listen(self) -> None:
        with or_stay_out("huey"):
            signal.siginterrupt(listen_for_drain(self.ask, "USR2"), False)  # a task's C library need not expect EINTR
            signal.signal(signal.SIGUSR2, self.ask)
        reporter.announce(adapter="huey", ready=1)

    def ask(self, *_: object) -> None:
        self.asked = True
        reporter.announce(draining=1)


_recycle = _Recycle()


def _forks(consumer: Any) -> bool:
    return bool(consumer.worker_type == "process")


def _start(stock: Callable[..., None], consumer: Any) -> None:
    _count_tasks(consumer.huey)
    stock(consumer)
    if not _forks(consumer):
        _recycle.listen()


def _stop(stock: Callable[..., None], consumer: Any, *arguments: Any, **keywords: Any) -> None:
    if not _forks(consumer):
        reporter.announce(draining=1)
    stock(consumer, *arguments, **keywords)
    if _recycle.asked:
        consumer._restart = False  # a restart after HUP keeps the pid, so the watchdog would end up sending KILL


def _loop(stock: Callable[..., Any], consumer: Any, *arguments: Any, **keywords: Any) -> Any:
    """The consumer's main loop calls this ten times a second."""
    if _forks(consumer):
        children = [consumer.scheduler, *(child for _, child in consumer.worker_threads)]
        if any(child.exitcode == _REPLACE_ME for child in children) and not consumer.stop_flag.is_set():
            consumer.check_worker_health()  # by itself, Huey would check within 10 s, or never
    elif _recycle.asked and not _recycle.working:
        consumer.stop(graceful=True)
    return stock(consumer, *arguments, **keywords)


def _create_process(stock: Callable[..., Any], consumer: Any, worker: Any, *arguments: Any, **keywords: Any) -> Any:
    """`worker` may also be the scheduler."""
    child = stock(consumer, worker, *arguments, **keywords)
    if _forks(consumer):
        worker.loop = partial(_next_task_in_process, worker.loop)
        child.run = partial(_run_process, child.run)
    elif isinstance(worker, Worker):
        worker.loop = partial(_next_task_in_thread, worker.loop, consumer.stop_flag)
    return child


def _next_task_in_thread(loop: Callable[..., None], stop_flag: Any, *arguments: Any) -> None:
    _recycle.working.add(loop)  # before checking `asked`, so that the consumer cannot miss a task
    try:
        if not _recycle.asked:
            loop(*arguments)
            return
    finally:
        _recycle.working.discard(loop)
    stop_flag.wait()


def _next_task_in_process(loop: Callable[..., None], *arguments: Any) -> None:
    if _recycle.asked:
        raise KeyboardInterrupt  # Huey takes it as the worker's end, and runs the shutdown hooks
    loop(*arguments)


def _run_process(run: Callable[[], None]) -> None:
    reporter.announce(master=os.getppid())
    _recycle.listen()
    run()
    if _recycle.asked:
        sys.exit(_REPLACE_ME)


def _count_tasks(huey: Any) -> None:
    stock_execute = huey.execute

    def execute(task: Any, *arguments: Any, **keywords: Any) -> Any:
        token = None
        with or_stay_out("huey"):
            token = reporter.begin(task.name)
        try:
            return stock_execute(task, *arguments, **keywords)
        finally:
            reporter.end(token)

    huey.execute = execute


def _start_unchanged(why: str, stock: Callable[..., None], consumer: Any) -> None:
    if getattr(consumer, "worker_type", "process") == "process":
        say_why("huey", why)
        pid = os.getpid()
        os.register_at_fork(after_in_child=lambda: stay_out("huey", why) if os.getppid() == pid else None)
    else:
        stay_out("huey", why)
    stock(consumer)


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    stock = getattr(Consumer, name)
    setattr(Consumer, name, lambda *arguments, **keywords: wrapper(stock, *arguments, **keywords))


def attach() -> None:
    if why := lacking(RELIED_ON["huey"]):
        _wrap("start", partial(_start_unchanged, why))
        return
    for name, wrapper in {"start": _start, "stop": _stop, "loop": _loop, "_create_process": _create_process}.items():
        _wrap(name, wrapper)  # type: ignore[arg-type]
