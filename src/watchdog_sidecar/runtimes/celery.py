"""Celery."""

import re

from watchdog_sidecar.messages.inspection import CELERY_MARKER
from watchdog_sidecar.runtimes.holds import held_note, unless_adapted
from watchdog_sidecar.runtimes.model import (
    STOP,
    Adapter,
    Evidence,
    Role,
    Runtime,
    StopPlan,
    Worker,
    program,
    when_booted,
)
from watchdog_sidecar.runtimes.web import serving
from watchdog_sidecar.steps import parse_steps, show_steps

_CELERY = program(r"celery(?: \S+)*(?<! -A)(?<! --app) worker", r"^\[celeryd: ")
_CELERY_ONE_PROCESS = re.compile(r" (?:-P ?|--pool[ =])(solo|threads|gevent|eventlet)\b")
_ADAPTER = Adapter("celery")
_RISK = "any signal that ends a pool child loses its task"
_RISK_ALONE = "a stop signal cuts a running task in this pool before Celery 5.3, and this is not known to be later"
_RISK_IN_OTHER_POOLS = "this pool is not known to finish its tasks on a stop signal"
_STOP_IF_REMAPPED = parse_steps("INT, idle 1h, 30s, KILL")
_STOP = parse_steps("USR2, idle 1h, 30s, KILL")


def _role(seen: Evidence) -> Role | None:
    cmdline = seen.process.cmdline
    if cmdline.startswith("[celery beat]"):
        return Role.HELPER
    if seen.parent_role is Role.WORKER:
        return None
    if seen.parent_role is Role.MASTER and "PoolWorker-" in cmdline:
        return Role.WORKER
    if seen.forked_by_master or (seen.parent_role is Role.MASTER and cmdline.endswith(" --billiard-fork")):
        if not seen.inspection:
            return Role.UNSURE
        return Role.WORKER if "INT" in seen.inspection.ignored else Role.HELPER
    if not _CELERY.search(cmdline) or "PoolWorker-" in cmdline:  # a task forked such a PoolWorker
        return None
    return Role.WORKER if _CELERY_ONE_PROCESS.search(cmdline) else Role.MASTER


def _booted(seen: Evidence) -> bool | None:
    """Until the main process has set up its handlers, TERM ends it outright."""
    return "TERM" in seen.inspection.caught if seen.inspection and seen.parent_role is not Role.MASTER else None


def _stop_plan(worker: Worker) -> StopPlan:
    if worker.has_adapter or worker.has_master:
        return when_booted(worker, _STOP, unless_adapted(worker, _ADAPTER, _RISK))
    # A main process that runs tasks itself shuts down warm on TERM, unless REMAP_SIGTERM makes that a cold shutdown.
    # INT is always warm, but Celery then exits 1, and takes a second INT as the order to stop at once.
    facts, pool = serving(worker.seen), _CELERY_ONE_PROCESS.search(worker.seen.process.cmdline)
    steps = STOP if facts.options is not None and "remap_sigterm" not in facts.options else _STOP_IF_REMAPPED
    if pool and (pool[1] == "threads" or (facts.version or ()) >= (5, 3)):
        return when_booted(worker, steps)
    return when_booted(worker, steps, unless_adapted(worker, _ADAPTER, _RISK_ALONE if pool else _RISK_IN_OTHER_POOLS))


RUNTIME = Runtime(
    "celery",
    _CELERY,
    _role,
    _stop_plan,
    stop=_STOP,
    booted=_booted,
    inspects=True,
    marker=CELERY_MARKER,
    unsure_advice=_ADAPTER.advice,
    adapter=_ADAPTER,
    notes=(
        ("alone, no adapter", f"{show_steps(STOP)}; INT in place of TERM where REMAP_SIGTERM may be set"),
        held_note(_ADAPTER, _RISK),
    ),
)
