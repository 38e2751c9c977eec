"""gunicorn."""

import re

from watchdog_sidecar.runtimes.model import (
    STOP,
    Adapter,
    Evidence,
    Role,
    Runtime,
    Spare,
    StopPlan,
    Worker,
    program,
    when_booted,
)

_GUNICORN = program(r"gunicorn[\d.]*", "^gunicorn: master ")
# Monotonic time counts from boot, so it stays far below any date since 2001.
_WALL_CLOCK_FROM = 1e9
_NAMES_ASGI_CLASS = re.compile(r" (?:-k ?|--worker-class[ =])(?:asgi|\S*(?:ASGI|Uvicorn)\w*Worker)(?: |$)")
# What a worker class opens, in order of descriptor. Each ends with the pipe that comes just before the app is loaded.
_FILES_OF_CLASSES_THAT_DROP = re.compile(
    r"eventpoll socket socket pipe pipe"  # asgi
    r"|eventpoll (?:io_uring )*(?:pipe ){4}eventfd pipe pipe"  # asgi on uvloop
    r"|eventpoll pipe pipe(?! pipe pipe)"  # gthread before gunicorn 24
)
_FILE_KIND = re.compile(r"(?:anon_inode:\[)?(\w+)")


def _role(seen: Evidence) -> Role | None:
    title = seen.process.cmdline
    if seen.parent_role is Role.WORKER:
        return None
    if seen.adapter == "gunicorn":
        return Role.WORKER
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
    """A job that a request detached has the same line as a daemonised master, but a worker's handlers."""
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


def _drops_requests(seen: Evidence) -> bool:
    if _NAMES_ASGI_CLASS.search(seen.process.cmdline):
        return True
    if not seen.inspection:
        return False
    kinds = (_FILE_KIND.match(target) for _, target in sorted(seen.inspection.files.items()))
    is_uvicorn = seen.catches("USR1") and not seen.catches("WINCH")  # it alone drops that handler
    return bool(is_uvicorn or _FILES_OF_CLASSES_THAT_DROP.search(" ".join(kind[1] for kind in kinds if kind)))


_ADAPTER = Adapter("gunicorn", "Start gunicorn with `-c python:watchdog_sidecar.adapters.gunicorn`")
_RISK = (
    "uvicorn and asgi workers, and gthread before gunicorn 24, drop requests on TERM and are held. gthread before 27 "
    "can drop a keep-alive request. A request is cut at graceful_timeout or 30s. Code on disk that no longer imports "
    "halts the master"
)


def _stop_plan(worker: Worker) -> StopPlan:
    unsafe = worker.ready and not worker.has_adapter and _drops_requests(worker.seen)
    return when_booted(worker, STOP, _ADAPTER.missing(_RISK) if unsafe else None, presumed_busy=False)


RUNTIME = Runtime(
    "gunicorn",
    _GUNICORN,
    _role,
    _stop_plan,
    booted=_booted,
    inspects=True,
    marker=re.compile(r"/wgunicorn-"),
    adapter=_ADAPTER,
    spare=Spare(needs_adapter=True),
    notes=(("without the adapter", f"{_RISK}. {_ADAPTER.advice}"),),
)
