"""The read-only HTTP port. Each client has a thread, so one that stalls delays nobody."""

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from watchdog_sidecar.config.model import Address

MAX_CLIENTS = 8
CLIENT_TIMEOUT = 10

Reply = tuple[int, str, bytes]  # status, content type, body
Routes = Mapping[str, Callable[[], Reply]]
TEXT = "text/plain; charset=utf-8"


class Server:
    def __init__(self, address: Address, routes: Routes, stalled: Callable[[], None]) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._listener = socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
        self.routes = routes
        self.stalled = stalled
        self._clients: dict[socket.socket, None] = {}  # oldest first
        threading.Thread(target=self._accept, name="http", daemon=True).start()

    def _accept(self) -> None:
        while True:
            try:
                client, address = self._listener.accept()
            except OSError:  # out of descriptors
                time.sleep(0.1)
                continue
            # Drop the oldest client to make room, so that stalled clients can never keep a liveness probe out.
            staying = MAX_CLIENTS - 1
            for oldest in list(self._clients)[:-staying]:
                self._clients.pop(oldest, None)
                self.stalled()
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._clients[client] = None
            try:
                threading.Thread(target=self._serve, args=(client, address), name="client", daemon=True).start()
            except RuntimeError:  # out of threads
                self._clients.pop(client, None)
                client.close()

    def _serve(self, client: socket.socket, address: Any) -> None:
        with client, suppress(OSError):
            try:
                _Handler(client, address, self)  # type: ignore[arg-type]
            finally:
                self._clients.pop(client, None)


class _Handler(BaseHTTPRequestHandler):
    server: Server  # type: ignore[assignment]
    timeout = CLIENT_TIMEOUT

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        status, content_type, body = route() if route else (404, TEXT, b"not found\n")
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        if format.startswith("Request timed out"):
            self.server.stalled()
