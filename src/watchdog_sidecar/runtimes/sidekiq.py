"""Sidekiq. TERM cuts the jobs that outlast its `-t`, so it is quieted first, and gets TERM once it has none."""

import re

from watchdog_sidecar.messages.readings import Process, Report
from watchdog_sidecar.runtimes.model import Adapter, Evidence, Role, Runtime, StopPlan, Worker, program, when_booted
from watchdog_sidecar.steps import parse_steps

_SIDEKIQ = program("sidekiq")
# sidekiq 6.4.1 shop [2 of 10 busy] stopping
_TITLE = re.compile(r"^sidekiq .*\[(?P<busy>\d+) of \d+ busy\](?P<quiet>.* stopping\b)?")
_ADAPTER = Adapter("sidekiq")
# The 1s is for a job that was fetched, but not yet counted. The 2m is to outlast `-t`, after which Sidekiq requeues
# what still runs.
_STOP = parse_steps("TSTP, idle 1h, 1s, TERM, 2m, KILL")
# Until Sidekiq has set up its handlers, TSTP would suspend it.
_STOP_WHILE_BOOTING = parse_steps("TERM, 30s, KILL")


def _role(seen: Evidence) -> Role | None:
    if seen.parent_role is Role.WORKER:
        return None
    is_sidekiq = seen.previous_role is Role.WORKER or _SIDEKIQ.search(seen.process.cmdline)
    return Role.WORKER if is_sidekiq else None


def _quiet(process: Process, report: Report | None) -> bool:
    if report and report.adapter == _ADAPTER.name and report.drains:
        return report.draining and not report.busy
    title = _TITLE.search(process.cmdline)
    return bool(title and title["quiet"] and title["busy"] == "0")


def _stop_plan(worker: Worker) -> StopPlan:
    return when_booted(worker, _STOP if worker.ready else _STOP_WHILE_BOOTING)


RUNTIME = Runtime(
    "sidekiq",
    _SIDEKIQ,
    _role,
    _stop_plan,
    stop=_STOP,
    booted=lambda seen: bool(_TITLE.search(seen.process.cmdline)),
    quiet=_quiet,
    adapter=_ADAPTER,
)
