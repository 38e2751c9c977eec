"""granian. Its master exits when a worker does, unless the adapter has it start another.

In a free-threaded Python its workers are threads, so that the whole server is one worker with no master.
"""

import re

from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes.holds import adapted_or_reloaded, held_note
from watchdog_sidecar.runtimes.lone import EVENT_LOOP, UNSURE_ADVICE, serves
from watchdog_sidecar.runtimes.model import Adapter, Evidence, Role, Runtime, program
from watchdog_sidecar.runtimes.spawning import is_spawned, role_below_master

_GRANIAN = program("granian")
_WORKER_TITLE = re.compile(r" worker-\d+$")
_RISK = "granian exits when one of its workers does, and its reload drops clients that are about to send a request"


def _is_started_by_a_master(process: Process) -> bool:
    return process.forked or is_spawned(process) or bool(_WORKER_TITLE.search(process.cmdline))


_ADAPTER = Adapter("granian", implies_master=_is_started_by_a_master)


def _role(seen: Evidence) -> Role | None:
    has_workers_title = _WORKER_TITLE.search(seen.process.cmdline)
    if seen.parent_role is Role.WORKER:
        return None
    if seen.parent_role is Role.MASTER:
        return Role.WORKER if has_workers_title else role_below_master(seen)
    return _top_role(seen) if _GRANIAN.search(seen.process.cmdline) and not has_workers_title else None


def _top_role(seen: Evidence) -> Role:
    if seen.previous_role in (Role.MASTER, Role.WORKER):
        return seen.previous_role
    if any(map(_is_started_by_a_master, seen.children)):
        return Role.MASTER
    return Role.WORKER if serves(seen) else Role.UNSURE


RUNTIME = Runtime(
    "granian",
    _GRANIAN,
    _role,
    lambda worker: adapted_or_reloaded(worker, _ADAPTER, _RISK),
    booted=lambda seen: seen.catches("TERM"),
    reloads=True,
    inspects=True,
    marker=EVENT_LOOP,
    unsure_advice=UNSURE_ADVICE,
    adapter=_ADAPTER,
    notes=(held_note(_ADAPTER, _RISK),),
)
