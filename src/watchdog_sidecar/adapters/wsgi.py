"""Counts and drains the requests of a WSGI app, under a server that has no hooks for that."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.drain import Drain, Request, client_reconnects, promises_an_end


class _WsgiRequest(Request):
    headers: list[tuple[str, str]] | None = None
    closed = False
    environ: dict[str, Any]

    def is_open_ended(self) -> bool:
        return self.headers is not None and not promises_an_end(name for name, _ in self.headers)

    def is_http2(self) -> bool:
        return str(self.environ.get("SERVER_PROTOCOL")).startswith("HTTP/2")

    def close(self) -> None:
        self.closed = True


def request_began(drain: Drain, request: Request, environ: dict[str, Any]) -> None:
    try:
        method = environ["REQUEST_METHOD"]
        reconnects = client_reconnects(method, environ.get("HTTP_UPGRADE", ""), environ.get("HTTP_ACCEPT", ""))
        drain.request_began(request, method, environ["SCRIPT_NAME"] + environ["PATH_INFO"], reconnects, environ)
    except Exception as error:
        drain.give_up(error)


def counted(app: Any, drain: Drain) -> Any:
    """Wrap an app that has been loaded."""
    routes.note_routes_of_frameworks()

    def counting(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """Must not be a generator: granian takes the status and headers as soon as this returns."""

        def start(status: str, headers: list[tuple[str, str]], *arguments: Any) -> Any:
            request.headers = headers
            if drain.begun and request.is_http2():
                drain.answers_http2 = True
            elif drain.begun:
                headers = [*headers, ("Connection", "close")]
            return start_response(status, headers, *arguments)

        request = _WsgiRequest()
        request.environ = environ
        request_began(drain, request, environ)
        try:
            body = app(environ, start)
        except BaseException:
            drain.request_ended(request)
            raise
        if not isinstance(body, list):
            next(stream := _stream(drain, request, body))
            return stream
        drain.request_ended(request)
        return body  # granian sends a list in one piece, with its length

    return counting


def _stream(drain: Drain, request: _WsgiRequest, body: Any) -> Iterator[bytes]:
    """Yield the response's body, after one empty part that the caller must skip.

    Once that part is taken, the response has started, and closing the generator ends the request.
    """
    try:
        parts = iter(body)
        if request.headers is None:  # an app that is a generator starts its response only with its first part
            parts = chain([next(parts, b"")], parts)
        yield b""
        for part in parts:
            if request.closed:
                raise ConnectionAbortedError("the worker is being stopped")
            yield part
    finally:
        try:
            if hasattr(body, "close"):
                body.close()
        finally:
            drain.request_ended(request)
