"""What has been seen of a worker's jobs and has been asked of its adapter. Written by `policy.evidence`."""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from watchdog_sidecar.messages.evidence import Diagnosis, Reply
from watchdog_sidecar.messages.readings import Figure


@dataclass(slots=True)
class SeenJob:
    """A worker's oldest running job."""

    name: str
    began: float
    seen_at: float
    gained: int = 0  # by its worker meanwhile
    jobs_before: int = 0  # that its worker had done when it was first seen
    just_before: int = 0  # of those, the ones since the look before, whose gains cannot be told from its own
    others: int = 0  # the jobs that have been seen to run or to end beside it since


@dataclass(slots=True)
class WorkerEvidence:
    job: SeenJob | None = None
    largest_job: SeenJob | None = None  # by what the worker gained
    heap: int = 0  # at the last look, like the next
    jobs_done: int = 0
    gained_in_walks: int = 0  # of its heap, which take memory of their own
    asked_at: dict[Figure[Reply], float] = field(default_factory=dict)
    may_trim_at: float = -inf
    size_before_trim: int = 0
    wanted_since: float = 0.0  # by `watchdog why`


class Undecided(NamedTuple):
    """Holders that a recycled worker may have had from its start. A new worker will tell."""

    pid: int
    reply: Reply
    since: float
    asked: int = 0  # the pid of that new worker, once it has been asked


@dataclass(slots=True)
class PoolEvidence:
    longest_job: dict[str, float] = field(default_factory=dict)  # lately, in seconds, by name
    job_seconds: float = 0.0  # of all jobs that were seen to end, like the next
    jobs: int = 0
    trims_pause_too_long: bool = False
    walked_at: float = -inf
    walked: tuple[int, Diagnosis] | None = None  # the last worker whose heap was walked, and what that showed
    undecided: Undecided | None = None
