"""A connection to the emulator that a test can cut."""

import socket
import threading
from contextlib import suppress

from harness.emulator import client_env
from harness.sandbox import free_port


class Link:
    def __init__(self, emulator):
        self._target = ("127.0.0.1", emulator.port)
        self._port = free_port()
        self.env = client_env(self._port)
        self._sockets = []
        self._lock = threading.Lock()

    def __enter__(self):
        self.connect()
        return self

    def __exit__(self, *_):
        self.cut()

    def connect(self):
        self._sockets = [socket.create_server(("127.0.0.1", self._port))]
        threading.Thread(target=self._accept, args=self._sockets[:], daemon=True).start()

    def cut(self):
        with self._lock:
            while self._sockets:
                with self._sockets.pop() as end, suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while client := listener.accept()[0]:
                with self._lock:
                    if listener not in self._sockets:
                        client.close()
                        return
                    server = socket.create_connection(self._target)
                    self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
