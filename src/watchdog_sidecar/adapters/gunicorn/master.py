"""What the adapter changes in gunicorn's master. Each function wraps the Arbiter method of its name."""

import glob
import os
import signal
from collections.abc import Callable
from functools import cache, partialmethod
from typing import Any

from gunicorn.arbiter import Arbiter

from watchdog_sidecar import protocol
from watchdog_sidecar.adapters.gunicorn.worker import SharedFlag, Watched
from watchdog_sidecar.adapters.gunicorn.wsgi import WatchedGreenlets, WatchedSync, WatchedThreads

# The master retires workers in order of age, counted up from 1.
_FIRST_TO_GO = -1

_gc_after: float | None = None
_spawning = False


def gc_between_requests(after_seconds: float = 10) -> None:
    """Make sync workers put off full garbage collections, and run one after this much request time."""
    global _gc_after
    if not isinstance(after_seconds, int | float) or after_seconds <= 0:
        raise ValueError(f"gc_between_requests takes a positive number of seconds, not {after_seconds!r}")
    _gc_after = after_seconds


def _mixin_for(worker_class: type) -> type:
    # By name: importing gevent or asyncio into a master that does not use them is not harmless.
    lineage = {base.__name__ for base in worker_class.__mro__}
    if lineage & {"UvicornWorker", "ASGIWorker"}:
        from watchdog_sidecar.adapters.gunicorn.asgi import WatchedAsgi, WatchedUvicorn

        return WatchedAsgi if "ASGIWorker" in lineage else WatchedUvicorn
    if "SyncWorker" in lineage:
        return WatchedSync
    if "ThreadWorker" in lineage:
        return WatchedThreads
    if "AsyncWorker" in lineage and not getattr(worker_class, "server_class", None):
        return WatchedGreenlets
    return Watched


def setup(arbiter: Any, original: Callable[..., None], app: Any) -> None:
    """Runs at the start and after each HUP, when the config has just been read."""
    global _gc_after
    original(arbiter, app)
    stock = arbiter.worker_class
    mixin = _mixin_for(stock)
    if mixin is Watched:
        arbiter.log.warning("watchdog-sidecar cannot count the requests of %s", stock.__name__)
    if _gc_after and mixin is not WatchedSync:
        arbiter.log.warning("gc_between_requests is ignored: only sync workers have a time between requests")
    shared = {"pool_has_served": SharedFlag(), "gc_after": _gc_after}
    arbiter.worker_class = type(stock.__name__, (mixin, stock), shared)
    _gc_after = None


def spawn_worker(arbiter: Any, original: Callable[..., int]) -> int:
    global _spawning
    _spawning = True
    try:
        return original(arbiter)
    finally:
        _spawning = False


def kill_worker(arbiter: Any, original: Callable[..., None], pid: int, sig: int) -> None:
    worker = arbiter.WORKERS.get(pid)
    if sig == signal.SIGTERM and isinstance(worker, Watched):
        if worker.age != _FIRST_TO_GO:
            worker.dismissed.set()
        elif worker.draining:
            return  # another TERM could land while the interpreter shuts down, and cut that short
    original(arbiter, pid, sig)


def handle_ttou(arbiter: Any, original: Callable[..., None]) -> None:
    """The TTOU that ends a surge takes a worker that is leaving anyway, else the youngest."""
    # Any master's note will do: in a nested PID namespace, this one does not know the pid that names its own.
    if glob.glob("*.surge", root_dir=protocol.counter_dir()):
        staying = [w for w in arbiter.WORKERS.values() if isinstance(w, Watched) and not w.dismissed]
        if len(staying) >= arbiter.num_workers > 1:
            max(staying, key=lambda worker: (bool(worker.draining), worker.age)).age = _FIRST_TO_GO
    original(arbiter)


# A new worker has the master's TERM handler, which queues the signal for a loop that it never runs.
# So TERM is held back across the fork, and then ends the worker, which has no request yet.
def _hold_term() -> None:
    if _spawning:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release_term() -> None:
    if _spawning:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _release_term_in_worker() -> None:
    global _spawning
    if _spawning:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _release_term()
        _spawning = False


@cache
def attach() -> None:
    """Call once `gunicorn.arbiter` has been imported. Further calls do nothing."""
    for wrapper in (setup, spawn_worker, kill_worker, handle_ttou):
        setattr(Arbiter, wrapper.__name__, partialmethod(wrapper, getattr(Arbiter, wrapper.__name__)))
    os.register_at_fork(before=_hold_term, after_in_parent=_release_term, after_in_child=_release_term_in_worker)
