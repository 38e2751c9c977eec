"""Follows what each worker of a pool with a shared limit holds by itself, and how much of that it has gained."""

from typing import Any

from watchdog_sidecar.messages.memory import Cgroup
from watchdog_sidecar.messages.readings import HELD, SMAPS, Figure
from watchdog_sidecar.policy.state.levels import PEAK_SECONDS, TOLERANCE, Floor, Footprint, Plateau
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role

# Descriptors are looked at only where tmpfs and the kernel hold this share of the ceiling.
_WORTH_A_LOOK = 0.05
_HELD_READ_EVERY = 1.0
_USUAL_BUFFERS = 16
# A master that forks a replacement writes to its own heap, and its older workers then hold those pages alone. That was
# 3% of the shared heap in `make bench-oom`, and must not pass for their growth.
_UNSHARED_BY_ITS_MASTER = 0.05
# What a job has held for longer than this is no passing peak any more.
_LONGEST_PEAK = 60.0


def follow(pool: Pool, worker: Member, step: Step) -> None:
    """Update the worker's footprint. It gets one once it has booted, or its boot time is over."""
    readiness, footprint = worker.readiness, worker.verdict.footprint
    if readiness.booting and readiness.baseline is None:
        return
    job_began, lately = _when_its_job_began(worker, step), step.now - PEAK_SECONDS
    helpers, for_jobs = _helpers_and_jobs(worker, born_before=min(job_began, lately))
    if any(pressure.room < pressure.cgroup.used for pressure in pool.cgroups.pressures_of(worker.pid)):
        for member in (worker, *helpers):
            _keep_reading(member, step)
    inherited = _inherited(worker, footprint.inherited if footprint else None, step)
    size = _own(worker, inherited or 0) + sum(_own_of_child(pool, one) for one in helpers) + worker.verdict.held
    jobs = worker.report.jobs if worker.report else 0
    if not footprint:
        footprint = worker.verdict.footprint = Footprint(size, size, size, Plateau(size, step.now, jobs), Floor(size))
    floor, footprint.inherited = footprint.floor, inherited
    in_jobs = sum(_own_of_job(pool, one) for one in for_jobs)
    _note_peak(pool, worker, footprint, worker.heap + in_jobs, step)
    floor.note(size, step.now)
    # A step's clock is read before its sizes, so a job's memory can seem a little older than the job.
    footprint.kept = floor.since(job_began - PEAK_SECONDS)
    if worker.report and worker.report.busy is not None:
        # A finished job's memory needs no wait, except for as much as jobs have been seen to give back.
        footprint.kept = max(footprint.kept, floor.peek(job_began) - pool.verdict.largest_peak)
    footprint.size = size + in_jobs
    footprint.recent_gain = footprint.size - floor.peek(lately)
    if footprint.recent_gain > in_jobs:
        step.passed(worker.pid, floor.held_until + PEAK_SECONDS)  # to be judged again when the floor rises
    _level(worker, footprint, size, jobs, step)


def _own(member: Member, shared_heap: int) -> int:
    smaps = member.samples.value(SMAPS)
    return max(member.heap - shared_heap, 0) + (smaps.own_beside_heap if smaps else 0)


def _own_of_child(pool: Pool, child: Member) -> int:
    if smaps := child.samples.value(SMAPS):
        return _own(child, smaps.shared_heap)
    parent = pool.members.get(child.process.ppid) if child.process.forked else None
    return _own(child, parent.heap if parent else 0)


def _own_of_job(pool: Pool, job: Member) -> int:
    """The same for a job's process, but no more than it has outgrown its parent by, or was read to hold alone.

    A job takes memory while it is being read, and such a reading can miss mappings that it shares.
    """
    own, smaps, parent = _own_of_child(pool, job), job.samples.value(SMAPS), pool.members.get(job.process.ppid)
    if not smaps or not parent or not job.process.forked:
        return own
    return min(own, max(job.heap - parent.heap, smaps.uss - smaps.clean) + smaps.swap_pss)


def _inherited(worker: Member, before: int | None, step: Step) -> int | None:
    """The heap that the worker still shares with its master.

    That can only fall. A reading that is higher includes what the worker shares with a fork of its own.
    """
    if not (smaps := worker.samples.value(SMAPS)) or not worker.process.forked:
        return before
    if before is None:
        return smaps.shared_heap
    # A reading can miss whole mappings, if the worker maps or unmaps memory in the middle of it. Only the RSS of the
    # same moment shows that.
    is_whole = worker.samples.read_at(SMAPS) == step.now and abs(smaps.heap - worker.heap) <= TOLERANCE * smaps.heap
    is_settling = worker.report is not None and worker.report.jobs <= 2
    is_a_step = smaps.shared_heap < before * (1 if is_settling else 1 - _UNSHARED_BY_ITS_MASTER)
    return smaps.shared_heap if is_whole and is_a_step else before


def _when_its_job_began(worker: Member, step: Step) -> float:
    """Memory that the worker has taken since this moment may yet be given back.

    A job counts only from the moment at which the last other job finished beside it.
    """
    if not (job := worker.evidence.job):
        return step.now
    alone_since = worker.progress.advanced_at - step.interval if job.others else job.began
    return max(job.began, alone_since, step.now - _LONGEST_PEAK)


def _helpers_and_jobs(worker: Member, born_before: float) -> tuple[list[Member], list[Member]]:
    """The worker's descendants: lasting helpers, and processes that may be gone when a job ends."""
    helpers: list[Member] = []
    for_jobs: list[Member] = []
    for one in worker.descendants.values():
        (for_jobs if one.role is Role.JOB or one.process.started_since(born_before) else helpers).append(one)
    return helpers, for_jobs


def _note_peak(pool: Pool, worker: Member, footprint: Footprint, heap: int, step: Step) -> None:
    """Memory that is given back was a peak, except for what a stopping worker frees of the memory it had kept."""
    given_back = min(footprint.heap - heap, footprint.passing) if worker.attempt.stop else footprint.heap - heap
    pool.verdict.largest_peak = max(pool.verdict.largest_peak, given_back)
    footprint.heap = heap
    for pressure in pool.cgroups.pressures_of(worker.pid) if given_back > 0 else ():
        pressure.note_end_of_peak(given_back, step.now)


def _level(worker: Member, footprint: Footprint, size: float, jobs: int, step: Step) -> None:
    kept, plateau, smaps = footprint.kept, footprint.plateau, worker.samples.value(SMAPS)
    # The heap also falls when the kernel swaps. Only the next reading tells whether its own memory fell.
    unexplained_fall = max(smaps.heap - worker.heap, 0) if smaps else 0
    footprint.level = min(footprint.level, size + unexplained_fall)
    # Many apps load their code or their model in their first job, which is then a part of the boot.
    if jobs == 1 and step.now < worker.progress.advanced_at + 2 * PEAK_SECONDS:
        footprint.level = kept
        if smaps and worker.samples.read_at(SMAPS) < worker.progress.advanced_at:
            worker.samples.ask(worker.process, SMAPS, step)
    if abs(kept - plateau.size) > TOLERANCE * plateau.size:
        plateau = footprint.plateau = Plateau(kept, step.now, jobs)
    took = plateau.since - worker.process.started
    if (
        footprint.level < kept
        and step.passed(worker.pid, plateau.proven_at(took))
        and plateau.has_worked(worker.report)
    ):
        footprint.level = kept


def _keep_reading(member: Member, step: Step) -> None:
    """Pages that a worker stops sharing fill its cgroup, but do not show in its RSS.

    These reads are costly. So they are made only in a cgroup that is half full, with pauses of half the process's age.
    """
    read_at = member.samples.read_at(SMAPS)
    pause = max((read_at - member.process.started) / 2, step.interval)
    if not member.samples.has(SMAPS) or step.passed(member.pid, read_at + pause):
        member.samples.ask(member.process, SMAPS, step)


def measure(pool: Pool, workers: list[Member], cgroup: Cgroup, since: float, step: Step) -> bool:
    """Keep the workers' figures current while their cgroup is over a limit. False while some predate `since`."""
    period, complete = pool.memory.usual_pause(step.interval), True
    hidden = cgroup.tmpfs + cgroup.kernel > _WORTH_A_LOOK * cgroup.ceiling
    periods: dict[Figure[Any], float] = {SMAPS: period, HELD: _HELD_READ_EVERY} if hidden else {SMAPS: period}
    for worker in workers:
        for figure, every in periods.items():
            worker.samples.has_fresh(worker.process, figure, every, step)
            complete &= worker.samples.read_at(figure) > since - every or worker.seen_at > since
        for member in worker.descendants.values():
            member.samples.has_fresh(member.process, SMAPS, period, step)
    if _share_out_held(workers, cgroup):
        for worker in workers:
            follow(pool, worker, step)
    return complete


def _share_out_held(workers: list[Member], cgroup: Cgroup) -> bool:
    """Charge the cgroup's tmpfs and kernel memory to the workers. False if no descriptors were read.

    The size of a pipe's or a socket's buffer cannot be read, so kernel memory is shared out by their number.
    """
    if not (held := {worker: value for worker in workers if (value := worker.samples.value(HELD))}):
        return False
    usual = min(min(one.buffers for one in held.values()), _USUAL_BUFFERS)
    extra = sum(one.buffers - usual for one in held.values())
    files = sum(one.tmpfs for one in held.values())  # a file that they all inherited counts in each
    for worker, one in held.items():
        in_files = one.tmpfs * min(cgroup.tmpfs / files, 1) if files else 0
        in_buffers = cgroup.kernel * (one.buffers - usual) / extra if extra >= _USUAL_BUFFERS else 0
        worker.verdict.held = in_files + in_buffers
    return True
