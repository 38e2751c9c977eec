"""Counts the requests of a uvicorn that runs by itself, and makes it drain before it shuts down."""

import threading
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from watchdog_sidecar.adapters import asgi, replacements
from watchdog_sidecar.adapters.drain import Drain
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.versions import is_known

# Before 0.30, the supervisor does not replace a worker.
_KNOWN_VERSION = is_known(uvicorn.__version__, oldest=(0, 30), too_new=(1, 0))
_STREAM_SECONDS = 30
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
    try:
        return _stock_run(server, *arguments, **keywords)
    except SystemExit as error:
        if error.code and not server.started and replacements.is_replacement(server.config):
            replacements.try_again_soon(exit_status=1)
        raise


def _watch(server: Any) -> None:
    # A recycle cannot be told from a deploy, so a time-out that the user has set applies to both.
    timeout = server.config.timeout_graceful_shutdown
    drain = Drain(timeout or _STREAM_SECONDS, is_recycle=lambda: timeout is None)
    stock_startup = server.startup

    async def startup(*arguments: Any, **keywords: Any) -> None:
        asgi.drain_uvicorn(server, drain)
        await stock_startup(*arguments, **keywords)
        reporter.announce(ready=int(server.started))

    server.startup = startup


def attach() -> None:
    if uvicorn.Server.run is run:
        return
    uvicorn.Server.run = run  # type: ignore[method-assign, assignment]
    if _KNOWN_VERSION:
        stock_init = Multiprocess.init_processes

        def init_processes(supervisor: Any) -> None:
            stock_init(supervisor)
            replacements.mark_later_workers(supervisor.config)

        Multiprocess.init_processes = init_processes  # type: ignore[method-assign, assignment]
