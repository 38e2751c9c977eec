"""Node: a cluster, pm2 or one process. Any script may be a server, so the adapter names workers and their master."""

import re
from dataclasses import replace

from watchdog_sidecar.messages.inspection import PM2
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes.holds import held_note, unless_adapted
from watchdog_sidecar.runtimes.model import STOP, Adapter, Evidence, Hold, Role, Runtime, StopPlan, Worker, when_booted

_NODE = re.compile(r"^(?:\S*/)?node(?:js)? ")
_NEXT_JS = re.compile(r"^next-server\b")  # the one title that is sure to be a server's
_ADAPTER = Adapter("node")
_RISK = "on TERM, Node exits at once, and an app's own handler drops clients that are about to send a request"
_FORK_AGAIN = "Have the primary call `cluster.fork()` in `cluster.on('exit')`"
_NOT_SEEN_YET = "the primary has yet to replace a worker. See that it forks one after any exit, even with the code 0"
# The holds for a worker that would not be replaced, by the `replaced` field of its report.
_NOT_REPLACED = {
    "no": Hold("unsafe", f"nothing would replace this worker. {_FORK_AGAIN}, or under pm2 turn `autorestart` on"),
    "last": Hold(
        "unsafe",
        f"this is its cluster's only worker, and the primary is not known to replace it. {_FORK_AGAIN}, and run two",
    ),
}


def is_pm2(process: Process) -> bool:
    return bool(PM2.search(process.cmdline))


def hides_its_handlers(process: Process) -> bool:
    """Node always catches TERM and INT, to restore the terminal before it exits."""
    return bool(_NODE.search(process.cmdline))


def _role(seen: Evidence) -> Role | None:
    return Role.WORKER if seen.parent_role is not Role.WORKER and _NEXT_JS.search(seen.process.cmdline) else None


def _stop_plan(worker: Worker) -> StopPlan:
    replaced = worker.report.replaced if worker.report else ""
    plan = when_booted(worker, STOP, _NOT_REPLACED.get(replaced) or unless_adapted(worker, _ADAPTER, _RISK))
    doubt = _NOT_SEEN_YET if replaced == "maybe" else ""
    return replace(plan, is_never_replaced=replaced in _NOT_REPLACED, doubt=doubt)


RUNTIME = Runtime(
    "node", _NEXT_JS, _role, _stop_plan, master_listens=False, adapter=_ADAPTER, notes=(held_note(_ADAPTER, _RISK),)
)
