"""granian. Its master exits when a worker does, unless the adapter has it start another."""

import re

from watchdog_sidecar.runtimes.holds import adapted_or_reloaded, held_note
from watchdog_sidecar.runtimes.model import Adapter, Evidence, Role, Runtime, program
from watchdog_sidecar.runtimes.spawning import is_spawned, role_below_master

_GRANIAN = program("granian")
_WORKER_TITLE = re.compile(r" worker-\d+$")
_ADAPTER = Adapter("granian", implies_master=lambda worker: worker.forked or is_spawned(worker))
_RISK = "granian exits when one of its workers does, and its reload drops clients that are about to send a request"


def _role(seen: Evidence) -> Role | None:
    has_workers_title = _WORKER_TITLE.search(seen.process.cmdline)
    if seen.parent_role is Role.WORKER:
        return None
    if seen.parent_role is Role.MASTER:
        return Role.WORKER if has_workers_title else role_below_master(seen)
    return Role.MASTER if _GRANIAN.search(seen.process.cmdline) and not has_workers_title else None


RUNTIME = Runtime(
    "granian",
    _GRANIAN,
    _role,
    lambda worker: adapted_or_reloaded(worker, _ADAPTER, _RISK),
    booted=lambda seen: seen.catches("TERM"),
    reloads=True,
    inspects=True,
    adapter=_ADAPTER,
    notes=(held_note(_ADAPTER, _RISK),),
)
