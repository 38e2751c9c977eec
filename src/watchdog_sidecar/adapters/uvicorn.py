"""Counts the requests of a uvicorn that runs by itself, and makes it drain before it shuts down."""

import threading
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from watchdog_sidecar.adapters import asgi, replacements
from watchdog_sidecar.adapters.drain import STREAM_SECONDS, Drain
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.versions import is_known

# Before 0.30, the supervisor does not replace a worker.
_KNOWN_VERSION = is_known(uvicorn.__version__, oldest=(0, 30), too_new=(1, 0))
_stock_run = uvicorn.Server.run


def run(server: Any, *arguments: Any, **keywords: Any) -> None:
    """gunicorn's worker, and an app that runs a server beside its other work, do not come this way."""
    if threading.current_thread() is not threading.main_thread():
        return _stock_run(server, *arguments, **keywords)
    if not _KNOWN_VERSION or server.config.should_reload:
        reporter.announce(adapter="uvicorn", drains=0)
        return _stock_run(server, *arguments, **keywords)
    reporter.announce(adapter="uvicorn", ready=0)
    _watch(server)
    with replacements.retried(lambda: server.started, exit_status=1):
        return _stock_run(server, *arguments, **keywords)


def _watch(server: Any) -> None:
    # A recycle cannot be told from a deploy, so a time-out that the user has set applies to both.
    timeout = server.config.timeout_graceful_shutdown
    drain = Drain(timeout or STREAM_SECONDS, is_recycle=lambda: timeout is None)
    stock_startup = server.startup

    async def startup(*arguments: Any, **keywords: Any) -> None:
        asgi.drain_uvicorn(server, drain)
        await stock_startup(*arguments, **keywords)
        reporter.announce(ready=int(server.started))

    server.startup = startup


def attach() -> None:
    server: Any = uvicorn.Server
    supervisor: Any = Multiprocess
    server.run = run
    if _KNOWN_VERSION:
        supervisor.init_processes = replacements.marks_later_workers(supervisor.init_processes)
