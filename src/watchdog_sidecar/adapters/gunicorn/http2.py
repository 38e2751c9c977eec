"""GOAWAY for the HTTP/2 connections of the gthread and gevent workers. Each has a thread or a greenlet to itself."""

from contextlib import suppress
from typing import Any

from gunicorn.http2.connection import HTTP2ServerConnection

from watchdog_sidecar.adapters import http2


class Connections:
    def __init__(self) -> None:
        self._all = http2.track(HTTP2ServerConnection)

    def go_away(self) -> None:
        """Make each connection send GOAWAY after its next write, since only its own thread may write to it."""
        stock_send = HTTP2ServerConnection._send_pending_data

        def send(connection: Any) -> None:
            stock_send(connection)
            if not connection.is_closed and not hasattr(connection, "watchdog_told"):
                connection.watchdog_told = True
                with suppress(OSError):  # the connection's next read notices the error
                    connection.sock.sendall(http2.GOAWAY)

        HTTP2ServerConnection._send_pending_data = send

    def close_silent(self) -> None:
        """Close idle connections at the end of a drain. Their threads are waiting for a request that has not come."""
        for connection in list(self._all):
            if not connection.streams:
                connection.close(last_stream_id=connection.h2_conn.highest_inbound_stream_id)
