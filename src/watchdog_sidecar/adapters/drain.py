"""The drain of a web worker, whatever its server: what it waits for, and what it closes.

A worker drains only when the watchdog asks. At the end it sends itself the server's own stop signal, which then finds
nothing left to lose. Somebody else may stop the server meanwhile. Then the drain closes nothing more, waits briefly for
silent connections, and leaves the rest to the server and its time-outs.

In a recycle, a request takes as long as it needs. The watchdog's stop sequence is the limit for that. But some
responses never end, and would keep the worker for all of that time:

- The client of a websocket or an EventSource reconnects. These are not jobs, and are closed when the drain is over.
- Any other response of unknown length may or may not end. These are reported, and are cut when the watchdog asks.
"""

import atexit
import os
import signal
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.asking import listen_for_drain
from watchdog_sidecar.adapters.reporter import encoded, reporter
from watchdog_sidecar.adapters.whole import stay_out

# How long a drain keeps a silent connection, for a request that its client may be about to send.
LINGER_SECONDS = 2
POLL_SECONDS = 0.02
# Time for slow clients to read finished replies. It is limited so that the app's shutdown code runs before KILL.
LAST_BYTES_SECONDS = 20


def client_reconnects(method: str, upgrade: str, accept: str) -> bool:
    """Whether a request with these headers opens a websocket or an EventSource."""
    return method == "GET" and (accept == "text/event-stream" or upgrade.lower() == "websocket")


def promises_an_end(header_names: Iterable[str]) -> bool:
    """Whether a response with these headers has a length, or is a file to save."""
    return any(name.lower() in ("content-length", "content-disposition") for name in header_names)


def repeat_in_thread(work: Callable[[], None]) -> None:
    """Call `work` over and over in a new thread, until the process exits.

    This is safe in a signal handler, since it takes none of the locks that `threading` does.
    """
    to_do, running = [work], allocate_lock()

    def repeat() -> None:
        with running:
            while to_do:
                for step in to_do:
                    step()
                sleep(POLL_SECONDS)

    def stop() -> None:
        """End the thread at exit.

        Python never finalizes objects that a live thread refers to, so the app's open files would not be flushed.
        """
        to_do.clear()
        running.acquire(timeout=1)

    start_new_thread(repeat, ())
    atexit.register(stop)


class Request:
    """A request in progress. Each kind of server has a subclass."""

    method = path = name = ""
    reconnects = False

    def rename(self, name: str) -> None:
        reporter.rename(self, name)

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

    def __init__(self, adapter: str, on_leaving: Callable[[], None] | None = None) -> None:
        self.begun = False
        self.server_stops = False  # for a reason of its own, such as a deploy
        self.handed_over = False
        self.answers_http2 = False  # an HTTP/2 request has been answered since the drain began
        self._adapter, self._on_leaving = adapter, on_leaving
        self.report_tasks: Callable[[], None] | None = None  # for a server with an asyncio loop
        self._awaits_tasks = self._cut_is_due = False
        self._endless = self._cut = 0
        self._reconnecting: set[Request] = set()
        self._quiet_since = 0.0
        self._own_term_is_due = self._has_given_up = False

    @property
    def is_left_to_server(self) -> bool:
        return self.server_stops or self._has_given_up

    def listen(self, start: Callable[[], object]) -> int:
        """Have a signal handler call `start` when the watchdog asks for a drain. Returns the signal that asks."""
        self._start = start
        return listen_for_drain(self.ask, cut_streams=self._ask_for_cut)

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
        """Start the server's own stop. This sends a real TERM, since the app may have its own handler for TERM."""
        if not self.handed_over:
            self._own_term_is_due = self.handed_over = True
            os.kill(os.getpid(), signal.SIGTERM)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Wrap the adapter's own code in this. After an error there, the worker is left to the server's own stop."""
        try:
            yield
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        if not self._has_given_up:  # the same error may come with every request
            self._has_given_up = True
            stay_out(self._adapter, f"it ran into {error!r}")
        if self.begun:
            self.hand_over()

    def request_began(self, request: Request, method: str, path: str, reconnects: bool, carrier: Any = None) -> None:
        """`carrier` is the mapping in which the app's framework gets the request, such as the WSGI environ."""
        if reconnects:
            request.reconnects = True
            self._reconnecting.add(request)
        else:
            reporter.begin(routes.first_name(request, method, path, carrier), request)

    def request_ended(self, request: Request) -> None:
        if request.reconnects:
            self._reconnecting.discard(request)
        else:
            if routes.running:
                routes.running.pop(id(request), None)
            reporter.end(request)

    def requests(self) -> dict[Request, str]:
        """The requests in progress that count as jobs, with their names."""
        return {token: name for token, name in reporter.names().items() if isinstance(token, Request)}

    def poll(self, connections: int) -> bool:
        """Whether there is more to wait for."""
        now = monotonic()
        if not self.server_stops:
            self._tend_endless_responses()
            if self._awaits_tasks and self.report_tasks:
                self.report_tasks()
            if reporter.busy:
                self._quiet_since = now
                return True
        in_use = reporter.busy or connections > len(self._reconnecting)
        has_lingered = self._awaits_tasks and not self.server_stops
        if in_use and not has_lingered and now - self._quiet_since < LINGER_SECONDS:
            return True
        if self.report_tasks and not self._awaits_tasks and not self.server_stops:
            self.close_streams()  # close streams first, or their tasks would be waited for too
            self._awaits_tasks = True
            return True
        return False

    def close_streams(self) -> None:
        """Close the streams that the server would wait for. Call this repeatedly once `poll` returns False."""
        if not self.server_stops:
            self._tend_endless_responses()
            for request in self._reconnecting.copy():
                self._close(request)

    def count_cut(self, name: str) -> None:
        """Report a request or task that the drain has ended unfinished."""
        self._cut += 1
        reporter.announce(cut=self._cut, cut_job=encoded(name))

    def _ask_for_cut(self) -> None:
        self._cut_is_due = self.begun

    def _say_it_leaves(self) -> None:
        if self._on_leaving:
            self._on_leaving()
        reporter.announce(draining=1)

    def _tend_endless_responses(self) -> None:
        endless = {request: name for request, name in self.requests().items() if request.is_open_ended()}
        if self._cut_is_due:
            self._cut_is_due = False
            while endless:
                request, name = endless.popitem()
                self.count_cut(name)
                self._close(request)
        if len(endless) != self._endless:
            self._endless = len(endless)
            reporter.announce(endless=self._endless or "")

    def _close(self, request: Request) -> None:
        self.request_ended(request)  # now, since the app may be waiting for its next event, and never notice
        request.close()
