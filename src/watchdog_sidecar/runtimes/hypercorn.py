"""hypercorn. Its master replaces a worker that exits with status 0, which only the adapter makes one do."""

import re

from watchdog_sidecar.runtimes.holds import adapted_or_reloaded, held_note
from watchdog_sidecar.runtimes.model import Adapter, Evidence, Role, Runtime, program
from watchdog_sidecar.runtimes.spawning import is_spawned, role_below_master

_HYPERCORN = program("hypercorn")
_ONE_PROCESS = re.compile(r" (?:-w ?|--workers[ =])0\b")
_ADAPTER = Adapter("hypercorn", implies_master=is_spawned)
_RISK = "TERM ends a hypercorn worker at once and its master with it, and a reload cuts requests at graceful_timeout"


def _role(seen: Evidence) -> Role | None:
    if seen.parent_role is Role.WORKER:
        return None
    if seen.parent_role is Role.MASTER:
        return None if seen.process.forked else role_below_master(seen)
    if not _HYPERCORN.search(seen.process.cmdline):
        return None
    return Role.WORKER if _ONE_PROCESS.search(seen.process.cmdline) else Role.MASTER


RUNTIME = Runtime(
    "hypercorn",
    _HYPERCORN,
    _role,
    lambda worker: adapted_or_reloaded(worker, _ADAPTER, _RISK),
    reloads=True,
    adapter=_ADAPTER,
    notes=(held_note(_ADAPTER, _RISK),),
)
