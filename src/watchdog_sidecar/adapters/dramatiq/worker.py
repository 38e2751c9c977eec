"""A Dramatiq worker process: it reports its messages, and in a recycle it finishes them before its own stop begins."""

import _thread
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import dramatiq

from watchdog_sidecar.adapters.asking import listen_for_drain
from watchdog_sidecar.adapters.replacements import retried
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.whole import or_stay_out

# The exit status that asks the master for another worker.
REPLACE_ME = 75


class _Recycle:
    """The recycle state of a worker that its master can replace."""

    def __init__(self) -> None:
        self.master = getattr(multiprocessing.parent_process(), "pid", "")
        self.has_booted = self.stopped_itself = False
        self._stop_signals = 0

    def listen(self, worker: Any) -> None:
        self.has_booted = True
        for number in (signal.SIGTERM, signal.SIGHUP):
            if callable(own_handler := signal.getsignal(number)):
                signal.signal(number, partial(self._on_stop_signal, own_handler))
        # Not a `Thread`: starting one waits, which a signal handler must not do under gevent.
        listen_for_drain(lambda: _thread.start_new_thread(self._drain, (worker,)))  # type: ignore[arg-type]

    def _drain(self, worker: Any) -> None:
        """Let running messages finish. Dramatiq's own stop does too, but gives up after `--worker-shutdown-timeout`."""
        with or_stay_out("dramatiq"):
            for thread in worker.workers:
                thread.stop()
            reporter.announce(draining=1)
            for thread in worker.workers:
                thread.join()
        if not self._stop_signals:
            self.stopped_itself = True
            os.kill(os.getpid(), signal.SIGTERM)

    def _on_stop_signal(self, own_handler: Callable[..., object], *arguments: object) -> None:
        """A worker exits at once on its second signal. The one that it has sent itself must not count."""
        self._stop_signals += 1
        if not (self.stopped_itself and self._stop_signals == 2):
            own_handler(*arguments)


# None where the app runs a `Worker` by itself, with no master.
_recycle: _Recycle | None = None


def run(worker_process: Callable[..., None], arguments: tuple[Any, ...], is_replacement: bool) -> None:
    """The whole life of a process that the master has started."""
    global _recycle
    _recycle = recycle = _Recycle()
    with retried(lambda: recycle.has_booted, REPLACE_ME, is_replacement):
        worker_process(*arguments)
    if recycle.stopped_itself:
        sys.exit(REPLACE_ME)


class Watching(dramatiq.Middleware):
    """Reports each message. It needs no error guard, since Dramatiq logs a middleware's errors and goes on."""

    def __init__(self) -> None:
        self._tokens: dict[int, object] = {}

    def after_worker_boot(self, broker: Any, worker: Any) -> None:
        if _recycle and not _recycle.has_booted:
            with or_stay_out("dramatiq"):
                _recycle.listen(worker)
        reporter.announce(adapter="dramatiq", ready=1, master=_recycle.master if _recycle else "")

    def before_worker_shutdown(self, broker: Any, worker: Any) -> None:
        reporter.announce(draining=1)

    def before_process_message(self, broker: Any, message: Any) -> None:
        self._tokens[id(message)] = reporter.begin(message.actor_name)

    def after_process_message(self, broker: Any, message: Any, **_: Any) -> None:
        reporter.end(self._tokens.pop(id(message), None))

    after_skip_message = after_process_message

    def before_consumer_thread_shutdown(self, broker: Any, thread: Any) -> None:
        """Requeue the rest of the last batch from Redis. Dramatiq forgets it, and would take minutes to recover it."""
        if fetched := getattr(thread.consumer, "message_cache", None):
            thread.consumer.requeue([dramatiq.Message.decode(data) for data in fetched if data])
