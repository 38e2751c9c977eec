"""Reports the messages of a Dramatiq worker through a middleware, and gives back those that it has only fetched."""

from typing import Any

import dramatiq

from watchdog_sidecar.adapters.masters import master_if_started_with
from watchdog_sidecar.adapters.reporter import reporter


class Watching(dramatiq.Middleware):
    def __init__(self) -> None:
        self._tokens: dict[int, object] = {}

    def after_worker_boot(self, broker: Any, worker: Any) -> None:
        reporter.announce(adapter="dramatiq", ready=1, master=master_if_started_with("dramatiq.cli.worker_process"))

    def before_worker_shutdown(self, broker: Any, worker: Any) -> None:
        reporter.announce(draining=1)

    def before_process_message(self, broker: Any, message: Any) -> None:
        self._tokens[id(message)] = reporter.begin(message.actor_name)

    def after_process_message(self, broker: Any, message: Any, **_: Any) -> None:
        reporter.end(self._tokens.pop(id(message), None))

    after_skip_message = after_process_message

    def before_consumer_thread_shutdown(self, broker: Any, thread: Any) -> None:
        """Dramatiq forgets the rest of its last batch from Redis, which then waits for minutes to be recovered."""
        if fetched := getattr(thread.consumer, "message_cache", None):
            thread.consumer.requeue([dramatiq.Message.decode(data) for data in fetched if data])


def attach() -> None:
    stock_start = dramatiq.Worker.start

    def start(worker: Any) -> None:
        worker.broker.add_middleware(Watching())
        stock_start(worker)

    dramatiq.Worker.start = start  # type: ignore[method-assign, assignment]
