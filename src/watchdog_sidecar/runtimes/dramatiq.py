"""Dramatiq. Without the adapter its master exits when a worker does, so it is asked to reload instead.

A master that is reloading expects its workers to exit, so it survives the KILL that ends those steps.
"""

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
from watchdog_sidecar.runtimes.spawning import is_fork_server, role_below_master
from watchdog_sidecar.steps import show_steps

_DRAMATIQ = program("dramatiq(?:-gevent)?")
_ADAPTER = Adapter("dramatiq")
_NO_MASTER = Hold(
    "unsafe",
    "this worker names no master that could be asked to reload. Start it through Dramatiq's command or its `main`, "
    "with the adapters of this release",
)
_RELOAD_MAY_FAIL = Hold(
    "unsafe",
    "the adapter stays out, and a reload would run the app's script as a program, which may end the master. "
    "Use a version of Dramatiq that docs/adapters.md lists",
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
    # A middleware's own process, such as the Prometheus exporter, has one thread. But so does a gevent worker.
    is_green = seen.parent and "dramatiq-gevent" in seen.parent.cmdline
    return Role.HELPER if seen.inspection and seen.inspection.threads == 1 and not is_green else Role.WORKER


def _stop_plan(worker: Worker) -> StopPlan:
    if not worker.has_master:
        return when_booted(worker, STOP, _NO_MASTER)
    if worker.can_be_asked:
        return when_booted(worker, STOP)
    parent = worker.seen.parent
    is_embedded = parent and not _DRAMATIQ.search(parent.cmdline) and not is_fork_server(parent)
    return when_booted(worker, RELOAD, _RELOAD_MAY_FAIL if is_embedded else None)


RUNTIME = Runtime(
    "dramatiq",
    _DRAMATIQ,
    _role,
    _stop_plan,
    booted=lambda seen: seen.catches("TERM"),
    reloads=True,
    inspects=True,
    adapter=_ADAPTER,
    notes=(("without the adapter", f"{show_steps(RELOAD)}, which replaces all the workers of a master"),),
)
