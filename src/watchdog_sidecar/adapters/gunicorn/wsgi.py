"""The WSGI worker classes that block: sync and gthread. The green ones build on this in green.py."""

import _socket
import atexit
import gc
import os
import selectors
import socket
import sys
import threading
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from gunicorn.http import wsgi

from watchdog_sidecar.adapters import routes
from watchdog_sidecar.adapters.drain import POLL_SECONDS, Request, promises_an_end, repeat_in_thread
from watchdog_sidecar.adapters.gunicorn.known import can_pause_accepting, speaks_http2
from watchdog_sidecar.adapters.gunicorn.worker import Watched
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.wsgi import request_began

_NEVER = 2**31 - 1
# For a thread to notice that its connection has been closed.
_GOODBYE_SECONDS = 1


def hang_up(connection: Any) -> None:
    """Shut the connection down. The app's next read or write fails, as it does when a client leaves."""
    with suppress(OSError):
        if isinstance(connection, _socket.socket):
            # A TLS socket's own method drops the encryption first, while another thread may be writing.
            _socket.socket.shutdown(connection, socket.SHUT_RDWR)
        else:  # gevent's or eventlet's
            connection.shutdown(socket.SHUT_RDWR)


class _WsgiRequest(Request):
    def __init__(self, response: Any) -> None:
        self._response = response

    def is_open_ended(self) -> bool:
        response = self._response
        return bool(response.headers_sent) and not promises_an_end(name for name, _ in response.headers)

    def close(self) -> None:
        hang_up(self._response.sock)


class WatchedWsgi(Watched):
    """Counts a request from `wsgi.create` to the `post_request` hook. That covers the body without wrapping it."""

    http2: Any = None  # tracks HTTP/2 connections, if HTTP/2 is enabled

    def run(self) -> None:
        routes.note_routes_of_frameworks()
        stock_create, own_post_request, drain = wsgi.create, self.cfg.post_request, self.drain

        def create(parsed: Any, *arguments: Any, **keywords: Any) -> Any:
            response, environ = stock_create(parsed, *arguments, **keywords)
            parsed.watchdog_request = request = _WsgiRequest(response)
            request_began(drain, request, environ)
            if drain.begun:
                response.force_close()
            return response, environ

        def post_request(worker: Any, parsed: Any, environ: dict[str, Any], response: Any) -> None:
            try:
                own_post_request(worker, parsed, environ, response)
            finally:
                if request := getattr(parsed, "watchdog_request", None):
                    parsed.watchdog_request = None  # break the reference cycle between request and response
                    if not self.is_dying_in_request():
                        drain.request_ended(request)

        wsgi.create = create
        self.cfg.set("post_request", post_request)
        super().run()

    def is_dying_in_request(self) -> bool:
        """If True, the request stays in the worker's report, so that the exit counts as a crash."""
        return False

    def track_http2(self) -> None:
        if speaks_http2(self.cfg):
            from watchdog_sidecar.adapters.gunicorn.http2 import Connections

            self.http2 = Connections()

    def close_streams(self) -> None:
        self.drain.close_streams()
        if self.http2 and not self.drain.server_stops:
            self.http2.close_silent()


class WatchedSync(WatchedWsgi):
    def run(self) -> None:
        if self.gc_after:
            self.collect_between_requests(self.gc_after)
        super().run()

    def listen(self) -> int:
        return self.drain.listen(self._begin_drain)

    def is_dying_in_request(self) -> bool:
        return not self.alive and sys.exc_info()[0] is SystemExit  # by the master's time-out, INT or QUIT

    def _begin_drain(self) -> None:
        with suppress(RuntimeError):  # no thread can be had
            repeat_in_thread(self.close_streams)  # the worker's only thread may be busy with a stream
        self.drain.hand_over()  # on TERM, this class finishes its request

    def collect_between_requests(self, after: float) -> None:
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

    def run(self) -> None:
        self.track_http2()
        super().run()
        if self.drain.begun:  # this runs after gunicorn's `worker_exit`, and before Python waits for threads
            threading._register_atexit(self._exit_past_stuck_threads)  # type: ignore[attr-defined]

    def listen(self) -> int:
        return self.drain.listen(self._begin_drain)

    def _begin_drain(self) -> None:
        if self.http2:
            self.http2.go_away()
        # A pipe that stays readable makes the loop turn, and call `notify`, at this pace.
        os.write(self.PIPE[1], b".")
        self.poller.register(self.PIPE[0], selectors.EVENT_READ, lambda _: sleep(POLL_SECONDS))

    def notify(self) -> None:
        super().notify()
        if self.drain.begun:
            with self.drain.guarded():
                self._go_on_draining()

    def _go_on_draining(self) -> None:
        self._stop_accepting()
        if self.drain.poll(self.nr_conns):
            return
        self.close_streams()
        if self.alive and not self.drain.server_stops:
            self.cfg.set("graceful_timeout", 0)  # all that is left is silent connections, and streams that are closed
        self.drain.hand_over()

    def _stop_accepting(self) -> None:
        if can_pause_accepting():
            self.worker_connections = 0
        else:  # gunicorn 23 and earlier
            for listener in self.sockets:
                with suppress(KeyError):
                    self.poller.unregister(listener)

    def _exit_past_stuck_threads(self) -> None:
        """Exit even if some request threads never end.

        A thread whose stream was closed may wait for ever for the app's next event, and Python would wait for it.
        """
        busy_at = monotonic()
        while any(thread.is_alive() for thread in self.tpool._threads):
            self.close_streams()
            if reporter.busy:
                busy_at = monotonic()
            elif monotonic() - busy_at > _GOODBYE_SECONDS:
                _exit_without(self.tpool._threads)
            sleep(POLL_SECONDS)


def _exit_without(stuck: set[threading.Thread]) -> None:
    """Exit as Python does, but without waiting for `stuck`: join the app's own threads, then run exit handlers."""
    from concurrent.futures import thread as executors

    for thread in stuck:
        executors._threads_queues.pop(thread, None)  # type: ignore[attr-defined]
    executors._python_exit()
    for thread in set(threading.enumerate()) - stuck - {threading.current_thread()}:
        if not thread.daemon:
            thread.join()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)
