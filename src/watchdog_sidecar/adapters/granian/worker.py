"""The drain of a granian process.

Its server is written in Rust, and cannot be told to stop accepting or asked for its connections. So a worker swaps its
listener for one that nobody can reach, and then waits for as long as a client may need to send its last request.
"""

import asyncio
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from watchdog_sidecar.adapters import asgi, replacements, wsgi
from watchdog_sidecar.adapters.detached_tasks import DetachedTasks
from watchdog_sidecar.adapters.drain import LINGER_SECONDS, POLL_SECONDS, Drain, repeat_in_thread
from watchdog_sidecar.adapters.reporter import reporter

_UNCOUNTED_CONNECTIONS = 1 << 30  # granian does not tell, so a drain assumes that some are open


class Worker:
    """Made in the master, and sent to the worker."""

    def __init__(self, is_wsgi: bool, listener: os.stat_result) -> None:
        self._is_wsgi, self._listener = is_wsgi, listener
        self._drain = Drain("granian")
        self._has_booted = self._has_threads = self._is_drained = False
        self._main_loop: asyncio.AbstractEventLoop | None = None  # the one that handles signals, if any does

    def run_process(self, target: Any, *arguments: Any) -> None:
        self._prepare("granian.server.mp")
        with replacements.retried(lambda: self._has_booted, exit_status=0):
            target(*arguments)

    def load(self, load_app: Any) -> Any:
        app = load_app()
        if self._is_wsgi:
            return wsgi.counted(app, self._drain)
        self._main_loop = None if self._has_threads else asyncio.get_event_loop()
        return asgi.counted(app, self._drain, self._main_loop)

    def watch_threads(self, app: Any) -> Any:
        """Watch a process whose workers are threads. Returns the app for those threads to serve."""
        self._has_threads = True
        self._prepare("granian.server.mt")
        self._listen()
        return self.load(lambda: app)

    def _prepare(self, module: str) -> None:
        reporter.announce(adapter="granian", ready=0)
        self._detached = DetachedTasks(self._drain.count_cut)
        self._drain.report_tasks = self._detached.report
        names = vars(import_module(module))
        for server_class in ("ASGIWorker", "WSGIWorker"):
            names[server_class] = partial(self._make_server, names[server_class])

    def _make_server(self, stock_class: Any, *arguments: Any) -> Any:
        """granian calls this as the last step of a worker's boot."""
        with self._drain.guarded():
            if not self._is_wsgi:
                self._outlast_requests(loop := asyncio.get_event_loop())
                self._detached.watch(loop)
            if not self._has_threads:
                self._listen()
        self._has_booted = True
        reporter.announce(ready=1)
        return stock_class(*arguments)

    def _listen(self) -> None:
        stock_handler: Any = signal.getsignal(signal.SIGTERM)

        def on_term(*arguments: object) -> None:
            if self._drain.note_stop():
                stock_handler(*arguments)

        signal.signal(signal.SIGTERM, on_term)
        signal.siginterrupt(signal.SIGTERM, not self._main_loop)  # as it was
        self._drain.listen(self._begin_drain)

    def _outlast_requests(self, loop: Any) -> None:
        """Keep the event loop running until the drain ends, even if granian stops earlier.

        granian waits only for responses, but the app may go on working after a response.
        """
        stock_run = loop.run_until_complete

        def run_until_complete(work: Any) -> Any:
            result = stock_run(work)
            stock_run(self._until_drained())
            return result

        loop.run_until_complete = run_until_complete

    async def _until_drained(self) -> None:
        """Defined in this module so that the drain does not take it for one of the app's tasks and wait for it."""
        while self._drain.handed_over and not (self._is_drained or self._drain.is_left_to_server):
            await asyncio.sleep(POLL_SECONDS)

    def _begin_drain(self) -> None:
        if loop := self._main_loop:  # the loop gets TERM even when `on_term` holds it back
            loop.call_soon_threadsafe(loop.add_signal_handler, signal.SIGTERM, self._on_term_in_loop)
        self._stop_accepting()
        repeat_in_thread(partial(self._go_on_draining, time.monotonic()))

    def _on_term_in_loop(self) -> None:
        if self._drain.note_stop():
            os.kill(os.getpid(), signal.SIGINT)  # granian stops the same way on INT as on TERM

    def _stop_accepting(self) -> None:
        with socket.socket(socket.AF_UNIX) as unreachable:
            _listen_to_nobody(unreachable)
            unreachable.setblocking(False)
            for descriptor in map(int, os.listdir("/dev/fd")):
                with suppress(OSError):
                    if os.path.samestat(os.fstat(descriptor), self._listener):
                        os.dup2(unreachable.fileno(), descriptor, inheritable=False)

    def _go_on_draining(self, began: float) -> None:
        with self._drain.guarded():
            if not self._drain.poll(_UNCOUNTED_CONNECTIONS):
                self._is_drained = True
                self._drain.close_streams()
                self._drain.hand_over()
            elif time.monotonic() - began > LINGER_SECONDS and self._serves_http2():
                self._drain.hand_over()  # only granian's own stop sends GOAWAY, and that lets requests finish

    def _serves_http2(self) -> bool:
        return self._drain.answers_http2 or any(request.is_http2() for request in self._drain.requests())


def _listen_to_nobody(listener: socket.socket) -> None:
    if sys.platform == "linux":  # use no folder, since a container may have no writable one
        listener.bind("")  # the kernel picks a name
        listener.listen()
        listener.shutdown(socket.SHUT_RD)  # connections to that name are refused
    else:
        with tempfile.TemporaryDirectory() as folder:
            listener.bind(f"{folder}/none")
            listener.listen()
