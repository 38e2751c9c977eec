"""Pub/Sub subscribers, and `watchdog pubsub`."""

import re

from watchdog_sidecar.runtimes.model import (
    STOP,
    Adapter,
    Evidence,
    JobProcesses,
    Role,
    Runtime,
    program,
    when_booted,
)

_ADAPTER = Adapter("pubsub", "Subscribe through watchdog_sidecar.adapters.pubsub, or run `watchdog pubsub`")
_PUBSUB_RUNNER = program(r"watchdog(?:[-_]sidecar)? pubsub")


def _role(seen: Evidence) -> Role | None:
    if seen.adapter == "pubsub":
        return Role.WORKER
    # A Python subscriber runs its jobs itself: its children are helpers of any age.
    runner = seen.parent_role is Role.WORKER and seen.parent and _PUBSUB_RUNNER.search(seen.parent.cmdline)
    return Role.JOB if runner and seen.process.pgid == seen.process.pid else None


RUNTIME = Runtime(
    "pubsub",
    re.compile(r"(?!)"),  # a subscriber can be any program: only its report gives it away
    _role,
    lambda worker: when_booted(worker, STOP),
    adapter=_ADAPTER,
    job_processes=JobProcesses(),
    notes=(("without the adapter", f"no subscriber is recognised. {_ADAPTER.advice}"),),
)
