"""The ASGI worker classes: gunicorn's own, and uvicorn's.

Both close connections on which a request may be on its way. So the adapter drains first: it stops accepting,
answers with `Connection: close`, and lets the server shut down once the clients have gone.
"""

import asyncio
from collections.abc import Callable, MutableMapping
from typing import Any

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.gunicorn.worker import LINGER_SECONDS, POLL_SECONDS, Watched
from watchdog_sidecar.adapters.reporter import reporter

_EVENT_SOURCE = (b"accept", b"text/event-stream")


def _closing(send: Any) -> Any:
    async def send_closing(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            headers = [header for header in message.get("headers", ()) if header[0].lower() != b"connection"]
            message = {**message, "headers": [*headers, (b"connection", b"close")]}
        await send(message)

    return send_closing


class WatchedLoop(Watched):
    def counted(self, app: Any) -> Any:
        routes.note_django_routes()

        async def counting(scope: MutableMapping[str, Any], receive: Any, send: Any) -> Any:
            # Websockets and EventSources never finish, and their clients reconnect.
            if scope["type"] != "http" or (scope["method"] == "GET" and _EVENT_SOURCE in scope["headers"]):
                return await app(scope, receive, send)
            if self.closing_connections and scope["http_version"] == "1.1":
                send = _closing(send)
            method = scope["method"]
            token = reporter.begin(routes.path_name(method, scope["path"]))
            try:
                return await app(scope, receive, send)
            finally:
                route = routes.asgi_route(scope)
                reporter.end(token, route and f"{method} {route}")

        return counting

    async def drain(self, servers: list[Any], must_wait: Callable[[], bool]) -> None:
        self.begin_drain()
        self.closing_connections = True
        # asyncio drops a connection that it has accepted but not yet set up when its server closes.
        for listener in self.sockets:
            asyncio.get_running_loop().remove_reader(listener.fileno())
        await asyncio.sleep(POLL_SECONDS)
        for server in servers:
            server.close()
        await asyncio.sleep(POLL_SECONDS)
        while must_wait():
            self.notify()
            await asyncio.sleep(POLL_SECONDS)


class WatchedAsgi(WatchedLoop):
    asgi: Any
    _main_task: "asyncio.Task[Any] | None" = None

    def run(self) -> None:
        self.asgi = self.counted(self.asgi)
        super().run()

    def handle_exit_signal(self) -> None:
        # `alive` stays true for now: without it, a connection that was promised keep-alive is closed.
        if not self.draining:
            self.begin_drain()
            self._drain_task = self.loop.create_task(self._drain_and_exit())

    def notify(self) -> None:
        super().notify()
        self._main_task = self._main_task or asyncio.current_task()

    async def _drain_and_exit(self) -> None:
        while not self._main_task:
            await asyncio.sleep(POLL_SECONDS)
        await self.drain(self.servers, self._must_wait)
        if self.alive:
            self.alive = False
            self.cfg.set("graceful_timeout", 0)  # spent above
            self._main_task.cancel()  # wakes it, and it shuts down in order

    def _must_wait(self) -> bool:
        in_use = self.nr_conns or reporter.busy
        return bool(self.alive and in_use and not self.has_waited(self.cfg.graceful_timeout))


class WatchedUvicorn(WatchedLoop):
    def run(self) -> None:
        from uvicorn.server import Server

        stock_startup = Server.startup

        # The worker makes its Server in a local variable.
        async def startup(server: Any, *arguments: Any, **keywords: Any) -> None:
            if server.config is self.config:
                self._take_over(server)
            await stock_startup(server, *arguments, **keywords)

        Server.startup = startup  # type: ignore[method-assign, assignment]
        super().run()

    def _take_over(self, server: Any) -> None:
        server.config.loaded_app = self.counted(server.config.loaded_app)
        stock_shutdown = server.shutdown

        def must_wait() -> bool:
            in_use = server.server_state.connections or reporter.busy
            return bool(in_use and not server.force_exit and not self.has_waited(LINGER_SECONDS))

        async def shutdown(*arguments: Any, **keywords: Any) -> None:
            if not server.should_exit:  # max_requests: no stop sequence bounds this drain
                self.dismissed.set()
            await self.drain(server.servers, must_wait)
            await stock_shutdown(*arguments, **keywords)

        server.shutdown = shutdown
