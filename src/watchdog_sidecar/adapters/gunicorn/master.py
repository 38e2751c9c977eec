"""What the adapter changes in gunicorn's master. Each function wraps the Arbiter method of its name."""

import os
import signal
import sys
from collections.abc import Callable
from functools import cache, partialmethod
from typing import Any

from gunicorn.arbiter import Arbiter

from watchdog_sidecar.adapters.gunicorn.known import mixin_for, why_out
from watchdog_sidecar.adapters.gunicorn.options import requested
from watchdog_sidecar.adapters.gunicorn.worker import SharedByte, Unknown, Watched
from watchdog_sidecar.adapters.replacements import is_surging
from watchdog_sidecar.adapters.whole import say_why

# The master retires workers in order of age, counted up from 1.
_FIRST_TO_GO = -1

_spawning = False  # the fork under way is that of a worker whose class the adapter knows


def setup(arbiter: Any, original: Callable[..., None], *arguments: Any) -> None:
    """Runs at the start and after each HUP, when the config has just been read."""
    original(arbiter, *arguments)
    if not (stock := getattr(arbiter, "worker_class", None)):
        say_why("gunicorn", why_out())
        return
    try:
        mixin = mixin_for(stock, getattr(arbiter, "cfg", None))
    except LookupError as unknown:
        say_why("gunicorn", str(unknown))
        mixin = type("Unknown", (Unknown,), {"why_unknown": str(unknown)})
    gc_after = requested.pop("gc_after", None)
    if gc_after and not hasattr(mixin, "collect_between_requests"):
        arbiter.log.warning("gc_between_requests is ignored: only sync workers have a time between requests")
    shared = {"pool_has_served": SharedByte(), "gc_after": gc_after}
    arbiter.worker_class = type(stock.__name__, (mixin, stock), shared)


def start(arbiter: Any, original: Callable[..., None]) -> None:
    if not issubclass(arbiter.worker_class, Watched):
        return original(arbiter)
    if not arbiter.cfg.reuse_port:
        return original(arbiter)
    # Since gunicorn 24, `reuse_port` gives each worker a listener of its own. Connections then wait for a worker
    # that drains, and are reset when it exits. So the master listens for all of them, as it did before.
    # gunicorn still does that where SO_REUSEPORT is missing, so hide `socket` from the arbiter's module. The module
    # that makes the listeners is not affected, and still sets the option.
    names = vars(sys.modules[Arbiter.__module__])
    socket_module, names["socket"] = names.get("socket"), None
    try:
        return original(arbiter)
    finally:
        names["socket"] = socket_module


def spawn_worker(arbiter: Any, original: Callable[..., int]) -> int:
    global _spawning
    _spawning = issubclass(arbiter.worker_class, Watched)
    reuse_port = arbiter.cfg.reuse_port
    if arbiter.LISTENERS:
        arbiter.cfg.set("reuse_port", False)  # or the worker would replace them with its own
    try:
        return original(arbiter)
    finally:
        _spawning = False
        arbiter.cfg.set("reuse_port", reuse_port)


def kill_worker(arbiter: Any, original: Callable[..., None], pid: int, sig: int) -> None:
    worker = arbiter.WORKERS.get(pid)
    if sig == signal.SIGTERM and isinstance(worker, Watched):
        if worker.age != _FIRST_TO_GO:
            worker.dismissed.set()
        elif worker.draining:
            return  # a TERM would subject its drain to the time-outs of a deploy
        else:  # the watchdog has asked for this TTOU, so it is a recycle
            sig = worker.drain_signal.get() or sig
    original(arbiter, pid, sig)


def handle_ttou(arbiter: Any, original: Callable[..., None]) -> None:
    """At the end of a surge, make TTOU retire a worker that is already draining, or else the youngest."""
    if is_surging():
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
def wrap_arbiter() -> None:
    for wrapper in (setup,) if why_out() else (setup, start, spawn_worker, kill_worker, handle_ttou):
        setattr(Arbiter, wrapper.__name__, partialmethod(wrapper, getattr(Arbiter, wrapper.__name__)))
    os.register_at_fork(before=_hold_term, after_in_parent=_release_term, after_in_child=_release_term_in_worker)
