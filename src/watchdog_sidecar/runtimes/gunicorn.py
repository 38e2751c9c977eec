"""gunicorn."""

import re
from math import inf

from watchdog_sidecar.messages.inspection import GUNICORN_MARKER
from watchdog_sidecar.runtimes.model import (
    STOP,
    Adapter,
    Evidence,
    Hold,
    Role,
    Runtime,
    Spare,
    StopPlan,
    Worker,
    program,
    when_booted,
)
from watchdog_sidecar.runtimes.web import changed_code, is_on, number, serving

_GUNICORN = program(r"gunicorn[\d.]*", "^gunicorn: master ")
# Monotonic time counts from boot, so it stays far below any date since 2001.
_WALL_CLOCK_FROM = 1e9
# As in `gevent`, `egg:gunicorn#gevent` and `gunicorn.workers.ggevent.GeventWorker`, in lower case.
_CLASS_NAMES = re.compile(r"(?:^|#|^gunicorn\.workers\.\w+\.)(sync|g?thread|gevent)\w*$")
_DEFAULT_TIMEOUT = 30


def _role(seen: Evidence) -> Role | None:
    title = seen.process.cmdline
    if seen.parent_role is Role.WORKER:
        return None
    if not seen.forked_by_master:
        return _top_role(seen) if _GUNICORN.search(title) else None
    if title.startswith(("gunicorn: worker ", "gunicorn: dirty")):
        return Role.WORKER if title.startswith("gunicorn: worker ") else Role.HELPER
    if not seen.inspected:
        return Role.UNSURE
    # A helper that is forked after the workers inherits their heartbeat files, but keeps a master's handlers.
    no_heartbeat = seen.inspection and seen.inspection.marker_mtimes == ()
    return Role.HELPER if _has_masters_handlers(seen) or no_heartbeat else Role.WORKER


def _top_role(seen: Evidence) -> Role:
    """A job that a request detached has the same command line as a daemonised master, but a worker's handlers."""
    if not seen.process.forked or seen.process.cmdline.startswith("gunicorn: master "):
        return Role.MASTER
    if not seen.inspected:
        return Role.UNSURE
    return Role.MASTER if not seen.inspection or _has_masters_handlers(seen) else Role.HELPER


def _has_masters_handlers(seen: Evidence) -> bool:
    return bool(seen.catches("HUP", "CHLD", "TTIN") and not seen.catches("ABRT"))


def _booted(seen: Evidence) -> bool | None:
    """A booted worker stamps its heartbeat file with monotonic time or, before gunicorn 22, changes its mode."""
    if not seen.inspection or not seen.inspection.marker_mtimes:
        return None
    stamped = min(seen.inspection.marker_mtimes) < _WALL_CLOCK_FROM
    return stamped or any(mode in (0, 1) for mode in seen.inspection.marker_modes)


def _worker_class(seen: Evidence) -> str:
    """One of sync, gthread, gevent and other.

    A title or a config may hide the class's name, so the worker's behaviour is checked first.
    """
    facts = serving(seen)
    if seen.catches("USR1") and not seen.catches("WINCH"):  # only uvicorn's worker class drops the WINCH handler
        return "other"
    if facts.pollers:
        wakers = facts.pollers[0]
        if wakers == {"pipe"}:
            return "gthread"
        is_uvloop = {"pipe", "socketpair"} <= wakers
        return "gevent" if "eventfd" in wakers and not is_uvloop and "gevent" in facts.extensions else "other"
    name = (facts.options or {}).get("worker_class", "sync").lower()
    if facts.pollers is not None and not re.search(r"[.#]", name):
        return "sync"  # it waits in `select`, whatever a config that was overridden says
    if not (known := _CLASS_NAMES.search(name)):
        return "other"
    threaded = known[1].endswith("thread") or (known[1] == "sync" and number(seen, "threads", 1) > 1)
    return "gthread" if threaded else known[1]


def _risk(seen: Evidence) -> str | None:
    """What TERM would lose in a worker that has no adapter."""
    facts, kind = serving(seen), _worker_class(seen)
    if facts.own_listener:
        return "with reuse_port each worker has a listener of its own, and TERM resets the connections that wait there"
    if kind == "other":
        return "on TERM this worker class drops requests, or is not known to finish them"
    if kind == "gthread" and (facts.version or ()) < (27,):
        version = f"this is gunicorn {facts.version[0]}" if facts.version else "the version cannot be read"
        return f"before gunicorn 27 a gthread worker drops keep-alive requests on TERM, and {version}"
    allowed = number(seen, "timeout", _DEFAULT_TIMEOUT) or inf
    if kind == "gevent" and allowed > max(number(seen, "graceful_timeout", _DEFAULT_TIMEOUT), _DEFAULT_TIMEOUT):
        return "on TERM a gevent worker cuts requests at graceful_timeout, though its timeout allows longer ones"
    if (file := changed_code(seen)) and not is_on(seen, "preload", "preload_app"):
        return f"{file!r} has changed since the worker started, and a new worker that cannot import it halts gunicorn"
    return None


_ADAPTER = Adapter("gunicorn", implies_master=lambda worker: worker.forked)


def _stop_plan(worker: Worker) -> StopPlan:
    if worker.has_adapter or not worker.ready or not (risk := _risk(worker.seen)):
        return when_booted(worker, STOP)
    if worker.seen.adapter == _ADAPTER.name:
        advice = "The adapter does not know this version or class, and gunicorn's log names it. Use one that it knows"
        return when_booted(worker, STOP, Hold("unsafe", f"{risk}. {advice}"))
    return when_booted(worker, STOP, _ADAPTER.missing(risk))


_HELD = (
    "only sync, gevent and, from gunicorn 27, gthread workers are recycled, and not with reuse_port or after "
    "the code on disk has changed. Others are held"
)

RUNTIME: Runtime = Runtime(
    "gunicorn",
    _GUNICORN,
    _role,
    _stop_plan,
    booted=_booted,
    inspects=True,
    marker=GUNICORN_MARKER,
    adapter=_ADAPTER,
    spare=Spare(lambda report: RUNTIME.has_adapter(report), retires_a_draining_worker=True),
    notes=(("without the adapter", f"{_HELD}. {_ADAPTER.advice}"),),
)
