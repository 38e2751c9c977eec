"""Counts and drains the requests of a WSGI app, under a server that has no hooks for that."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.drain import Drain, Request, client_reconnects, promises_an_end


class _WsgiRequest(Request):
    headers: list[tuple[str, str]] | None = None
    closed = False

    def is_open_ended(self) -> bool:
        return self.headers is not None and not promises_an_end(name for name, _ in self.headers)

    def close(self) -> None:
        self.closed = True


def counted(app: Any, drain: Drain) -> Any:
    """Wrap an app that has been loaded."""
    routes.note_django_routes()
    app = routes.note_flask_routes(app)

    def counting(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """Must not be a generator: granian takes the status and headers as soon as this returns."""

        def start(status: str, headers: list[tuple[str, str]], *arguments: Any) -> Any:
            request.headers = headers
            return start_response(status, [*headers, ("Connection", "close")] if drain.begun else headers, *arguments)

        request, method = _WsgiRequest(), environ["REQUEST_METHOD"]
        reconnects = client_reconnects(method, environ.get("HTTP_UPGRADE", ""), environ.get("HTTP_ACCEPT", ""))
        drain.request_began(request, method, environ["SCRIPT_NAME"] + environ["PATH_INFO"], reconnects)
        with ExitStack() as ending:
            ending.callback(lambda: drain.request_ended(request, environ.get(routes.ROUTE_KEY)))
            body = app(environ, start)
            if isinstance(body, list):  # granian sends a list in one piece, with its length
                return body
            if hasattr(body, "close"):
                ending.callback(body.close)
            parts = iter(body)
            if request.headers is None:  # an app that is a generator starts its response only with its first part
                parts = chain([next(parts, b"")], parts)
            stream = _stream(request, parts, ending.pop_all())
            next(stream)
            return stream

    return counting


def _stream(request: _WsgiRequest, parts: Iterator[bytes], ending: ExitStack) -> Iterator[bytes]:
    with ending:
        yield b""  # for the caller to skip: closing a generator that has not begun would not run `ending`
        for part in parts:
            if request.closed:
                raise ConnectionAbortedError("the worker is being stopped")
            yield part
