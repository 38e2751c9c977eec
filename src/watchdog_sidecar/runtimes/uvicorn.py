"""uvicorn, also as `fastapi run`: a supervisor and its workers, or one process."""

import re

from watchdog_sidecar.runtimes.holds import held_note, unless_adapted
from watchdog_sidecar.runtimes.lone import EVENT_LOOP, UNSURE_ADVICE, serves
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
from watchdog_sidecar.runtimes.spawning import is_spawned, role_below_master

_UVICORN = program("uvicorn|fastapi (?:run|dev)")
_SEVERAL_WORKERS = re.compile(r" --workers[ =](?![01]\b)\d")
_RELOADER = re.compile(r" --reload(?: |$)|fastapi dev\b(?!.* --no-reload)")
_ADAPTER = Adapter("uvicorn", implies_master=is_spawned)
_RISK = "on TERM, uvicorn drops clients that are about to send a request"
_NOT_REPLACED = Hold("unsafe", "uvicorn's reloader does not replace a worker that exits. Run it without --reload")


def _role(seen: Evidence) -> Role | None:
    line = seen.process.cmdline
    if seen.parent_role is Role.WORKER:
        return None
    if seen.previous_role is Role.WORKER:
        return Role.WORKER
    if seen.parent_role is Role.MASTER:
        return None if seen.process.forked else role_below_master(seen)
    if not _UVICORN.search(line):
        return None
    # WEB_CONCURRENCY also asks for workers. Then only the TTIN handler shows that this is a supervisor.
    if _SEVERAL_WORKERS.search(line) or _RELOADER.search(line) or seen.catches("TTIN"):
        return Role.MASTER
    return Role.WORKER if serves(seen) else Role.UNSURE


def _stop_plan(worker: Worker) -> StopPlan:
    reloads = worker.has_master and worker.seen.parent and _RELOADER.search(worker.seen.parent.cmdline)
    return when_booted(worker, STOP, _NOT_REPLACED if reloads else unless_adapted(worker, _ADAPTER, _RISK))


RUNTIME = Runtime(
    "uvicorn",
    _UVICORN,
    _role,
    _stop_plan,
    booted=serves,
    inspects=True,
    marker=EVENT_LOOP,
    unsure_advice=UNSURE_ADVICE,
    adapter=_ADAPTER,
    spare=Spare(lambda report: bool(report and report.spares and report.asks)),
    notes=(held_note(_ADAPTER, _RISK),),
)
