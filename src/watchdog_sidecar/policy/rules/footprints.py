"""Follows what each worker of a pool with a shared limit holds by itself, and how much of that it has gained."""

from math import inf
from typing import Any

from watchdog_sidecar.messages.memory import Cgroup
from watchdog_sidecar.messages.readings import HELD, SMAPS, Figure, Smaps
from watchdog_sidecar.policy.state.levels import PEAK_SECONDS, TOLERANCE, Floor, Footprint, Plateau
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role

# Descriptors are looked at only where tmpfs and the kernel hold this share of the ceiling.
_WORTH_A_LOOK = 0.05
_HELD_READ_EVERY = 1.0
_WORTH_A_READ = 0.005  # of the ceiling
_USUAL_BUFFERS = 16
# What a job has held for longer than this is no passing peak any more.
_LONGEST_PEAK = 60.0


def own_memory(pool: Pool, member: Member) -> int:
    """What it shares with nobody, less the file pages that the kernel can drop."""
    rss = member.rss or 0
    if smaps := member.samples.value(SMAPS):
        return max(rss + _beyond_rss(smaps), 0)
    parent = pool.members.get(member.process.ppid) if member.process.forked else None
    return max(rss - (parent.rss or 0), 0) if parent else rss


def follow(pool: Pool, worker: Member, step: Step) -> None:
    """A worker gets its footprint once it has booted, or should have."""
    readiness, footprint = worker.readiness, worker.verdict.footprint
    if readiness.booting and readiness.baseline is None:
        return
    helpers = [one for one in worker.descendants.values() if one.role is not Role.JOB]
    if any(pressure.room < pressure.cgroup.used for pressure in pool.cgroups.pressures_of(worker.pid)):
        for member in (worker, *helpers):
            _keep_reading(member, step)
    # While a fork shares its pages, they do not read as its own.
    shares_its_pages = bool(worker.runtime and worker.runtime.job_processes) or any(
        one.process.forked for one in helpers
    )
    beyond_rss, inherited = (footprint.beyond_rss, footprint.inherited) if footprint else (0, inf)
    if (smaps := worker.samples.value(SMAPS)) and not shares_its_pages:
        # A fork can be too short for a scan to find. It shows as more heap shared than before.
        inherited = min(inherited, smaps.shared_heap)
        beyond_rss = _beyond_rss(smaps) + int(smaps.shared_heap - inherited)
    size = max((worker.rss or 0) + beyond_rss, 0) + sum(own_memory(pool, one) for one in helpers) + worker.verdict.held
    jobs = worker.report.jobs if worker.report else 0
    if not footprint:
        footprint = worker.verdict.footprint = Footprint(size, size, size, Plateau(size, step.now, jobs), Floor(size))
    footprint.inherited = inherited
    footprint.floor.note(size, step.now)
    footprint.kept = _kept(pool, worker, footprint.floor, step)
    in_jobs = sum(own_memory(pool, job) for job in worker.job_processes)
    resident = (worker.rss or 0) + in_jobs
    pool.verdict.largest_peak = max(pool.verdict.largest_peak, footprint.resident - resident)
    footprint.size, footprint.resident, footprint.beyond_rss = size + in_jobs, resident, beyond_rss
    footprint.recent_gain = footprint.size - footprint.floor.peek(step.now - PEAK_SECONDS)
    if footprint.recent_gain > in_jobs:
        step.passed(worker.pid, footprint.floor.held_until + PEAK_SECONDS)  # to be judged again when the floor rises
    _level(worker, footprint, size, jobs, step)


def _level(worker: Member, footprint: Footprint, size: float, jobs: int, step: Step) -> None:
    kept, plateau, smaps = footprint.kept, footprint.plateau, worker.samples.value(SMAPS)
    # RSS also falls when the kernel drops mapped file pages. Only the next reading tells whether its own memory fell.
    unexplained_fall = max(smaps.rss - (worker.rss or 0), 0) if smaps else 0
    footprint.level = min(footprint.level, size + unexplained_fall)
    # Many apps load their code or their model in their first job, which is then a part of the boot.
    if jobs == 1 and step.now < worker.progress.advanced_at + 2 * PEAK_SECONDS:
        footprint.level = kept
    if abs(kept - plateau.size) > TOLERANCE * plateau.size:
        plateau = footprint.plateau = Plateau(kept, step.now, jobs)
    took = plateau.since - worker.process.started
    if (
        footprint.level < kept
        and step.passed(worker.pid, plateau.proven_at(took))
        and plateau.has_worked(worker.report)
    ):
        footprint.level = kept


def _beyond_rss(smaps: Smaps) -> int:
    return smaps.uss - smaps.clean + smaps.swap_pss - smaps.rss


def _keep_reading(member: Member, step: Step) -> None:
    """Pages that a worker stops sharing fill its cgroup, but do not show in its RSS.

    These reads are costly. So they are made only in a cgroup that is half full, and each pause is half the age.
    """
    read_at = member.samples.read_at(SMAPS)
    pause = max((read_at - member.process.started) / 2, step.interval)
    if not member.samples.has(SMAPS) or step.passed(member.pid, read_at + pause):
        member.samples.ask(member.process, SMAPS, step)


def _kept(pool: Pool, worker: Member, floor: Floor, step: Step) -> float:
    """What it has taken in the last moment may yet be given back, and so may what its one running job has taken."""
    report, lately = worker.report, step.now - PEAK_SECONDS
    if not report or report.busy is None:
        return floor.since(lately)
    job_began = step.now
    if report.busy and report.since is not None:  # a job counts only while no other finishes beside it
        job_began = max(report.since, worker.progress.advanced_at - step.interval, step.now - _LONGEST_PEAK)
    # A finished job's memory needs no such wait, except for as much as jobs have been seen to give back.
    return max(floor.since(min(job_began, lately)), floor.peek(job_began) - pool.verdict.largest_peak)


def measure(pool: Pool, workers: list[Member], cgroup: Cgroup, since: float, step: Step) -> bool:
    """Keep the figures current, for a cgroup that is over a limit. False while some are from before that moment."""
    period, complete = pool.memory.usual_pause(step.interval), True
    hidden = cgroup.tmpfs + cgroup.kernel > _WORTH_A_LOOK * cgroup.ceiling
    periods: dict[Figure[Any], float] = {SMAPS: period, HELD: _HELD_READ_EVERY} if hidden else {SMAPS: period}
    for worker in workers:
        for figure, every in periods.items():
            worker.samples.has_fresh(worker.process, figure, every, step)
            complete &= worker.samples.read_at(figure) > since - every or worker.seen_at > since
        # A rise of its RSS may be mapped file pages, which must be known before it counts as kept.
        if (smaps := worker.samples.value(SMAPS)) and (worker.rss or 0) - smaps.rss > _WORTH_A_READ * cgroup.ceiling:
            worker.samples.has_fresh(worker.process, SMAPS, period / 4, step)
        for member in worker.descendants.values():
            member.samples.has_fresh(member.process, SMAPS, period, step)
    if _share_out_held(workers, cgroup):
        for worker in workers:
            follow(pool, worker, step)
    return complete


def _share_out_held(workers: list[Member], cgroup: Cgroup) -> bool:
    """False if no descriptors were read. A buffer's size cannot be read, so kernel memory goes by their number."""
    if not (held := {worker: value for worker in workers if (value := worker.samples.value(HELD))}):
        return False
    usual = min(min(one.buffers for one in held.values()), _USUAL_BUFFERS)
    extra = sum(one.buffers - usual for one in held.values())
    files = sum(one.tmpfs for one in held.values())  # one that they all inherited is in each
    for worker, one in held.items():
        in_files = one.tmpfs * min(cgroup.tmpfs / files, 1) if files else 0
        in_buffers = cgroup.kernel * (one.buffers - usual) / extra if extra >= _USUAL_BUFFERS else 0
        worker.verdict.held = in_files + in_buffers
    return True
