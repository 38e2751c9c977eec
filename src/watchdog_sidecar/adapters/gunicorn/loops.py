"""The worker classes that run an asyncio loop. tornado's and aiohttp's build on this in modules of their own."""

import asyncio
from typing import Any

from watchdog_sidecar.adapters import asgi, http2, uvicorn_server
from watchdog_sidecar.adapters.drain import LAST_BYTES_SECONDS, POLL_SECONDS
from watchdog_sidecar.adapters.gunicorn.known import speaks_http2
from watchdog_sidecar.adapters.gunicorn.worker import Watched


class WatchedLoop(Watched):
    """On TERM, these classes close connections on which a request may be on its way, and cut long requests."""

    async def stop_accepting(self) -> None:
        raise NotImplementedError

    def count_connections(self) -> int:
        raise NotImplementedError

    def go_away(self) -> None:
        """Tell the HTTP/2 connections that have not been told yet."""

    def listen(self) -> int:
        return asgi.drain_when_asked(self.drain, self.run_drain)

    async def run_drain(self) -> None:
        await self.stop_accepting()
        while self.alive and self.drain.poll(self.count_connections()):
            self.go_away()
            self.notify()
            await asyncio.sleep(POLL_SECONDS)


class WatchedAsgi(WatchedLoop):
    """gunicorn's own ASGI worker."""

    asgi: Any
    _untold: Any = ()  # HTTP/2 connections that have not been sent GOAWAY yet

    def run(self) -> None:
        with self.drain.guarded():
            self.asgi = asgi.counted(self.asgi, self.drain, self.loop)
            if speaks_http2(self.cfg):
                from gunicorn.http2.async_connection import AsyncHTTP2Connection

                self._untold = http2.track(AsyncHTTP2Connection)
        super().run()

    def handle_exit_signal(self) -> None:
        if not self.drain.note_stop():
            return
        was_alive = self.alive
        super().handle_exit_signal()
        if was_alive and self.drain.begun and self._main_task:
            if not self.drain.server_stops:
                self.cfg.set("graceful_timeout", min(max(self.cfg.graceful_timeout, 1), LAST_BYTES_SECONDS))
            self._main_task.cancel()  # wakes it, and it shuts down in order

    async def _serve(self) -> None:
        self._main_task = asyncio.current_task()
        await super()._serve()

    async def stop_accepting(self) -> None:
        await asgi.stop_accepting(self.servers)

    def count_connections(self) -> int:
        return int(self.nr_conns)

    def go_away(self) -> None:
        for connection in list(self._untold):
            self._untold.remove(connection)
            if not connection.is_closed and not connection.writer.is_closing():
                connection.writer.write(http2.GOAWAY)


class WatchedUvicorn(Watched):
    def run(self) -> None:
        from uvicorn.server import Server

        stock_startup = Server.startup

        # The worker makes its Server in a local variable.
        async def startup(server: Any, *arguments: Any, **keywords: Any) -> None:
            if server.config is self.config:
                self._watched_server = server
                with self.drain.guarded():
                    uvicorn_server.count_requests(server, self.drain)
            await stock_startup(server, *arguments, **keywords)
            if server.config is self.config and server.started:
                self.notify()

        Server.startup = startup  # type: ignore[method-assign, assignment]
        super().run()

    def listen(self) -> int:
        return uvicorn_server.drain_when_asked(self._watched_server, self.drain, self.notify)
