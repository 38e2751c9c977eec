"""Find and move."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from redis import Redis

from watchdog_sidecar.queues.errors import Refused, Unsettled
from watchdog_sidecar.queues.jobs import Job, Pattern, parse_job
from watchdog_sidecar.queues.layout import Resque
from watchdog_sidecar.queues.walk import Walk

MAX_RESTARTS = 50


@dataclass
class Result:
    """Counts are of the jobs as they were when read. Workers may take a matched job before it moves."""

    scanned: int = 0
    remaining: int = 0
    matched: int = 0
    moved: int = 0
    malformed: int = 0
    jobs: list[Job] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)


Progress = Callable[[Result], None]


def find(
    client: Redis,
    source: str,
    job_class: str | None = None,
    args: Sequence[Any] = (),
    *,
    namespace: str = "resque",
    limit: int = 100,
    progress: Progress | None = None,
) -> Result:
    """Count the matching jobs in `source`, and return the first `limit` of them. Changes nothing.

    Without a class no job matches, and the result's `classes` say what the queue holds.
    """
    if limit < 0:
        raise Refused("the limit must not be negative")
    if job_class is None and args:
        raise Refused("arguments can be matched only together with a class")
    pattern = None if job_class is None else Pattern(job_class, args)
    resque = Resque(client, namespace)
    return _scan(resque, resque.source(source), pattern, "", limit, progress)


def move(
    client: Redis,
    source: str,
    target: str,
    job_class: str,
    args: Sequence[Any] = (),
    *,
    namespace: str = "resque",
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Move the matching jobs to the tail of `target`, in order. If interrupted, call it again."""
    pattern, resque = Pattern(job_class, args), Resque(client, namespace)
    source = resque.source(source)
    target = resque.target(target, source)
    return _scan(resque, source, pattern, "" if dry_run else target, 0, progress)


def _scan(
    resque: Resque, source: str, pattern: Pattern | None, target: str, limit: int, progress: Progress | None
) -> Result:
    walk, result, restarts = Walk(resque, source, target), Result(), 0
    while walk.window:
        jobs, last = [parse_job(payload) for payload in walk.window], walk.at_tail
        matches = {offset: job for offset, job in enumerate(jobs) if job and pattern and pattern.matches(job)}
        moves = {offset: job.payload_for(target) for offset, job in matches.items()} if target else {}
        passed = len(jobs) if last and not moves else walk.advance(moves)
        if passed is None and last and walk.at_tail and _all_gone(matches, walk.window):
            # Workers are keeping up, and got there first. Chasing newer jobs might never end.
            passed = len(jobs)

        if passed is None:
            restarts += 1
            if restarts > MAX_RESTARTS:
                raise Unsettled(
                    f"{source!r} changes faster than it can be read, or something else is rearranging it; "
                    "work nearer to Redis if you can"
                )
            # What is still in the queue will be counted again.
            result = Result(scanned=walk.moved, matched=walk.moved, moved=walk.moved)
            continue

        finished = last and passed == len(jobs)
        _tally(result, jobs[:passed], [job for offset, job in matches.items() if offset < passed], limit)
        result.moved, result.remaining = walk.moved, 0 if finished else walk.length - walk.cursor
        if progress:
            progress(result)
        if finished:
            break
    return result


def _all_gone(matches: dict[int, Job], queue: list[bytes]) -> bool:
    return {job.payload for job in matches.values()}.isdisjoint(queue)


def _tally(result: Result, jobs: list[Job | None], matches: list[Job], limit: int) -> None:
    classes = [job.job_class for job in jobs if job]
    result.scanned += len(jobs)
    result.malformed += len(jobs) - len(classes)
    result.classes.update(classes)
    result.matched += len(matches)
    result.jobs += matches[: limit - len(result.jobs)]
