"""What recycling a worker would free: its own memory beyond a fresh worker's, and what its descriptors keep alive."""

from typing import Any

from watchdog_sidecar.messages.memory import Cgroup
from watchdog_sidecar.messages.readings import HELD, SMAPS, Figure
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step

# Descriptors are looked at only where tmpfs and the kernel hold this share of the ceiling.
_WORTH_A_LOOK = 0.05
_HELD_READ_EVERY = 1.0
_USUAL_BUFFERS = 16


def own_memory(pool: Pool, member: Member) -> int:
    """What it shares with nobody, less the file pages that the kernel can drop."""
    rss = member.rss or 0
    if smaps := member.samples.value(SMAPS):
        return max(smaps.uss - smaps.clean + rss - smaps.rss, 0)
    parent = pool.members.get(member.process.ppid) if member.process.forked else None
    return max(rss - (parent.rss or 0), 0) if parent else rss


def learn_fresh_size(pool: Pool, worker: Member, step: Step) -> None:
    """For a worker that has got ready before the watchdog's eyes."""
    if worker.samples.read_at(SMAPS) >= worker.readiness.ready_at:
        worker.verdict.is_measured_fresh = True
        pool.verdict.fresh_sizes.append(own_memory(pool, worker))
    else:
        worker.samples.ask(worker.process, SMAPS, step)


def measure(pool: Pool, workers: list[Member], cgroup: Cgroup, since: float, step: Step) -> bool:
    """Keep the figures behind `gains` current. False while some have not been read since that moment."""
    period, complete = pool.memory.usual_pause(step.interval), True
    hidden = cgroup.tmpfs + cgroup.kernel > _WORTH_A_LOOK * cgroup.ceiling
    periods: dict[Figure[Any], float] = {SMAPS: period, HELD: _HELD_READ_EVERY} if hidden else {SMAPS: period}
    for worker in workers:
        for figure, every in periods.items():
            worker.samples.has_fresh(worker.process, figure, every, step)
            complete &= worker.samples.read_at(figure) > since - every or worker.seen_at > since
        for member in worker.descendants.values():
            member.samples.has_fresh(member.process, SMAPS, period, step)
    return complete


def gains(pool: Pool, workers: list[Member], cgroup: Cgroup | None = None) -> dict[Member, float]:
    fresh = min(pool.verdict.fresh_sizes, default=0)
    own = {one: sum(own_memory(pool, member) for member in (one, *one.descendants.values())) for one in workers}
    found: dict[Member, float] = {worker: max(size - fresh, 0) for worker, size in own.items()}
    held = {worker: value for worker in workers if (value := worker.samples.value(HELD))}
    if cgroup and held:
        # The size of a buffer cannot be read from outside. The kernel's memory is shared out by their number, beyond
        # the number that every worker has.
        usual = min(min(one.buffers for one in held.values()), _USUAL_BUFFERS)
        extra = sum(one.buffers - usual for one in held.values())
        files = sum(one.tmpfs for one in held.values())  # one that they all inherited is in each
        for worker, one in held.items():
            found[worker] += one.tmpfs * min(cgroup.tmpfs / files, 1) if files else 0
            found[worker] += cgroup.kernel * (one.buffers - usual) / extra if extra >= _USUAL_BUFFERS else 0
    return found
