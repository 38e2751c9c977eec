"""The sentences that the command and the page share."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from redis import RedisError

from watchdog_sidecar.text import printable
from watchdog_sidecar.units import counted

if TYPE_CHECKING:
    from watchdog_sidecar.queues.jobs import Job
    from watchdog_sidecar.queues.layout import Resque
    from watchdog_sidecar.queues.operations import Result

MAX_ARGS_CHARS = 1000


def some(names: list[str]) -> str:
    return printable(", ".join(names[:10])) + (f" and {len(names) - 10:,} more" if names[10:] else "")


def jobs(count: int) -> str:
    return counted(count, "job")


def arguments(job: Job) -> str:
    text = json.dumps(job.args, ensure_ascii=False)
    return printable(text[:MAX_ARGS_CHARS]) + ("..." if text[MAX_ARGS_CHARS:] else "")


def progress(result: Result) -> str:
    return f"Read {result.scanned:,} of {jobs(result.scanned + result.remaining)}; {result.matched:,} matched"


def found(result: Result, source: str) -> str:
    shown = f"; showing the first {len(result.jobs):,}" if 0 < len(result.jobs) < result.matched else ""
    return printable(f"Matched {result.matched:,} of {jobs(result.scanned)} in {source}{shown}.")


def moved(result: Result, source: str, target: str, dry_run: bool = False) -> str:
    what = f"Would move {jobs(result.matched)}" if dry_run else f"Moved {jobs(result.moved)}"
    return printable(f"{what} from {source} to {target}.")


def remarks(result: Result) -> list[str]:
    lines = []
    if result.malformed:
        lines.append(f"Malformed payloads, which stay where they are: {result.malformed:,}.")
    if result.classes and not result.matched:
        classes = [f"{name[:200]} ({count:,})" for name, count in result.classes.most_common()]
        lines.append(f"The queue holds {some(classes)}.")
    return lines


def unattended(resque: Resque, target: str) -> list[str]:
    return [] if resque.has_worker(target) else [f"No registered worker reads {target!r} yet."]


def failure(error: Exception) -> str:
    return printable(f"Redis: {error}" if isinstance(error, RedisError) else str(error))
