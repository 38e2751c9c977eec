"""A connection to a test's own server that the test can hold up or cut."""

import socket
import threading
from contextlib import suppress

from harness.sandbox import free_port


class Link:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self.port = free_port()
        self.holding = False
        self._word, self._passes = None, 0
        self._flowing = threading.Event()
        self._sockets = []
        self._lock = threading.Lock()

    def __enter__(self):
        self.connect()
        return self

    def __exit__(self, *_):
        self.cut()

    def connect(self):
        self._sockets = [socket.create_server(("127.0.0.1", self.port))]
        threading.Thread(target=self._accept, args=self._sockets[:], daemon=True).start()

    def hold(self, word, after):
        """Let `after` requests that hold `word` through, and keep the next ones back until `resume`."""
        self._word, self._passes, self.holding = word, after, False
        self._flowing.clear()

    def resume(self):
        self._word = None
        self._flowing.set()

    def cut(self):
        with self._lock:
            while self._sockets:
                with self._sockets.pop() as end, suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
        self.resume()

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
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if (word := self._word) and word in data:
                    self._passes -= 1
                    if self._passes < 0:
                        self.holding = True
                        self._flowing.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
