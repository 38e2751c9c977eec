"""Huey. A consumer with threads or greenlets is one worker. One with processes is a master."""

import re

from watchdog_sidecar.runtimes.model import (
    RELOAD,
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
from watchdog_sidecar.steps import parse_steps, show_steps

_HUEY = program(r"(?:huey\.bin\.)?huey_consumer(?:\.py)?|(?:manage\.py|django-admin|django) (?:run_huey|djangohuey)")
_PROCESSES = re.compile(r" (?:-k ?|--worker-type[ =])process\b")
_GRACEFUL_ON_TERM = re.compile(r" (?:-g ?|--graceful-signal[ =])TERM\b")
_ADAPTER = Adapter("huey")
_STOP = parse_steps("INT, idle 1h, 30s, KILL")
_STOP_BY_ADAPTER = parse_steps("USR2, idle 1h, 30s, KILL")


def _role(seen: Evidence) -> Role | None:
    line = seen.process.cmdline
    if seen.parent_role is Role.WORKER:
        return None
    if seen.parent_role is Role.MASTER:
        return Role.WORKER if seen.forked_by_master else None
    if not _HUEY.search(line):
        return None
    return Role.MASTER if _PROCESSES.search(line) else Role.WORKER


def _booted(seen: Evidence) -> bool | None:
    """Only the consumer has handlers, and it sets them up last."""
    return None if seen.parent_role is Role.MASTER else seen.catches("TERM", "HUP")


def _stop_plan(worker: Worker) -> StopPlan:
    if worker.has_master and not worker.can_be_asked:
        return when_booted(worker, RELOAD)
    if worker.has_adapter:
        return when_booted(worker, _STOP_BY_ADAPTER)
    return when_booted(worker, STOP if _GRACEFUL_ON_TERM.search(worker.seen.process.cmdline) else _STOP)


RUNTIME = Runtime(
    "huey",
    _HUEY,
    _role,
    _stop_plan,
    stop=_STOP,
    booted=_booted,
    reloads=True,
    inspects=True,
    adapter=_ADAPTER,
    notes=(("with the adapter", show_steps(_STOP_BY_ADAPTER)), ("-k process, no adapter", show_steps(RELOAD))),
)
