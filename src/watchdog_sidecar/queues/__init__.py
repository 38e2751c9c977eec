"""Finds Resque jobs and moves them to another queue (docs/queues.md). Needs the `redis` extra."""

from watchdog_sidecar.queues.errors import Refused, Unsettled
from watchdog_sidecar.queues.jobs import Job
from watchdog_sidecar.queues.operations import Result, find, move

__all__ = ["Job", "Refused", "Result", "Unsettled", "find", "move"]
