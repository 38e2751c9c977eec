"""Reports the tasks of a Huey consumer, and lets USR2 stop it gracefully whichever signal it has chosen for that."""

import os
import signal
from typing import Any

from huey.consumer import Consumer  # type: ignore[import-untyped]

from watchdog_sidecar.adapters.reporter import reporter


def attach() -> None:
    stock_start, stock_stop = Consumer.start, Consumer.stop

    def start(consumer: Any) -> None:
        _count_tasks(consumer.huey)
        if consumer.worker_type == "process":
            _announce_in_children()
            stock_start(consumer)
            return
        stock_start(consumer)
        graceful = getattr(consumer, "_graceful_sig", signal.SIGINT)
        signal.signal(signal.SIGUSR2, lambda *_: os.kill(os.getpid(), graceful))
        reporter.announce(adapter="huey", ready=1)

    def stop(consumer: Any, *arguments: Any, **keywords: Any) -> None:
        if consumer.worker_type != "process":
            reporter.announce(draining=1)
        stock_stop(consumer, *arguments, **keywords)

    Consumer.start, Consumer.stop = start, stop


def _announce_in_children() -> None:
    consumer = os.getpid()

    def announce() -> None:
        if os.getppid() == consumer:  # not in what a task forks
            reporter.announce(adapter="huey", ready=1, master=consumer)

    os.register_at_fork(after_in_child=announce)


def _count_tasks(huey: Any) -> None:
    stock_execute = huey.execute

    def execute(task: Any, *arguments: Any, **keywords: Any) -> Any:
        token = reporter.begin(task.name)
        try:
            return stock_execute(task, *arguments, **keywords)
        finally:
            reporter.end(token)

    huey.execute = execute
