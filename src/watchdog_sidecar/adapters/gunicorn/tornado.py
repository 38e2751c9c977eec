"""The tornado worker class, which by itself stops its loop a second or two after TERM, whatever is in progress."""

from typing import Any

from tornado.http1connection import HTTP1Connection
from tornado.ioloop import IOLoop

from watchdog_sidecar.adapters.drain import Drain, Request, client_reconnects, promises_an_end
from watchdog_sidecar.adapters.gunicorn.loops import WatchedLoop


class _TornadoRequest(Request):
    """tornado makes an HTTP1Connection for each request."""

    response_headers: Any = None

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def is_open_ended(self) -> bool:
        return self.response_headers is not None and not promises_an_end(self.response_headers)

    def close(self) -> None:
        if self._connection.stream:
            self._connection.stream.close()


def _count_requests(drain: Drain, stock: Any = HTTP1Connection) -> None:
    can_keep_alive, write_headers, read_message = stock._can_keep_alive, stock.write_headers, stock._read_message

    def headers_received(connection: Any, start_line: Any, headers: Any) -> bool:
        """The first thing that a server, and no client, does with a request."""
        connection.watchdog_request = request = _TornadoRequest(connection)
        reconnects = client_reconnects(start_line.method, headers.get("Upgrade", ""), headers.get("Accept", ""))
        drain.request_began(request, start_line.method, start_line.path.partition("?")[0], reconnects)
        return can_keep_alive(connection, start_line, headers) and not drain.begun

    def response_began(connection: Any, start_line: Any, headers: Any, *arguments: Any, **keywords: Any) -> Any:
        if request := getattr(connection, "watchdog_request", None):
            request.response_headers = headers
        return write_headers(connection, start_line, headers, *arguments, **keywords)

    async def serve_one(connection: Any, *arguments: Any) -> Any:
        try:
            return await read_message(connection, *arguments)
        finally:
            if request := vars(connection).pop("watchdog_request", None):
                drain.request_ended(request)

    stock._can_keep_alive, stock.write_headers, stock._read_message = headers_received, response_began, serve_one


class WatchedTornado(WatchedLoop):
    def run(self) -> None:
        _count_requests(self.drain)
        IOLoop.current().add_callback(self.notify)  # the class's own first heartbeat comes a second late
        super().run()

    def handle_exit(self, sig: int, frame: object) -> None:
        """Let a drain go on through a deploy's TERM, until the master's KILL. This class has no graceful time-out."""
        if self.drain.handed_over or not self.drain.begun:
            super().handle_exit(sig, frame)

    async def stop_accepting(self) -> None:
        self.server.stop()

    def count_connections(self) -> int:
        return len(self.server._connections)
