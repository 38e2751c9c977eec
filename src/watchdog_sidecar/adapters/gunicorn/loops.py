"""The worker classes that run an asyncio loop. tornado's and aiohttp's build on this in modules of their own."""

import asyncio
import signal
from typing import Any

from watchdog_sidecar.adapters import asgi
from watchdog_sidecar.adapters.drain import POLL_SECONDS
from watchdog_sidecar.adapters.gunicorn.worker import Watched

# For slow clients to read replies that the app has finished. The app's shutdown code must run before the usual KILL.
_LAST_BYTES_SECONDS = 20


class WatchedLoop(Watched):
    """These classes close connections on which a request may be on its way, and cut long requests. So TERM starts
    a drain, and the class hears of the signal only when that is over."""

    _running_loop: asyncio.AbstractEventLoop | None = None
    _drain_task: "asyncio.Task[None] | None" = None

    async def stop_accepting(self) -> None:
        raise NotImplementedError

    def count_connections(self) -> int:
        raise NotImplementedError

    def shut_down(self) -> None:
        super().handle_exit(signal.SIGTERM, None)

    def notify(self) -> None:
        super().notify()
        if not self._running_loop:
            self._running_loop = asyncio.get_running_loop()
            self._drain_when_due()

    def handle_exit(self, sig: int, frame: object) -> None:
        self.drain.begin()
        if self._running_loop and self.alive:
            self._running_loop.call_soon_threadsafe(self._drain_when_due)

    def _drain_when_due(self) -> None:
        if self.drain.begun and not self._drain_task:
            self._drain_task = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        await self.stop_accepting()
        while self.alive and self.drain.poll(self.count_connections()):
            self.notify()
            await asyncio.sleep(POLL_SECONDS)
        self.shut_down()
        asgi.keep_closing_streams(self.drain)


class WatchedAsgi(WatchedLoop):
    """gunicorn's own ASGI worker."""

    asgi: Any

    def run(self) -> None:
        self.asgi = asgi.counted(self.asgi, self.drain)
        super().run()

    def handle_exit_signal(self) -> None:
        self.handle_exit(signal.SIGTERM, None)

    async def _serve(self) -> None:
        self._main_task = asyncio.current_task()
        await super()._serve()

    async def stop_accepting(self) -> None:
        await asgi.stop_accepting(self.servers)

    def count_connections(self) -> int:
        return int(self.nr_conns)

    def shut_down(self) -> None:
        if self.alive and self._main_task:
            if self.drain.is_recycle():
                self.cfg.set("graceful_timeout", min(max(self.cfg.graceful_timeout, 1), _LAST_BYTES_SECONDS))
            super().handle_exit_signal()
            self._main_task.cancel()  # wakes it, and it shuts down in order


class WatchedUvicorn(Watched):
    def run(self) -> None:
        from uvicorn.server import Server

        stock_startup = Server.startup

        # The worker makes its Server in a local variable.
        async def startup(server: Any, *arguments: Any, **keywords: Any) -> None:
            if server.config is self.config:
                asgi.drain_uvicorn(server, self.drain, self.notify)
            await stock_startup(server, *arguments, **keywords)

        Server.startup = startup  # type: ignore[method-assign, assignment]
        super().run()
