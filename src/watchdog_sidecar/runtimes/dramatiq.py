"""Dramatiq. Its master exits when a worker does, so it is asked to reload, which lets every job finish."""

from watchdog_sidecar.runtimes.model import (
    RELOAD,
    STOP,
    Adapter,
    Evidence,
    Hold,
    Role,
    Runtime,
    StopPlan,
    Worker,
    program,
    when_booted,
)
from watchdog_sidecar.runtimes.spawning import role_below_master

_DRAMATIQ = program("dramatiq(?:-gevent)?")
_ADAPTER = Adapter("dramatiq")
_NO_MASTER = Hold(
    "unsafe",
    "this worker names no master that could be asked to reload. Start it through Dramatiq's command or its `main`, "
    "with the adapters of this release",
)


def _role(seen: Evidence) -> Role | None:
    if seen.parent_role is Role.WORKER:
        return None
    if seen.parent_role is not Role.MASTER:
        return Role.MASTER if _DRAMATIQ.search(seen.process.cmdline) and not seen.adapter else None
    role = role_below_master(seen)
    if role is not Role.WORKER or seen.previous_role is Role.WORKER:
        return role
    if not seen.inspected:
        return Role.UNSURE
    # A middleware's own process, such as the Prometheus exporter, has one thread. So has a worker under gevent.
    is_green = seen.parent and "dramatiq-gevent" in seen.parent.cmdline
    return Role.HELPER if seen.inspection and seen.inspection.threads == 1 and not is_green else Role.WORKER


def _stop_plan(worker: Worker) -> StopPlan:
    return when_booted(worker, RELOAD) if worker.has_master else when_booted(worker, STOP, _NO_MASTER)


RUNTIME = Runtime(
    "dramatiq",
    _DRAMATIQ,
    _role,
    _stop_plan,
    stop=RELOAD,
    booted=lambda seen: seen.catches("TERM"),
    reloads=True,
    inspects=True,
    adapter=_ADAPTER,
    notes=(("a recycle", "replaces all the workers of a master, once the last of their jobs has finished"),),
)
