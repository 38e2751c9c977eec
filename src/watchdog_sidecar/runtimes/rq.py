"""RQ."""

import re

from watchdog_sidecar.runtimes.holds import held_note, unless_adapted
from watchdog_sidecar.runtimes.model import (
    STOP,
    Adapter,
    Evidence,
    JobProcesses,
    Role,
    Runtime,
    StopPlan,
    Worker,
    program,
    when_booted,
)
from watchdog_sidecar.steps import parse_steps

_ADAPTER = Adapter("rq")
_RISK = "a TERM just after a job is dequeued loses that job"
_RQ = program(r"rq(?:\.cli)? worker(?:-pool)?|(?:manage\.py |django-admin )?rqworker(?:-pool)?", "^rq:worker:")
_RQ_POOL = program(r"rq(?:\.cli)? worker-pool|(?:manage\.py|django-admin) rqworker-pool")


def _role(seen: Evidence) -> Role | None:
    process = seen.process
    if seen.parent_role is Role.WORKER:
        # SpawnWorker starts a new interpreter. Any other program was started by a job of SimpleWorker.
        if not (process.forked or ".main_work_horse(" in process.cmdline or _RQ.search(process.cmdline)):
            return None
        return Role.JOB if process.pgid == process.pid else Role.HELPER
    if seen.forked_by_master:
        return Role.WORKER
    if not _RQ.search(process.cmdline):
        return None
    if process.forked and seen.leads_group_but_no_session:  # a job that has outlived its worker
        return None
    return Role.MASTER if _RQ_POOL.search(process.cmdline) else Role.WORKER


def _stop_plan(worker: Worker) -> StopPlan:
    return when_booted(worker, STOP, unless_adapted(worker, _ADAPTER, _RISK))


RUNTIME = Runtime(
    "rq",
    _RQ,
    _role,
    _stop_plan,
    adapter=_ADAPTER,
    job_processes=JobProcesses(parse_steps("KILL"), re.compile(r"^rq:worker:.*: Processing (\S+) from ")),
    notes=(held_note(_ADAPTER, _RISK),),
)
