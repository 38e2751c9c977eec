"""What the adapter changes in granian's master. In a free-threaded Python, the workers are threads of that process."""

import os
import signal
import socket
import sysconfig
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

import granian

from watchdog_sidecar.adapters import replacements
from watchdog_sidecar.adapters.granian.worker import Worker
from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.versions import unknown_version
from watchdog_sidecar.adapters.whole import lacking, say_why, stay_out

_HAS_THREADS = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# By interface and Python runtime. granian 2 has no choice of runtime.
_KNOWN_KINDS = {"asgi": "asyncio", "asginl": "asyncio", "wsgi": "threading"}


def adapt(master: Any) -> None:
    """Call it before the master serves."""
    if why := _why_out(master):
        _stay_out(why)
        return
    master._init_shared_socket = partial(_share_one_listener, master, master._init_shared_socket)
    if _HAS_THREADS:
        _watch_threads(master)
    else:
        _watch_processes(master)


def _why_out(master: Any) -> str:
    # Before 2.4, its stop sends no GOAWAY and cuts requests, or its listeners cannot be shared.
    version = unknown_version("granian", granian.__version__, oldest=(2, 4), too_new=(4, 0))
    kind = "granian threads" if _HAS_THREADS else "granian processes"
    if why := version or lacking((*RELIED_ON["granian"], *RELIED_ON[kind])):
        return why
    interface = getattr(master.interface, "value", master.interface)
    if interface not in _KNOWN_KINDS:
        return f"it does not know the interface {interface}"
    if (runtime := getattr(master, "pyruntime", _KNOWN_KINDS[interface])) != _KNOWN_KINDS[interface]:
        return f"it does not know {interface} on {getattr(runtime, 'value', runtime)}"
    return "granian runs with --reload" if master.reload_on_changes else ""


def _stay_out(why: str) -> None:
    """Have each worker report why the adapter stays out, without relying on granian's internals."""
    if _HAS_THREADS:
        stay_out("granian", why)
        return
    say_why("granian", why)
    processes: Any = BaseProcess
    stock_start = processes.start

    def start(process: Any) -> None:
        if process.name == "granian-worker":
            process.run = partial(_run_unchanged, why, process)
        stock_start(process)

    processes.start = start


def _run_unchanged(why: str, process: BaseProcess) -> None:
    stay_out("granian", why)
    type(process).run(process)


def _share_one_listener(master: Any, stock_listen: Any) -> None:
    """Make all workers share one listener.

    Since granian 2.8 each worker on Linux has its own, and connections that wait there are reset when it exits.
    """
    stock_listen()
    if master._shd is None:
        master._shd, master._ssp = master._ssp.build(), None
        master._sfd = master._shd.get_fd()
        if not _HAS_THREADS:
            master._sso = socket.socket(fileno=master._sfd)


def _watch_processes(master: Any) -> None:
    stock_spawn = master._spawn_worker

    def spawn_worker(idx: int, target: Any, callback_loader: Any) -> Any:
        worker = Worker(master.interface == "wsgi", os.fstat(master._sfd))
        process = stock_spawn(idx, partial(worker.run_process, target), partial(worker.load, callback_loader))
        process._watcher = partial(_excuse_exit, master, idx, process, process._watcher)
        return process

    master._spawn_worker = spawn_worker
    master._spawn_workers = replacements.marks_later_workers(master._spawn_workers)


def _excuse_exit(master: Any, number: int, process: Any, stock_watcher: Any) -> None:
    """Have the master replace a worker that was recycled or killed.

    By itself the master would exit with that worker, or take two such exits in a row for a crash loop.
    """
    process.inner.join()
    if process.inner.exitcode in (0, -signal.SIGKILL):
        master.respawn_failed_workers = True  # not sooner: an app that cannot load at the start must still halt it
        master.respawned_wrks.pop(number, None)
    stock_watcher()


def _watch_threads(master: Any) -> None:
    """The whole process is one worker to the watchdog."""
    stock_spawn = master._spawn_worker
    app = None

    def spawn_worker(idx: int, target: Any, callback_loader: Any) -> Any:
        nonlocal app
        if app is None:  # here the "loader" is the app itself
            app = Worker(master.interface == "wsgi", os.fstat(master._sfd)).watch_threads(callback_loader)
        return stock_spawn(idx, target, app)

    master._spawn_worker = spawn_worker
