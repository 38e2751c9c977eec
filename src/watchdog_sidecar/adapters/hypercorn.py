"""Counts the requests of hypercorn's asyncio and uvloop workers. TERM makes one drain and exit with status 0, and
its master then starts another."""

import asyncio
import signal
from functools import partial, wraps
from importlib import import_module
from importlib.metadata import version
from typing import Any

from watchdog_sidecar.adapters import asgi, replacements
from watchdog_sidecar.adapters.drain import POLL_SECONDS, STREAM_SECONDS, Drain
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.versions import is_known

_KNOWN_VERSION = is_known(version("hypercorn"), oldest=(0, 17), too_new=(1, 0))
_workers: Any = import_module("hypercorn.asyncio.run")
_master: Any = import_module("hypercorn.run")


class _Worker:
    def __init__(self) -> None:
        self.has_booted = False
        self._dismissed = False  # by its master, whose own time-out then applies
        self._drain = Drain(STREAM_SECONDS, is_recycle=lambda: not self._dismissed)
        self._servers: list[asyncio.Server] = []
        self._connections = 0

    async def serve(self, stock_serve: Any, app: Any, config: Any, *, sockets: Any, shutdown_trigger: Any) -> None:
        asyncio.start_server = partial(self._start_server, asyncio.start_server)
        trigger = partial(self._serve_and_drain, shutdown_trigger)
        await stock_serve(asgi.counted(app, self._drain), config, sockets=sockets, shutdown_trigger=trigger)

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

    async def _serve_and_drain(self, dismissal: Any) -> None:
        """hypercorn awaits this once it serves, and shuts down when it returns."""
        stopped = asyncio.Event()

        async def await_dismissal() -> None:
            await dismissal()
            self._dismissed = True
            stopped.set()

        self._watcher = asyncio.create_task(await_dismissal()) if dismissal else None  # held, or it may be collected
        for number in (signal.SIGTERM,) if dismissal else (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        self.has_booted = True
        reporter.announce(ready=1)
        await stopped.wait()
        self._drain.begin()
        await asgi.stop_accepting(self._servers)
        while self._drain.poll(self._connections):
            await asyncio.sleep(POLL_SECONDS)
        asgi.keep_closing_streams(self._drain)


def _watched(stock_worker: Any) -> Any:
    @wraps(stock_worker)  # the master sends it to the worker by name
    def run(*arguments: Any, **keywords: Any) -> None:
        if not _KNOWN_VERSION:
            reporter.announce(adapter="hypercorn", drains=0)
            stock_worker(*arguments, **keywords)
            return
        reporter.announce(adapter="hypercorn", ready=0)
        worker = _Worker()
        _workers.worker_serve = partial(worker.serve, _workers.worker_serve)
        with replacements.retried(lambda: worker.has_booted, exit_status=0):
            stock_worker(*arguments, **keywords)

    return run


def attach() -> None:
    _workers.asyncio_worker = _watched(_workers.asyncio_worker)
    _workers.uvloop_worker = _watched(_workers.uvloop_worker)
    if _KNOWN_VERSION:
        _master._populate = replacements.marks_later_workers(_master._populate)
