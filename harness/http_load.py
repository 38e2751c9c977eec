"""A bounded load of clients that never retry, so that every dropped request is seen."""

import http.client
import threading
import time
from collections import Counter
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    body: bytes | None
    headers: dict[str, str]


POST = Request("POST", b"x=1", {})


class HttpLoad:
    """`with HttpLoad(port) as load:` runs until the block ends, or for `max_seconds`.

    Each client pauses 5 ms before it sends: after connecting, or after the last reply on a kept connection.
    A request is served if it gets status 200 and a whole body. `paths` are requested in turn.
    """

    def __init__(
        self,
        port,
        clients=4,
        keep_alive=False,
        paths=("/",),
        pause=0.005,
        max_seconds=1800,
        connection=None,
        request=POST,
    ):
        self._request = request
        self.keep_alive, self.paths, self.pause = keep_alive, paths, pause
        self._connection = connection or (lambda: http.client.HTTPConnection("127.0.0.1", port, timeout=120))
        self.served = 0
        self.errors = Counter()
        self.slowest = 0.0  # seconds, without the pause
        self.slow = 0  # requests that took a second or more
        self._deadline = time.monotonic() + max_seconds
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._client, daemon=True) for _ in range(clients)]

    @property
    def failed(self):
        with self._lock:
            return self.errors.total()

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        """Requests in progress are waited for, and counted."""
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def __repr__(self):
        return f"{self.served} served, {self.failed} failed {dict(self.errors)}, slowest {self.slowest:.3f}s"

    def _client(self):
        connection = self._connection()
        turn = 0
        while not self._stop.is_set() and time.monotonic() < self._deadline:
            start = time.monotonic()
            error = self._send(connection, self.paths[turn % len(self.paths)])
            took = time.monotonic() - start - self.pause
            turn += 1
            with self._lock:
                self.slowest = max(self.slowest, took)
                self.slow += took >= 1
                if error:
                    self.errors[error] += 1
                else:
                    self.served += 1
            if error or not self.keep_alive:
                connection.close()
            if error:
                self._stop.wait(self.pause)
        connection.close()

    def _send(self, connection, path):
        """Return what went wrong, or None."""
        try:
            if not connection.sock:  # also after a reply with `Connection: close`
                connection.connect()
            time.sleep(self.pause)
            method, body, headers = self._request
            connection.request(method, path, body, headers if self.keep_alive else headers | {"Connection": "close"})
            reply = connection.getresponse()
            reply.read()
        except (OSError, http.client.HTTPException) as error:
            return type(error).__name__
        return None if reply.status == 200 else f"status {reply.status}"
