"""The gevent and eventlet worker classes."""

from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from watchdog_sidecar.adapters.drain import POLL_SECONDS, Request, promises_an_end
from watchdog_sidecar.adapters.gunicorn.wsgi import WatchedWsgi, hang_up
from watchdog_sidecar.adapters.wsgi import request_began

# Longer than any stop sequence, and short enough for eventlet to hand to epoll in milliseconds.
_A_WEEK = 7 * 24 * 3600


class _DrainedError(Exception):
    """Ends the class's own wait for its connections."""


class _Listener:
    """A listener that knows its address even when it has been closed."""

    def __init__(self, listener: Any, address: Any) -> None:
        self._listener, self._address = listener, address

    def getsockname(self) -> Any:
        return self._address

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listener, name)


class _StillServing:
    """Stands in for the worker in its HTTP/2 connection loop, which would otherwise end as soon as a drain begins."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker

    @property
    def alive(self) -> bool:
        drain = self._worker.drain
        return bool(self._worker.alive or (drain.begun and not drain.server_stops))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._worker, name)


class WatchedGreenlets(WatchedWsgi):
    """These classes drain by themselves, but they also wait for streams, and cut everything at `graceful_timeout`.

    So a recycle lifts that time-out, and a separate greenlet ends their wait when the drain is over.
    """

    connections = 0
    _overseer: object = None

    def spawn(self, function: Callable[[], None]) -> object:
        raise NotImplementedError

    def sleep(self, seconds: float) -> None:
        raise NotImplementedError

    def run(self) -> None:
        from greenlet import getcurrent  # type: ignore[import-untyped]

        self._main = getcurrent()
        self.track_http2()
        with suppress(_DrainedError):
            super().run()
        self._main = None

    def handle(self, listener: Any, client: Any, address: Any) -> None:
        # gunicorn asks the listener for its address, and drops the client if the drain has just closed it.
        own_address = (listener if self.alive else client).getsockname()
        self.connections += 1
        try:
            super().handle(_Listener(listener, own_address), client, address)
        finally:
            self.connections -= 1

    def handle_http2(self, *arguments: Any, **keywords: Any) -> Any:
        return super().handle_http2.__func__(_StillServing(self), *arguments, **keywords)

    def listen(self) -> int:
        return self.drain.listen(self._begin_drain)

    def _begin_drain(self) -> None:
        self._graceful_timeout = self.cfg.graceful_timeout
        self.cfg.set("graceful_timeout", _A_WEEK)
        if self.http2:
            self.http2.go_away()
        self.drain.hand_over()

    def notify(self) -> None:
        super().notify()
        if self.drain.begun and not self.alive and self._overseer is None:  # the class has stopped accepting
            self._overseer = self.spawn(self._oversee)

    def _oversee(self) -> None:
        deadline = inf
        while self._main is not None:
            self.notify()  # eventlet sends no heartbeat while it waits
            if self.drain.server_stops:
                deadline = min(deadline, monotonic() + self._graceful_timeout)
            is_over = monotonic() > deadline
            with self.drain.guarded():
                is_over = is_over or self._is_stuck()
            if is_over and self._main is not None:
                self._main.throw(_DrainedError)
            self.sleep(POLL_SECONDS)

    def _is_stuck(self) -> bool:
        """Whether the drain is over, but open connections keep the worker waiting.

        With no connection left, the class is left to end by itself, since it also waits for TLS handshakes.
        """
        if self.drain.server_stops or self.drain.poll(self.connections):
            return False
        self.close_streams()
        self.sleep(POLL_SECONDS)  # for the app to notice, and for a connection just accepted to be counted
        return bool(self.connections) and not self.drain.poll(self.connections)


class WatchedEventlet(WatchedGreenlets):
    def spawn(self, function: Callable[[], None]) -> object:
        import eventlet  # type: ignore[import-untyped, import-not-found, unused-ignore]

        return eventlet.spawn(function)

    def sleep(self, seconds: float) -> None:
        import eventlet

        eventlet.sleep(seconds)


class WatchedGevent(WatchedGreenlets):
    wsgi_handler: Any

    def spawn(self, function: Callable[[], None]) -> object:
        import gevent

        return gevent.spawn(function)

    def sleep(self, seconds: float) -> None:
        import gevent

        gevent.sleep(seconds)

    def run(self) -> None:
        if self.server_class:  # gevent's own HTTP server, as in gevent_pywsgi and gevent-websocket
            self.wsgi_handler = type("Handler", (_PywsgiHandler, self.wsgi_handler), {"watched_worker": self})
        super().run()


class _PywsgiRequest(Request):
    def __init__(self, handler: Any) -> None:
        self._handler = handler

    def is_open_ended(self) -> bool:
        headers = self._handler.response_headers
        return bool(self._handler.headers_sent) and not promises_an_end(name.decode("latin-1") for name, _ in headers)

    def close(self) -> None:
        hang_up(self._handler.socket)


class _PywsgiHandler:
    """Mixed in ahead of the class that serves one connection."""

    watched_worker: WatchedGevent
    environ: dict[str, Any]

    def handle(self) -> None:
        self.watched_worker.connections += 1
        try:
            super().handle()  # type: ignore[misc]
        finally:
            self.watched_worker.connections -= 1

    def run_application(self) -> None:
        request, environ = _PywsgiRequest(self), self.environ
        request_began(self.watched_worker.drain, request, environ)
        try:
            super().run_application()  # type: ignore[misc]
        finally:
            self.watched_worker.drain.request_ended(request)

    def start_response(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        if self.watched_worker.drain.begun and not status.startswith("101"):
            headers = [*(header for header in headers if header[0].lower() != "connection"), ("Connection", "close")]
        return super().start_response(status, headers, exc_info)  # type: ignore[misc]
