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
    gained: int = 0  # bytes that the worker gained while this job ran
    jobs_before: int = 0  # the worker's job count when this job was first seen
    just_before: int = 0  # of those, the jobs that ended since the previous look; their gains mix with this one's
    others: int = 0  # other jobs seen to run or to end while this one ran


@dataclass(slots=True)
class WorkerEvidence:
    job: SeenJob | None = None
    largest_job: SeenJob | None = None  # the job during which the worker gained the most
    heap: int = 0  # this and `jobs_done` are as of the last look
    jobs_done: int = 0
    gained_in_walks: int = 0  # memory that heap walks took, which is not charged to any job
    asked_at: dict[Figure[Reply], float] = field(default_factory=dict)
    may_trim_at: float = -inf
    size_before_trim: int = 0
    wanted_since: float = 0.0  # when `watchdog why` last asked about this worker


class Undecided(NamedTuple):
    """Holders that may be a leak, or that a recycled worker may have had from its start.

    The same walk in a new worker decides which.
    """

    pid: int
    reply: Reply
    since: float
    asked: int = 0  # the pid of that new worker, once it has been asked


@dataclass(slots=True)
class PoolEvidence:
    longest_job: dict[str, float] = field(default_factory=dict)  # job name -> its longest recent run, in seconds
    job_seconds: float = 0.0  # the total time of all jobs that were seen to end
    jobs: int = 0
    trims_pause_too_long: bool = False
    walked_at: float = -inf
    walked: tuple[int, Diagnosis] | None = None  # the last worker whose heap was walked, and what that showed
    undecided: Undecided | None = None
