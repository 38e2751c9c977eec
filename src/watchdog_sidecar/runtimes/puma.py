"""puma: a master and its workers or, in single mode, one process."""

import re

from watchdog_sidecar.runtimes.holds import held_note, unless_adapted
from watchdog_sidecar.runtimes.lone import EVENT_LOOP, UNSURE_ADVICE, serves
from watchdog_sidecar.runtimes.model import (
    STOP,
    Evidence,
    Role,
    Runtime,
    Spare,
    StopPlan,
    Worker,
    when_booted,
)
from watchdog_sidecar.runtimes.rack import RACK_ADAPTER

_RISK = "on TERM, puma drops clients that are about to send a request"
_PUMA_WORKER = re.compile(r"^puma: cluster worker \d+: (\d+)")


def _role(seen: Evidence) -> Role | None:
    title = seen.process.cmdline
    if not _PUMA_WORKER.match(title):
        if seen.parent_role is Role.WORKER and seen.process.forked:
            return None
        if seen.forked_by_master:
            return Role.HELPER
        return _top_role(seen) if re.match(r"puma \d", title) else None
    # With `fork_worker`, worker 0 forks the others, which take titles of their own and may outlive it.
    if seen.parent_role is Role.WORKER:
        return Role.WORKER if seen.parent and seen.parent.cmdline != title else None
    return Role.WORKER if seen.parent_role is Role.MASTER or seen.adapter == "rack" else None


def _top_role(seen: Evidence) -> Role:
    """A master and a puma in single mode have the same title."""
    has_workers = any(_PUMA_WORKER.match(child.cmdline) for child in seen.children)
    if has_workers or seen.previous_role is Role.MASTER or seen.catches("TTIN"):
        return Role.MASTER
    is_single = seen.adapter == RACK_ADAPTER.name or seen.previous_role is Role.WORKER or serves(seen)
    return Role.WORKER if is_single else Role.UNSURE


def _stop_plan(worker: Worker) -> StopPlan:
    return when_booted(worker, STOP, unless_adapted(worker, RACK_ADAPTER, _RISK))


RUNTIME = Runtime(
    "puma",
    re.compile(r"^puma(?: \d|: cluster worker)"),
    _role,
    _stop_plan,
    inspects=True,
    marker=EVENT_LOOP,
    unsure_advice=UNSURE_ADVICE,
    master_title=_PUMA_WORKER,
    adapter=RACK_ADAPTER,
    spare=Spare(),
    notes=(held_note(RACK_ADAPTER, _RISK),),
)
