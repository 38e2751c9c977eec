"""The drain of a web worker, whatever its server: what it waits for, and what it closes.

A worker drains only when the watchdog asks. At the end it sends itself the server's own stop signal, which then finds
nothing left to lose. If somebody else stops the server meanwhile, the drain closes nothing more, gives silent
connections their moment, and leaves the rest to the server and its time-outs.

In a recycle, a request takes as long as it needs. The watchdog's stop sequence is the limit for that. But some
responses never end, and would keep the worker for all of that time:

- The client of a websocket or an EventSource reconnects. These are no jobs, and are closed when the drain is over.
- Any other response of unknown length may or may not end. It gets a fixed time, and is then cut off.
"""

import atexit
import os
import signal
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.asking import listen_for_drain
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.whole import stay_out

# How long a drain keeps a silent connection, for a request that its client may be about to send.
LINGER_SECONDS = 2
POLL_SECONDS = 0.02
STREAM_SECONDS = 30  # for a response of unknown length, where the server has no time-out to go by
# For slow clients to read replies that the app has finished. The app's shutdown code must run before the usual KILL.
LAST_BYTES_SECONDS = 20


def client_reconnects(method: str, upgrade: str, accept: str) -> bool:
    """Whether a request with these headers opens a websocket or an EventSource."""
    return method == "GET" and (accept == "text/event-stream" or upgrade.lower() == "websocket")


def promises_an_end(header_names: Iterable[str]) -> bool:
    """Whether a response with these headers has a length, or is a file to save."""
    return any(name.lower() in ("content-length", "content-disposition") for name in header_names)


def repeat_in_thread(work: Callable[[], None]) -> None:
    """Until the process exits. A signal handler may call it, since it takes none of the locks that `threading` does."""
    to_do, running = [work], allocate_lock()

    def repeat() -> None:
        with running:
            while to_do:
                for step in to_do:
                    step()
                sleep(POLL_SECONDS)

    def stop() -> None:
        """Python never finalizes what a living thread refers to, so the app's open files would not be flushed."""
        to_do.clear()
        running.acquire(timeout=1)

    start_new_thread(repeat, ())
    atexit.register(stop)


class Request:
    """A request in progress. Each kind of server has a subclass."""

    method = ""
    reconnects = False
    cut_at: float | None = None

    def is_open_ended(self) -> bool:
        """Whether its response is under way, and has promised no end."""
        raise NotImplementedError

    def is_http2(self) -> bool:
        """Only granian's adapter asks."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Drain:
    """One for each worker. Once it has `begun`, the server stops accepting and answers with `Connection: close`."""

    def __init__(
        self, adapter: str, stream_seconds: float = STREAM_SECONDS, on_leaving: Callable[[], None] | None = None
    ) -> None:
        self.begun = False
        self.server_stops = False  # for a reason of its own, such as a deploy
        self.handed_over = False
        self.answers_http2 = False  # since it began
        self._adapter, self._on_leaving = adapter, on_leaving
        self._stream_seconds = max(stream_seconds, LINGER_SECONDS)
        self._reconnecting: set[Request] = set()
        self._quiet_since = 0.0
        self._own_term_is_due = self._has_given_up = False

    def listen(self, start: Callable[[], object]) -> int:
        """`start` runs in a signal handler, when the watchdog asks. Returns that signal."""
        self._start = start
        return listen_for_drain(self.ask)

    def ask(self) -> None:
        """Begin, unless the server's own stop came first."""
        if not self.begun and not self.server_stops:
            self._quiet_since, self.begun = monotonic(), True
            self._say_it_leaves()
            with self.guarded():
                self._start()

    def note_stop(self) -> bool:
        """The server is about to stop. Returns whether it may do so now; if not, `hand_over` follows shortly."""
        if self._own_term_is_due:
            self._own_term_is_due = False
        elif not self.server_stops:
            self.server_stops = True
            self._say_it_leaves()
        return self.handed_over or not self.begun

    def hand_over(self) -> None:
        """By a real signal, since the app may have a handler of its own for it."""
        if not self.handed_over:
            self._own_term_is_due = self.handed_over = True
            os.kill(os.getpid(), signal.SIGTERM)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Around the adapter's own code. After an error there, the worker is left to the server's own stop."""
        try:
            yield
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        if not self._has_given_up:  # the same error may come with every request
            self._has_given_up = True
            stay_out(self._adapter, f"it met {error!r}")
        if self.begun:
            self.hand_over()

    def request_began(self, request: Request, method: str, path: str, reconnects: bool) -> None:
        request.method = method
        if reconnects:
            request.reconnects = True
            self._reconnecting.add(request)
        else:
            reporter.begin(routes.path_name(method, path), request)

    def request_ended(self, request: Request, route: str | None = None) -> None:
        if request.reconnects:
            self._reconnecting.discard(request)
        else:
            reporter.end(request, route and f"{request.method} {route}")

    def requests(self) -> list[Request]:
        """Those in progress that are jobs."""
        return [token for token in reporter.tokens() if isinstance(token, Request)]

    def poll(self, connections: int) -> bool:
        """Cut off the responses that have had their time, and return whether there is more to wait for."""
        now = monotonic()
        if not self.server_stops:
            self._cut_overdue(now)
            if reporter.busy:
                self._quiet_since = now
                return True
        in_use = reporter.busy or connections > len(self._reconnecting)
        return bool(in_use) and now - self._quiet_since < LINGER_SECONDS

    def close_streams(self) -> None:
        """Call it over and over once there is nothing more to wait for, since the server would wait for them."""
        if not self.server_stops:
            self._cut_overdue(monotonic())
            for request in self._reconnecting.copy():
                self._close(request)

    def _say_it_leaves(self) -> None:
        if self._on_leaving:
            self._on_leaving()
        reporter.announce(draining=1)

    def _cut_overdue(self, now: float) -> None:
        for request in self.requests():
            if request.is_open_ended():
                request.cut_at = request.cut_at or now + self._stream_seconds
                if now >= request.cut_at:
                    self._close(request)

    def _close(self, request: Request) -> None:
        self.request_ended(request)  # now, since the app may be waiting for its next event, and never notice
        request.close()
