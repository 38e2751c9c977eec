"""The extra memory that a recycle takes for a while. It must fit, or the recycle would cause an OOM kill."""

from math import inf
from typing import Any

from watchdog_sidecar.messages.readings import CGROUP, SMAPS, WRITES_FILES, Figure
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step

_READ_EVERY = 2.0
# An exit copies the interpreter's own objects in any case. With 8 MiB of room, that has caused an OOM kill.
_CHEAP_EXIT = 10 * 2**20
_ROOM_FOR_A_SPARE = 1.25  # times the memory that the spare is expected to take


def of_exit(worker: Member) -> float:
    """The memory that a forked worker takes as it exits.

    An interpreter that shuts down writes to its whole heap, and so copies many of the pages that it shared. An adapter
    that is asked for the recycle avoids copying the app's part, unless a file may have to be flushed.
    """
    smaps = worker.samples.value(SMAPS)
    if not smaps or not worker.process.forked:
        return 0
    is_cheap = worker.report and worker.report.asks and not worker.samples.value(WRITES_FILES)
    least = min(smaps.shared_dirty, _CHEAP_EXIT)
    return least if is_cheap else max(least, smaps.shared_dirty / 2)


def of_boot(worker: Member) -> float:
    """The memory that a replacement may need beyond what this worker frees, if it peaks as this one did at boot."""
    return max(worker.readiness.early_peak - (worker.rss or 0), 0)


def of_replacing(worker: Member) -> float:
    return max(of_exit(worker), of_boot(worker))


def of_going_with_others(worker: Member) -> float:
    """The cost of recycling this worker at the same time as others.

    There is then no time to correct a low guess, so all its shared memory counts, even if it has an adapter.
    """
    smaps = worker.samples.value(SMAPS)
    return max((smaps.rss - smaps.uss) / 2 if smaps and worker.process.forked else 0, of_boot(worker))


def spare_fits(pool: Pool, group: Group, worker: Member, step: Step) -> bool | None:
    """Whether there is memory for a spare beside this worker. None until the cgroup has been read."""
    worker.samples.has_fresh(worker.process, CGROUP, _READ_EVERY, step)
    if (room := room_for(pool, worker, step)) is None or worker.samples.read_at(CGROUP) < step.now - 2 * _READ_EVERY:
        return None
    smaps, rss, stop = worker.samples.value(SMAPS), worker.rss or 0, worker.attempt.stop
    # A spare boots and warms up as this worker did. If that was not seen, it may get as large as this one is.
    needed: float = worker.readiness.early_peak or rss
    if stop and stop.cause.rule.kind.is_memory:  # while this worker lingers, the others may leak up to its size
        needed = max(needed, rss) + sum(max(rss - (other.rss or 0), 0) for other in group.serving())
    # A spare shares what this worker shares with its master. A fork of the worker's own makes that look like all of it.
    if smaps and not any(one.process.forked for one in worker.descendants.values()):
        needed -= smaps.rss - smaps.uss
    if footprint := worker.verdict.footprint:
        needed = max(needed, footprint.kept) + pool.verdict.largest_peak
    if (containment := pool.cgroups.of(worker.pid)) and containment.available is not None:
        room = containment.available
    return min(room, pool.verdict.headroom) > _ROOM_FOR_A_SPARE * needed


def room_for(pool: Pool, worker: Member, step: Step) -> float | None:
    """The room left in the worker's fullest cgroup. None until the cgroup and the figures for the costs are read."""
    if not worker.samples.has(CGROUP):
        return None
    if not (pressures := pool.cgroups.pressures_of(worker.pid)):
        return inf
    figures: tuple[Figure[Any], ...] = CGROUP, SMAPS, WRITES_FILES
    for figure in figures:
        worker.samples.has_fresh(worker.process, figure, _READ_EVERY, step)
    read_at = min(worker.samples.read_at(figure) for figure in figures)
    is_current = read_at >= worker.verdict.offending_since - _READ_EVERY
    return max(min(pressure.room for pressure in pressures), 0) if is_current else None
