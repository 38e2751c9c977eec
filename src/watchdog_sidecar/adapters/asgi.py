"""Counts the requests of an ASGI app, and drains a server that runs on an asyncio loop."""

import asyncio
import select
from collections.abc import Awaitable, Callable, Collection, Iterable, MutableMapping
from contextlib import suppress
from time import monotonic
from typing import Any

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.bursts import Bursts
from watchdog_sidecar.adapters.detached_tasks import DetachedTasks
from watchdog_sidecar.adapters.drain import POLL_SECONDS, Drain, Request, promises_an_end
from watchdog_sidecar.adapters.reporter import reporter

# Time for the app to see that its websocket has closed, before its task is cancelled.
GOODBYE_SECONDS = 0.5
_EVENT_SOURCE = (b"accept", b"text/event-stream")
_SERVICE_RESTART = 1012
_BETWEEN_LOOKS = 0.001
_STALE_AFTER = 0.0001  # a look that took longer was interrupted, such as by another thread
_EMPTY_WITHIN = 0.5


class _AsgiRequest(Request):
    """One is made for every request, so it does as little as it can until a drain has begun."""

    cancelled = False
    bursts: Bursts | None = None
    _headers: Any = None  # the response's headers, until its last part is sent

    def __init__(self, drain: Drain, scope: MutableMapping[str, Any], send: Any, loop: Any) -> None:
        self._drain, self._scope, self._send, self._loop = drain, scope, send, loop
        self.task = asyncio.current_task(loop)

    def rename(self, name: str) -> None:
        if not (self.bursts and self.bursts.rename(name, self)):
            super().rename(name)

    async def send(self, message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self._headers = headers = message.get("headers", ())
            if self._drain.begun or not isinstance(headers, list):  # an iterator can be read only once
                message = {**message, "headers": self._headers_to_send(headers)}
        elif not message.get("more_body"):
            self._headers = None  # what the app does after its response, such as a background task, is never cut
        await self._send(message)

    def _headers_to_send(self, headers: Iterable[Any]) -> list[Any]:
        self._headers = sent = list(headers)
        if not self._drain.begun:
            return sent
        if self.is_http2():
            self._drain.answers_http2 = True
        if self._scope.get("http_version") != "1.1":
            return sent
        return [*(header for header in sent if header[0].lower() != b"connection"), (b"connection", b"close")]

    def is_open_ended(self) -> bool:
        headers = self._headers
        return isinstance(headers, list) and not promises_an_end(name.decode("latin-1") for name, _ in headers)

    def is_http2(self) -> bool:
        return self._scope.get("http_version") == "2"

    def close(self) -> None:
        self._closing = asyncio.run_coroutine_threadsafe(self._close(), self._loop)

    async def _close(self) -> None:
        # uvicorn would wait for ever to send the rest to a client that has stopped reading.
        transport = getattr(getattr(self._send, "__self__", None), "transport", None)
        if transport and not self.is_http2():  # an HTTP/2 connection carries other requests too
            self._loop.call_later(GOODBYE_SECONDS, transport.abort)
        if self._scope["type"] == "websocket":
            with suppress(Exception):  # it has closed already, and servers differ in what they raise
                await self._send({"type": "websocket.close", "code": _SERVICE_RESTART})
            await asyncio.sleep(GOODBYE_SECONDS)
        if self.task:
            self.cancelled = self.task.cancel()

    async def end_event_stream(self) -> None:
        """End an event stream cleanly. Any other response is left unfinished, so its client sees that it was cut."""
        if self._headers is not None and self.reconnects:
            await self._send({"type": "http.response.body", "body": b""})


def counted(app: Any, drain: Drain, loop: asyncio.AbstractEventLoop | None = None) -> Any:
    """Wrap an ASGI 3 app that has been loaded. hypercorn passes `more` arguments.

    Give the `loop` if there is only one, which makes a request cheaper.
    """
    routes.note_routes_of_frameworks()
    bursts = Bursts(loop) if loop else None

    async def counting(scope: MutableMapping[str, Any], receive: Any, send: Any, *more: Any) -> Any:
        request = None
        try:
            if (kind := scope["type"]) in ("http", "websocket"):
                method = scope.get("method", "GET")
                reconnects = kind == "websocket" or (method == "GET" and _EVENT_SOURCE in scope["headers"])
                request = _AsgiRequest(drain, scope, send, loop or asyncio.get_running_loop())
                if bursts and not reconnects:
                    request.bursts = bursts
                    bursts.begin(routes.first_name(request, method, scope["path"], scope), request)
                else:
                    drain.request_began(request, method, scope["path"], reconnects, scope)
        except Exception as error:
            drain.give_up(error)
        if request is None:
            return await app(scope, receive, send, *more)
        try:
            if more:
                return await app(scope, receive, request.send, *more)
            return await app(scope, receive, request.send)  # Python makes a call without `*more` much faster
        except asyncio.CancelledError:
            if not request.cancelled:
                raise
            return await request.end_event_stream()
        finally:
            if not (bursts and (name := bursts.end(request))):
                drain.request_ended(request)
            else:
                if routes.running:
                    routes.running.pop(id(request), None)
                if bursts.is_sampled:
                    reporter.tell_sampler(name)

    return counting


async def stop_accepting(servers: Collection[Any]) -> None:
    """Close asyncio or uvloop servers, and keep their connections.

    The last process to close a listener resets the clients in its backlog. So the close follows at once on a look that
    finds the backlog empty.
    """
    backlog, deadline = select.poll(), monotonic() + _EMPTY_WITHIN
    for server in servers:
        for listener in server.sockets or ():
            backlog.register(listener.fileno(), select.POLLIN)
    while True:
        # asyncio drops a connection that it has accepted but not yet set up when its server closes. Unlike sleep(0), a
        # timer wakes us after that set-up, and before the loop accepts again.
        await asyncio.sleep(_BETWEEN_LOOKS)
        looked_at = monotonic()
        nobody_waits = not backlog.poll(0) and monotonic() - looked_at < _STALE_AFTER
        if nobody_waits or looked_at > deadline:
            break
    for server in servers:
        server.close()
    await asyncio.sleep(POLL_SECONDS)


def drain_when_asked(drain: Drain, run: Callable[[], Awaitable[None]]) -> int:
    """Run `run` when the watchdog asks for a drain, and return the signal that asks.

    Call this on the event loop. `run` must return when the drain has nothing more to wait for.
    """
    loop, tasks = asyncio.get_running_loop(), []  # a task that nobody holds may be collected

    async def run_and_hand_over() -> None:
        with drain.guarded():
            await run()
            keep_closing_streams(drain)
        drain.hand_over()

    def start() -> None:
        tasks.append(loop.create_task(run_and_hand_over()))

    detached = DetachedTasks(drain.count_cut)
    detached.watch(loop)
    drain.report_tasks = detached.report
    return drain.listen(lambda: loop.call_soon_threadsafe(start))


def keep_closing_streams(drain: Drain) -> None:
    """Close streams now and for as long as the loop runs, since the server's own shutdown would wait for them."""
    drain.close_streams()
    asyncio.get_running_loop().call_later(POLL_SECONDS, keep_closing_streams, drain)
