"""Counts and drains the requests of a WSGI app, under a server that has no hooks for that."""

from collections.abc import Iterator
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

    def counting(environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        def start(status: str, headers: list[tuple[str, str]], *arguments: Any) -> Any:
            request.headers = headers
            return start_response(status, [*headers, ("Connection", "close")] if drain.begun else headers, *arguments)

        request, method, body = _WsgiRequest(), environ["REQUEST_METHOD"], ()
        reconnects = client_reconnects(method, environ.get("HTTP_UPGRADE", ""), environ.get("HTTP_ACCEPT", ""))
        drain.request_began(request, method, environ["SCRIPT_NAME"] + environ["PATH_INFO"], reconnects)
        try:
            for part in (body := app(environ, start)):
                if request.closed:
                    raise ConnectionAbortedError("the worker is being stopped")
                yield part
        finally:
            try:
                getattr(body, "close", lambda: None)()
            finally:
                drain.request_ended(request, environ.get(routes.ROUTE_KEY))

    return counting
