"""Counts and drains the requests of hypercorn's asyncio and uvloop workers.

Its master replaces a worker that exits with status 0, as a drained one does. Any other status ends the whole server.
"""

import asyncio
import os
import signal
import threading
from functools import cache, partial, wraps
from importlib import import_module
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

from watchdog_sidecar.adapters import asgi, http2, replacements
from watchdog_sidecar.adapters.drain import POLL_SECONDS, Drain
from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.versions import unknown_version
from watchdog_sidecar.adapters.whole import lacking, say_why, stay_out

# The master dismisses its workers through an event, which they look at ten times a second.
_DISMISSAL_SECONDS = 0.3
_workers: Any = import_module("hypercorn.asyncio.run")
_package: Any = import_module("hypercorn.asyncio")
_master: Any = import_module("hypercorn.run")


@cache
def _why_out() -> str:
    unknown = unknown_version("hypercorn", version("hypercorn"), oldest=(0, 17), too_new=(1, 0))
    return unknown or lacking(RELIED_ON["hypercorn"])


class _Worker:
    def __init__(self, has_master: bool) -> None:
        reporter.announce(adapter="hypercorn", ready=0, master=os.getppid() if has_master else 0)
        self.has_booted = False
        self._has_master = has_master
        self._drain = Drain("hypercorn")
        self._servers: list[asyncio.Server] = []
        self._connections = 0
        self._http2 = http2.track(import_module("hypercorn.protocol.h2").H2Protocol)
        self._told_to_go: WeakSet[Any] = WeakSet()
        self._tasks: list[asyncio.Task[None]] = []  # a task that nobody holds may be collected

    async def serve(self, stock_serve: Any, app: Any, config: Any, *, sockets: Any, shutdown_trigger: Any) -> None:
        asyncio.start_server = partial(self._start_server, asyncio.start_server)
        app = asgi.counted(app, self._drain, asyncio.get_running_loop())
        await stock_serve(app, config, sockets=sockets, shutdown_trigger=partial(self._until_stopped, shutdown_trigger))

    async def _start_server(self, stock_start: Any, connected: Any, *arguments: Any, **keywords: Any) -> Any:
        """hypercorn keeps its servers and connections in local variables."""
        if getattr(connected, "__module__", "") != _workers.__name__:  # one of the app's own
            return await stock_start(connected, *arguments, **keywords)

        async def counting(*streams: Any) -> None:
            self._connections += 1
            try:
                await connected(*streams)
            finally:
                self._connections -= 1

        self._servers.append(server := await stock_start(counting, *arguments, **keywords))
        return server

    async def _until_stopped(self, dismissal: Any) -> None:
        """hypercorn awaits this once it is serving, and shuts down when it returns.

        `dismissal` is the stock shutdown trigger. It comes from the master, or from an app that handles signals itself.
        """
        loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()

        async def await_dismissal() -> None:
            await dismissal()
            self._stop()

        if dismissal:
            self._tasks.append(loop.create_task(await_dismissal()))
        if self._has_master:
            loop.add_signal_handler(signal.SIGTERM, self._on_term)
        elif not dismissal:
            loop.add_signal_handler(signal.SIGTERM, self._stop)
            loop.add_signal_handler(signal.SIGINT, self._stop)
        with self._drain.guarded():
            asgi.drain_when_asked(self._drain, self._run_drain)
        self.has_booted = True
        reporter.announce(ready=1)
        await self._stopped.wait()

    def _stop(self) -> None:
        if self._drain.note_stop():
            self._stopped.set()

    def _on_term(self) -> None:
        """TERM ends a stock worker at once. In a shutdown, the master sends TERM to the rest when one worker exits."""
        if self._drain.handed_over:
            self._stop()
        elif self._drain.begun:
            return
        elif self._drain.server_stops:
            _die_of_term()
        else:
            asyncio.get_running_loop().call_later(_DISMISSAL_SECONDS, self._on_term_without_dismissal)

    def _on_term_without_dismissal(self) -> None:
        """Take a TERM for this worker alone as a request to drain, since dying of it would end the whole server.

        A watchdog that cannot ask for a drain recycles a worker with such a TERM.
        """
        if self._drain.server_stops and not self._drain.begun:
            _die_of_term()
        self._drain.ask()

    async def _run_drain(self) -> None:
        _workers.WorkerContext.mark_request = _ignore_max_requests
        await asgi.stop_accepting(self._servers)
        while self._drain.poll(self._connections):
            for connection in list(self._http2):
                if connection.closed:
                    await _release_requests(connection)
                elif connection not in self._told_to_go:
                    self._told_to_go.add(connection)
                    self._tasks.append(asyncio.create_task(_go_away(connection)))
            await asyncio.sleep(POLL_SECONDS)


async def _ignore_max_requests(_context: Any) -> None:
    """Replaces `mark_request` in a drain, where reaching `max_requests` would stop the worker as in a deploy."""


def _die_of_term() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)


async def _release_requests(protocol: Any) -> None:
    """If an HTTP/2 client leaves in the middle of a request, hypercorn keeps the app waiting for ever in `send`."""
    for buffer in list(protocol.stream_buffers.values()):
        await buffer.close()


async def _go_away(protocol: Any) -> None:
    # Some clients, such as Node's, answer with a GOAWAY of their own, on which hypercorn would drop their requests.
    handlers = protocol.connection._frame_dispatch_table
    handlers.update({frame: lambda _: ([], []) for frame in handlers if frame.__name__ == "GoAwayFrame"})
    await protocol.send(import_module("hypercorn.events").RawData(http2.GOAWAY))


def _without_lock(event: Any) -> Any:
    """Read the shutdown event without its lock.

    A worker that was killed while holding the lock would hang every other worker.
    """
    is_clear = getattr(getattr(getattr(event, "_flag", None), "_semlock", None), "_is_zero", None)
    return SimpleNamespace(is_set=lambda: not is_clear(), event=event) if is_clear else event


def _watched(stock_worker: Any) -> Any:
    @wraps(stock_worker)  # the master pickles this function by name
    def run(*arguments: Any, **keywords: Any) -> None:
        if why := _why_out():
            stay_out("hypercorn", why)
            stock_worker(*arguments, **keywords)
            return
        worker = _Worker(has_master=keywords.get("shutdown_event") is not None)
        _workers.worker_serve = partial(worker.serve, _workers.worker_serve)
        if "shutdown_event" in keywords:
            keywords["shutdown_event"] = _without_lock(keywords["shutdown_event"])
        with replacements.retried(lambda: worker.has_booted, exit_status=0):
            stock_worker(*arguments, **keywords)

    return run


def _watched_when_awaited(stock_serve: Any) -> Any:
    async def worker_serve(app: Any, config: Any, *, shutdown_trigger: Any = None) -> None:
        """A server beside another adapter's work, such as a health check, is left alone."""
        if reporter.has_adapter or threading.current_thread() is not threading.main_thread():
            await stock_serve(app, config, shutdown_trigger=shutdown_trigger)
            return
        try:
            await _Worker(has_master=False).serve(
                stock_serve, app, config, sockets=None, shutdown_trigger=shutdown_trigger
            )
        finally:
            reporter.announce(asks="")  # the program may go on

    return worker_serve


def _outlives_a_kill(stock_join: Any) -> Any:
    def join_exited(*arguments: Any) -> int:
        status: int = stock_join(*arguments)
        return 0 if status == -signal.SIGKILL else status

    return join_exited


def attach() -> None:
    if why := _why_out():
        say_why("hypercorn", why)
    else:
        _master._populate = replacements.marks_later_workers(_master._populate)
        _master._join_exited = _outlives_a_kill(_master._join_exited)
        _package.worker_serve = _watched_when_awaited(_package.worker_serve)
    for name in {"asyncio_worker", "uvloop_worker"} & vars(_workers).keys():
        setattr(_workers, name, _watched(getattr(_workers, name)))
