"""The drain of a web worker, whatever its server: what it waits for, and what it closes.

In a recycle, a request takes as long as it needs. The watchdog's stop sequence is the limit for that. But some
responses never end, and would keep the worker for all of that time:

- The client of a websocket or an EventSource reconnects. These are no jobs, and are closed when the drain is over.
- Any other response of unknown length may or may not end. It gets a fixed time, and is then cut off.
"""

from collections.abc import Callable, Iterable
from time import monotonic

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.reporter import reporter

# How long a drain keeps a silent connection, for a request that its client may be about to send.
LINGER_SECONDS = 2
POLL_SECONDS = 0.02
STREAM_SECONDS = 30  # for a response of unknown length, where the server has no time-out to go by


def client_reconnects(method: str, upgrade: str, accept: str) -> bool:
    """Whether a request with these headers opens a websocket or an EventSource."""
    return method == "GET" and (accept == "text/event-stream" or upgrade.lower() == "websocket")


def promises_an_end(header_names: Iterable[str]) -> bool:
    """Whether a response with these headers has a length, or is a file to save."""
    return any(name.lower() in ("content-length", "content-disposition") for name in header_names)


class Request:
    """A request in progress. Each kind of server has a subclass."""

    method = ""
    token: object = None  # the reporter's; None if its client reconnects
    cut_at: float | None = None

    def is_open_ended(self) -> bool:
        """Whether its response is under way, and has promised no end."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Drain:
    """One for each worker. Once it has `begun`, the server stops accepting and answers with `Connection: close`."""

    def __init__(
        self,
        stream_seconds: float,
        is_recycle: Callable[[], bool] = lambda: True,
        on_begin: Callable[[], None] = lambda: None,
    ) -> None:
        """`is_recycle` is false when the server itself stops the worker, and its own time-outs must apply."""
        self.begun = False
        self.is_recycle = is_recycle
        self._on_begin = on_begin
        self._stream_seconds = max(stream_seconds, LINGER_SECONDS)
        self._requests: set[Request] = set()
        self._quiet_since = 0.0

    def request_began(self, request: Request, method: str, path: str, reconnects: bool) -> None:
        request.method = method
        if not reconnects:
            request.token = reporter.begin(routes.path_name(method, path))
        self._requests.add(request)

    def request_ended(self, request: Request, route: str | None = None) -> None:
        self._requests.discard(request)
        reporter.end(request.token, route and f"{request.method} {route}")

    def begin(self) -> None:
        if not self.begun:
            self._quiet_since = monotonic()
            self.begun = True
            self._on_begin()
            reporter.announce(draining=1)

    def poll(self, connections: int) -> bool:
        """Cut off the responses that have had their time, and return whether there is more to wait for."""
        now = monotonic()
        self._cut_overdue(now)
        if reporter.busy and self.is_recycle():
            self._quiet_since = now
            return True
        in_use = reporter.busy or connections > len(self._reconnecting())
        return bool(in_use) and now - self._quiet_since < LINGER_SECONDS

    def close_reconnecting(self) -> None:
        for request in self._reconnecting():
            self._close(request)

    def _reconnecting(self) -> list[Request]:
        return [request for request in self._requests.copy() if request.token is None]

    def _cut_overdue(self, now: float) -> None:
        for request in self._requests.copy():
            if request.token is not None and request.is_open_ended():
                request.cut_at = request.cut_at or now + self._stream_seconds
                if now >= request.cut_at:
                    self._close(request)

    def _close(self, request: Request) -> None:
        self.request_ended(request)  # now, since the app may be waiting for its next event, and never notice
        request.close()
