"""Drains uvicorn's `Server`, whether it runs by itself or in a gunicorn worker.

Its own shutdown closes connections on which a request may be on its way, and waits for ever for a stream.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from watchdog_sidecar.adapters import asgi
from watchdog_sidecar.adapters.drain import LAST_BYTES_SECONDS, POLL_SECONDS, Drain


def count_requests(server: Any, drain: Drain) -> None:
    """Call it once the server's config is loaded, and before its `startup`."""
    server.config.loaded_app = asgi.counted(server.config.loaded_app, drain, asyncio.get_running_loop())


def drain_when_asked(server: Any, drain: Drain, heartbeat: Callable[[], None] = lambda: None) -> int:
    """Call it after the server's `startup`. Returns the signal that asks."""
    stock_shutdown, connections = server.shutdown, server.server_state.connections

    async def run() -> None:
        await asgi.stop_accepting(server.servers)
        while not server.force_exit and drain.poll(len(connections)):
            for connection in list(connections):
                if hasattr(connection, "go_away"):  # it speaks HTTP/2
                    connection.go_away()
            heartbeat()
            await asyncio.sleep(POLL_SECONDS)
        if not server.should_exit and getattr(server.config, "timeout_graceful_shutdown", None) is not None:
            server.config.timeout_graceful_shutdown = LAST_BYTES_SECONDS

    async def shutdown(*arguments: Any, **keywords: Any) -> None:
        if server.should_exit or not drain.begun:  # reaching the request limit must not cut a drain short
            drain.note_stop()
        while drain.begun and not drain.handed_over:
            await asyncio.sleep(POLL_SECONDS)
        await stock_shutdown(*arguments, **keywords)

    server.shutdown = shutdown
    return asgi.drain_when_asked(drain, run)
