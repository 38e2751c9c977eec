"""Lets granian lose one worker and live, and counts and drains the requests of ASGI and WSGI apps.

Its server is written in Rust, and cannot be told to stop accepting or asked for its connections. So a worker swaps its
listener for one that nobody can reach, and then waits for as long as a client may need to send its last request.
"""

import asyncio
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

import granian
import granian._signals
import granian.server.mp

from watchdog_sidecar.adapters import asgi, replacements, wsgi
from watchdog_sidecar.adapters.drain import POLL_SECONDS, STREAM_SECONDS, Drain
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.versions import is_known

_KNOWN_VERSION = is_known(granian.__version__, oldest=(3, 0), too_new=(4, 0))
# By interface and Python runtime.
_KNOWN_KINDS = {("asgi", "asyncio"), ("asginl", "asyncio"), ("wsgi", "threading")}
_UNCOUNTED_CONNECTIONS = 1 << 30  # granian does not tell, so a drain assumes that some are open
_granian: Any = granian.server.mp


class _Worker:
    """Made in the master, and sent to the worker."""

    def __init__(self, is_wsgi: bool, listener: int) -> None:
        self._is_wsgi, self._listener = is_wsgi, listener
        self._has_booted = False

    def run(self, target: Any, number: int, title: str, load_app: Any, *arguments: Any) -> None:
        reporter.announce(adapter="granian", ready=0)
        self._drain, self._listener_file = Drain(STREAM_SECONDS), os.fstat(self._listener)
        granian._signals._get_signals = lambda: [signal.SIGINT]  # it stops alike on both, and TERM is now ours
        _granian.ASGIWorker = partial(self._make_server, _granian.ASGIWorker)
        _granian.WSGIWorker = partial(self._make_server, _granian.WSGIWorker)
        counted = wsgi.counted if self._is_wsgi else asgi.counted
        with replacements.retried(lambda: self._has_booted, exit_status=0):
            target(number, title, lambda: counted(load_app(), self._drain), *arguments)

    def _make_server(self, stock_class: Any, *arguments: Any) -> Any:
        """The last step of its boot."""
        self._loop = None if self._is_wsgi else asyncio.get_event_loop()
        signal.signal(signal.SIGTERM, self._begin_drain)
        self._has_booted = True
        reporter.announce(ready=1)
        return stock_class(*arguments)

    def _begin_drain(self, *_: object) -> None:
        if self._drain.begun:
            return
        self._stop_accepting()
        self._drain.begin()
        if self._loop:
            self._loop.call_soon_threadsafe(self._poll_in_loop, self._loop)
        else:
            threading.Thread(target=self._poll_in_thread, daemon=True).start()

    def _stop_accepting(self) -> None:
        with socket.socket(socket.AF_UNIX) as unreachable:
            _listen_to_nobody(unreachable)
            unreachable.setblocking(False)
            for descriptor in map(int, os.listdir("/dev/fd")):
                with suppress(OSError):
                    if os.path.samestat(os.fstat(descriptor), self._listener_file):
                        os.dup2(unreachable.fileno(), descriptor, inheritable=False)

    def _poll_in_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._drain.poll(_UNCOUNTED_CONNECTIONS):
            loop.call_later(POLL_SECONDS, self._poll_in_loop, loop)
        else:
            asgi.keep_closing_streams(self._drain)
            os.kill(os.getpid(), signal.SIGINT)

    def _poll_in_thread(self) -> None:
        while self._drain.poll(_UNCOUNTED_CONNECTIONS):
            time.sleep(POLL_SECONDS)
        self._drain.close_reconnecting()
        os.kill(os.getpid(), signal.SIGINT)


def _listen_to_nobody(listener: socket.socket) -> None:
    if sys.platform == "linux":  # with no folder, since a container may have none that can be written to
        listener.bind("")  # the kernel picks a name
        listener.listen()
        listener.shutdown(socket.SHUT_RD)  # connections to that name are refused
    else:
        with tempfile.TemporaryDirectory() as folder:
            listener.bind(f"{folder}/none")
            listener.listen()


def _run_unchanged(target: Any, *arguments: Any) -> None:
    reporter.announce(adapter="granian", drains=0)
    target(*arguments)


def _is_known(master: Any) -> bool:
    return _KNOWN_VERSION and (master.interface, master.pyruntime) in _KNOWN_KINDS and not master.reload_on_changes


def attach() -> None:
    server, process = _granian.MPServer, _granian.WorkerProcess
    stock_listen, stock_spawn, stock_watcher = server._init_shared_socket, process._spawn, process._watcher

    def share_one_listener(master: Any) -> None:
        """On Linux each worker has its own, and the connections that wait there are reset when it exits."""
        stock_listen(master)
        if _is_known(master):
            master.respawn_failed_workers = True
            if master._ssp:
                master._shd, master._ssp = master._ssp.build(), None
                master._sfd = master._shd.get_fd()
                master._sso = socket.socket(fileno=master._sfd)

    def spawn(worker: Any, target: Any, args: Any) -> None:
        master = worker.parent
        run = _Worker(master.interface == "wsgi", master._sfd).run if _is_known(master) else _run_unchanged
        stock_spawn(worker, partial(run, target), args)

    def watcher(worker: Any) -> None:
        worker.inner.join()
        if worker.inner.exitcode == 0:  # or the master would take two recycles in a row for a crash loop
            worker.parent.respawned_wrks.pop(worker.idx, None)
        stock_watcher(worker)

    process._spawn = spawn
    if _KNOWN_VERSION:
        server._init_shared_socket, process._watcher = share_one_listener, watcher
        server._spawn_workers = replacements.marks_later_workers(server._spawn_workers)
