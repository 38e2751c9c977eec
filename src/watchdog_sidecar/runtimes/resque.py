"""Resque."""

import re

from watchdog_sidecar.runtimes.model import (
    Adapter,
    Evidence,
    JobProcesses,
    Role,
    Runtime,
    program,
    when_booted,
)
from watchdog_sidecar.steps import parse_steps

# resque-3.0.0: Waiting for mail                      a worker
# resque-3.0.0: Forked 4127 at 1767168000             a worker with a job process
# resque-3.0.0: Processing mail since 1767168000 [X]  whichever runs a job, and all that the job forks
_RESQUE_TITLE = r"^\S*resque-\d[\w.]*: (Waiting for|Paused|Forked|Processing)\b"
_RESQUE = program(r"(?:rake|rails)(?: \S+)* resque:work", "^resque: Starting", _RESQUE_TITLE)
_ADAPTER = Adapter("resque")
_STOP = parse_steps("QUIT, idle 1h, 30s, KILL")


def _activity(cmdline: str) -> str | None:
    """None while it boots, and for a title of the app's own."""
    return found[1] if (found := re.search(_RESQUE_TITLE, cmdline)) else None


def _role(seen: Evidence) -> Role | None:
    process, state = seen.process, _activity(seen.process.cmdline)
    if seen.parent and seen.parent_role is Role.WORKER:
        # The worker's title may have been read before it forked.
        forked_for_a_job = state == "Processing" and _activity(seen.parent.cmdline) != "Processing"
        return Role.JOB if forked_for_a_job or f": Forked {process.pid} at" in seen.parent.cmdline else None
    if seen.previous_role is Role.WORKER:
        return Role.WORKER
    if not _RESQUE.search(process.cmdline):
        return None
    # A fork that runs a job may have outlived its worker. resque-pool gives its workers a process group each.
    if process.forked and state == "Processing" and not seen.leads_group_but_no_session:
        return Role.UNSURE
    return Role.WORKER


def _booted(seen: Evidence) -> bool:
    cmdline = seen.process.cmdline
    return bool(_activity(cmdline)) or not _RESQUE.search(cmdline)


RUNTIME = Runtime(
    "resque",
    _RESQUE,
    _role,
    lambda worker: when_booted(worker, _STOP),
    stop=_STOP,
    booted=_booted,
    unsure_advice=_ADAPTER.advice,
    adapter=_ADAPTER,
    job_processes=JobProcesses(
        parse_steps("KILL"),
        re.compile(r": (?:Processing .* \[(?:.*::JobWrapper|(.+))\]$|(?P<idle>Waiting for|Paused))"),
    ),
)
