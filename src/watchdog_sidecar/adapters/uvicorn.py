"""Counts the requests of a uvicorn that runs by itself, and drains it when the watchdog asks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import uvicorn

from watchdog_sidecar.adapters import replacements, uvicorn_master, uvicorn_server
from watchdog_sidecar.adapters.drain import Drain
from watchdog_sidecar.adapters.masters import master_if_started_with
from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.versions import unknown_version
from watchdog_sidecar.adapters.whole import lacking, say_why, stay_out

_uvicorn: Any = uvicorn
_stock_run, _stock_serve = _uvicorn.Server.run, _uvicorn.Server.serve


def _why_out(server_or_master: Any) -> str:
    # Before 0.30, the supervisor does not replace a worker.
    version = unknown_version("uvicorn", uvicorn.__version__, oldest=(0, 30), too_new=(1, 0))
    if why := version or lacking(RELIED_ON["uvicorn"]):
        return why
    config = server_or_master.config
    if config.should_reload:
        return "uvicorn runs with --reload"
    return lacking(RELIED_ON["uvicorn http2"]) if getattr(config, "http2", False) else ""


def run(server: Any, *arguments: Any, **keywords: Any) -> Any:
    """Replaces `Server.run`. gunicorn's uvicorn worker does not call it."""
    with _watched(server, has_sockets=any((*arguments, *keywords.values()))):
        return _stock_run(server, *arguments, **keywords)


async def serve(server: Any, *arguments: Any, **keywords: Any) -> Any:
    """Replaces `Server.serve`, for an app that awaits its server.

    A server that runs beside another adapter's work, such as a health check, is left alone.
    """
    with nullcontext() if reporter.has_adapter else _watched(server, has_sockets=False):
        return await _stock_serve(server, *arguments, **keywords)


@contextmanager
def _watched(server: Any, has_sockets: bool) -> Iterator[None]:
    """A supervisor hands its sockets to each worker, so a server without any has no master."""
    if threading.current_thread() is not threading.main_thread():
        yield
    elif why := _why_out(server):
        stay_out("uvicorn", why)
        yield
    else:
        master = master_if_started_with("uvicorn._subprocess.subprocess_started") if has_sockets else 0
        reporter.announce(adapter="uvicorn", ready=0, master=master)
        reporter.announce(spares=1 if uvicorn_master.is_parent() else "")
        _watch(server)
        try:
            with replacements.retried(lambda: server.started, exit_status=1):
                yield
        finally:
            reporter.announce(asks="")  # the program may go on


def _watch(server: Any) -> None:
    drain = Drain("uvicorn")
    stock_startup = server.startup

    async def startup(*arguments: Any, **keywords: Any) -> None:
        with drain.guarded():
            uvicorn_server.count_requests(server, drain)
        await stock_startup(*arguments, **keywords)
        if server.started:
            with drain.guarded():
                uvicorn_server.drain_when_asked(server, drain)
            reporter.announce(ready=1)

    server.startup = startup


def attach() -> None:
    supervisor = _uvicorn.supervisors.Multiprocess
    stock_supervise = supervisor.run

    def supervise(master: Any) -> None:
        if why := _why_out(master):
            say_why("uvicorn", why)
        else:
            uvicorn_master.adapt(master)
        stock_supervise(master)

    _uvicorn.Server.run, _uvicorn.Server.serve, supervisor.run = run, serve, supervise
