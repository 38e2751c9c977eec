"""Follows each worker's oldest job: how long jobs usually take, and in which one a worker grew most."""

from watchdog_sidecar.messages.readings import HOLDERS, Report
from watchdog_sidecar.policy.state.evidence import SeenJob, WorkerEvidence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool

# A job is far older than usual at _FAR_OLDER times the usual time, but never before _SHORTEST_HANG seconds.
_FAR_OLDER, _SHORTEST_HANG = 3, 10.0
_MOST_NAMES = 256
_FADES = 0.9  # a name's longest time shrinks with each job, so that one past hang does not hide the next


def follow(pool: Pool, worker: Member, now: float) -> None:
    if not (report := worker.report):
        return
    seen, heap = worker.evidence, worker.heap
    _skip_untold_jobs(pool, worker, report.untold_jobs)
    earlier, began = seen.job, report.since if report.busy else None
    gain, ended = (heap - seen.heap, max(report.jobs - seen.jobs_done, 0)) if seen.heap else (0, 0)
    if worker.samples.is_open(HOLDERS):
        seen.gained_in_walks, gain = seen.gained_in_walks + gain, 0
    seen.heap, seen.jobs_done = heap, report.jobs
    pool.evidence.jobs += ended
    if earlier and earlier.began == began:
        earlier.name, earlier.seen_at = report.job, now
    else:
        if earlier:
            _note_end(pool, earlier, now)
        seen.job = (
            None if began is None else SeenJob(report.job, began, now, jobs_before=report.jobs, just_before=ended)
        )
    job = _job_that_gained(seen, earlier, gain)
    if not job and ended:  # it began and ended between two looks
        job = SeenJob("", now, now, jobs_before=report.jobs, just_before=ended)
    if job:
        _charge(job, seen, report, gain, ended)


def _skip_untold_jobs(pool: Pool, worker: Member, count: int) -> None:
    """Catch up on the jobs up to `count`, whose reports the host held back. Each was over by the next look."""
    seen = worker.evidence
    if count > seen.jobs_done:
        pool.evidence.jobs += count - seen.jobs_done
        if seen.job:
            _note_end(pool, seen.job, seen.job.seen_at + worker.period)
        seen.job, seen.jobs_done = None, count


def _job_that_gained(seen: WorkerEvidence, earlier: SeenJob | None, gain: int) -> SeenJob | None:
    """The job to charge a gain to. A growing job that has just ended is likelier than one that has just begun."""
    was_growing = earlier is not None and earlier is seen.largest_job
    return earlier if was_growing and gain > 0 else seen.job or earlier


def _charge(job: SeenJob, seen: WorkerEvidence, report: Report, gain: int, ended: int) -> None:
    job.gained += gain
    beside = ended - (job is not seen.job) if report.jobs > job.jobs_before else 0
    job.others = max(job.others + beside, (report.busy or 0) - 1)
    if job.gained > (seen.largest_job.gained if seen.largest_job else 0):
        seen.largest_job = job


def _note_end(pool: Pool, job: SeenJob, now: float) -> None:
    longest, seconds = pool.evidence.longest_job, max(now - job.began, 0)
    if len(longest) >= _MOST_NAMES:
        del longest[min(longest, key=longest.__getitem__)]
    longest[job.name] = max(seconds, _FADES * longest.get(job.name, 0))
    pool.evidence.job_seconds += seconds


def oldest_job_seconds(worker: Member, now: float) -> float | None:
    job = worker.evidence.job
    return max(now - job.began, 0) if job and job.began >= worker.process.started - 1 else None


def is_far_older_than_usual(pool: Pool, worker: Member, now: float) -> bool:
    seen, job, seconds = pool.evidence, worker.evidence.job, oldest_job_seconds(worker, now)
    if not job or not seconds or seconds < _SHORTEST_HANG:
        return False
    if seen.jobs:
        usual = max(seen.job_seconds / seen.jobs, seen.longest_job.get(job.name, 0))
    elif done := worker.evidence.jobs_done:  # jobs from before the watchdog started; their mean is at most this
        usual = (job.began - worker.process.started) / done
    else:
        return False
    return seconds > _FAR_OLDER * usual
