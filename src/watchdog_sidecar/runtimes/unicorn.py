"""unicorn."""

import re

from watchdog_sidecar.runtimes.model import (
    Evidence,
    Role,
    Runtime,
    Spare,
    program,
    when_booted,
)
from watchdog_sidecar.runtimes.rack import RACK_ADAPTER
from watchdog_sidecar.steps import parse_steps

_STOP = parse_steps("QUIT, idle 1h, 30s, KILL")
_UNICORN = program("unicorn(?:_rails)?")


def _role(seen: Evidence) -> Role | None:
    if seen.parent_role is Role.WORKER or not _UNICORN.search(seen.process.cmdline):
        return None
    if re.match(r"\S+ worker\[", seen.process.cmdline):  # forked or, with `worker_exec`, not
        return Role.WORKER if seen.parent_role is Role.MASTER else None
    return Role.HELPER if seen.forked_by_master else Role.MASTER


RUNTIME = Runtime(
    "unicorn",
    _UNICORN,
    _role,
    lambda worker: when_booted(worker, _STOP),
    stop=_STOP,
    booted=lambda seen: seen.catches("USR1"),
    inspects=True,
    adapter=RACK_ADAPTER,
    spare=Spare(),
)
