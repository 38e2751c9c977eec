"""Counts and drains the requests of an ASGI app, under any server, and makes uvicorn's `Server` use that."""

import asyncio
from collections.abc import Callable, Iterable, MutableMapping
from contextlib import suppress
from typing import Any

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.drain import POLL_SECONDS, Drain, Request, promises_an_end

# For the app to see that its websocket has closed, before it is cancelled.
GOODBYE_SECONDS = 0.5
_EVENT_SOURCE = (b"accept", b"text/event-stream")
_SERVICE_RESTART = 1012


class _AsgiRequest(Request):
    cancelled = False
    _response: dict[str, Any] | None = None  # the message that started it, until its last part is sent

    def __init__(self, drain: Drain, scope: MutableMapping[str, Any], send: Any) -> None:
        self._drain, self._scope, self._send = drain, scope, send
        self._task = asyncio.current_task()

    async def send(self, message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", ()))  # it may be an iterator
            if self._drain.begun and self._scope["http_version"] == "1.1":
                headers = [header for header in headers if header[0].lower() != b"connection"]
                headers.append((b"connection", b"close"))
            self._response = message = {**message, "headers": headers}
        elif not message.get("more_body"):
            self._response = None  # what the app does after its response, such as a background task, is never cut
        await self._send(message)

    def is_open_ended(self) -> bool:
        if not self._response:
            return False
        return not promises_an_end(name.decode("latin-1") for name, _ in self._response["headers"])

    def close(self) -> None:
        self._closing = asyncio.ensure_future(self._close())
        # uvicorn would wait for ever to send the rest to a client that has stopped reading.
        if transport := getattr(getattr(self._send, "__self__", None), "transport", None):
            asyncio.get_running_loop().call_later(GOODBYE_SECONDS, transport.abort)

    async def _close(self) -> None:
        if self._scope["type"] == "websocket":
            with suppress(Exception):  # it has closed already, and servers differ in what they raise
                await self._send({"type": "websocket.close", "code": _SERVICE_RESTART})
            await asyncio.sleep(GOODBYE_SECONDS)
        if self._task:
            self.cancelled = self._task.cancel()

    async def end_event_stream(self) -> None:
        """Any other response is left unfinished, so that its client sees that it was cut."""
        if self._response and self.token is None:
            await self._send({"type": "http.response.body", "body": b""})


def counted(app: Any, drain: Drain) -> Any:
    """Wrap an ASGI 3 app that has been loaded. hypercorn passes `more` arguments."""
    routes.note_django_routes()

    async def counting(scope: MutableMapping[str, Any], receive: Any, send: Any, *more: Any) -> Any:
        if scope["type"] not in ("http", "websocket"):
            return await app(scope, receive, send, *more)
        method = scope.get("method", "GET")
        reconnects = scope["type"] == "websocket" or (method == "GET" and _EVENT_SOURCE in scope["headers"])
        request = _AsgiRequest(drain, scope, send)
        drain.request_began(request, method, scope["path"], reconnects)
        try:
            return await app(scope, receive, request.send, *more)
        except asyncio.CancelledError:
            if not request.cancelled:
                raise
            return await request.end_event_stream()
        finally:
            drain.request_ended(request, routes.asgi_route(scope))

    return counting


async def stop_accepting(servers: Iterable[Any]) -> None:
    """Close asyncio or uvloop servers, and keep their connections."""
    # asyncio drops a connection that it has accepted but not yet set up when its server closes.
    for server in servers:
        for listener in server.sockets or ():
            asyncio.get_running_loop().remove_reader(listener.fileno())
    await asyncio.sleep(POLL_SECONDS)
    for server in servers:
        server.close()
    await asyncio.sleep(POLL_SECONDS)


def drain_uvicorn(server: Any, drain: Drain, heartbeat: Callable[[], None] = lambda: None) -> None:
    """uvicorn's shutdown closes connections on which a request may be on its way, and waits for ever for a
    stream. So the drain goes first. Call this once the server's config is loaded, and before its `startup`."""
    server.config.loaded_app = counted(server.config.loaded_app, drain)
    stock_shutdown = server.shutdown

    async def shutdown(*arguments: Any, **keywords: Any) -> None:
        if not server.should_exit:  # it has reached max_requests, and no stop sequence bounds this drain
            drain.is_recycle = lambda: False
        drain.begin()
        await stop_accepting(server.servers)
        while not server.force_exit and drain.poll(len(server.server_state.connections)):
            heartbeat()
            await asyncio.sleep(POLL_SECONDS)
        keep_closing_streams(drain)
        await stock_shutdown(*arguments, **keywords)

    server.shutdown = shutdown


def keep_closing_streams(drain: Drain) -> None:
    """Close them now and for as long as the loop runs, since the server's own shutdown would wait for them."""
    drain.poll(connections=0)
    drain.close_reconnecting()
    asyncio.get_running_loop().call_later(POLL_SECONDS, keep_closing_streams, drain)
