"""The WSGI worker classes: sync, gthread and gevent."""

import gc
import os
import selectors
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.gunicorn.worker import LINGER_SECONDS, POLL_SECONDS, Watched
from watchdog_sidecar.adapters.reporter import reporter

_NEVER = 2**31 - 1


def _is_endless(request: Any) -> bool:
    """A websocket or an EventSource: it never finishes, and its client reconnects."""
    headers = request.headers
    return ("UPGRADE", "websocket") in headers or ("ACCEPT", "text/event-stream") in headers


class WatchedWsgi(Watched):
    """Counts in gunicorn's request hooks, which span the sending of the body and leave it untouched."""

    wsgi: Any

    def run(self) -> None:
        routes.note_django_routes()
        self.wsgi = routes.note_flask_routes(self.wsgi)
        own_pre_request, own_post_request = self.cfg.pre_request, self.cfg.post_request

        def pre_request(worker: Any, request: Any) -> None:
            if request.method != "GET" or not _is_endless(request):
                request.watchdog_token = reporter.begin(routes.path_name(request.method, request.path))
            if self.closing_connections:
                request.should_close = lambda: True
            own_pre_request(worker, request)

        def post_request(worker: Any, request: Any, environ: dict[str, Any], response: Any) -> None:
            try:
                own_post_request(worker, request, environ, response)
            finally:
                if (token := getattr(request, "watchdog_token", None)) is not None:
                    route = environ.get(routes.ROUTE_KEY)
                    reporter.end(token, route and f"{request.method} {route}")

        self.cfg.set("pre_request", pre_request)
        self.cfg.set("post_request", post_request)
        super().run()


class WatchedSync(WatchedWsgi):
    def run(self) -> None:
        if self.gc_after:
            self._collect_between_requests(self.gc_after)
        super().run()

    def _collect_between_requests(self, after: float) -> None:
        gc.freeze()  # a collection that walked the preloaded app would copy the pages shared with the master
        gc.set_threshold(*gc.get_threshold()[:2], _NEVER)  # young collections are short, and keep memory down
        reporter.announce(gc_runs=0, gc_ms=0)
        stock_handle = super().handle
        request_time = gc_time = 0.0
        runs = 0

        def handle(*connection: Any) -> None:
            nonlocal request_time, gc_time, runs
            start = monotonic()
            stock_handle(*connection)
            end = monotonic()
            request_time += end - start
            if request_time >= after and self.alive:
                gc.collect()
                request_time, runs, gc_time = 0.0, runs + 1, gc_time + monotonic() - end
                reporter.announce(gc_runs=runs, gc_ms=round(gc_time * 1000))

        self.handle = handle


class WatchedThreads(WatchedWsgi):
    """Older gthread workers close connections on which a request may be on its way, and every version cuts
    what outlasts `graceful_timeout`. So the main loop goes on, without accepting, until the clients have gone."""

    def handle_exit(self, sig: int, frame: object) -> None:
        if not self.draining:
            self.begin_drain()
            # A pipe that stays readable makes the loop turn, and call `notify`, at this pace.
            os.write(self.PIPE[1], b".")
            self.poller.register(self.PIPE[0], selectors.EVENT_READ, lambda _: sleep(POLL_SECONDS))

    def notify(self) -> None:
        super().notify()
        if self.draining and self.alive:
            self._stop_accepting()
            self.closing_connections = True
            if not self.nr_conns or self.has_waited(LINGER_SECONDS):
                self.alive = False

    def _stop_accepting(self) -> None:
        if hasattr(self, "set_accept_enabled"):
            self.worker_connections = 0
        else:  # gunicorn 23 and earlier
            for listener in self.sockets:
                with suppress(KeyError):
                    self.poller.unregister(listener)


class WatchedGreenlets(WatchedWsgi):
    """gevent drains well by itself, but cuts what outlasts `graceful_timeout`, which it reads on each turn."""

    def begin_drain(self) -> None:
        if not self.draining:
            self._graceful_timeout = self.cfg.graceful_timeout
            self.cfg.set("graceful_timeout", _NEVER)
        super().begin_drain()

    def notify(self) -> None:
        super().notify()
        if self.draining and self.has_waited(self._graceful_timeout):
            self.cfg.set("graceful_timeout", 0)
