"""KILL for a cgroup's use: only where the kernel is about to kill, and only for a worker that has caused that."""

from watchdog_sidecar.config.rules import KINDS, Rule
from watchdog_sidecar.messages.memory import Cgroup
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.units import show_size

# How near the kill line KILL is sent, as a share of the ceiling. Passing peaks of healthy apps reach 97% in
# `make bench-oom`, and none of those apps may be killed.
MARGIN = 0.015
_RULE = Rule(KINDS["hard_pool_memory"], 100, 100, percent=True)


def offence_of(cgroup: Cgroup) -> Offence | None:
    if cgroup.until_kill is None or cgroup.until_kill > MARGIN * cgroup.ceiling:
        return None
    note = f"the kernel would kill at {show_size(cgroup.used + cgroup.until_kill)}"
    return Offence(_RULE, cgroup.used, cgroup.used, note=note)


def whom_to_kill(workers: list[Member], cgroup: Cgroup, mark: float) -> Member | None:
    """The growing worker that has gained most for the least work lost.

    If the workers' growth explains less than half of the cgroup's excess, a neighbour is the cause and nobody goes.
    """
    prints = {worker: footprint for worker in workers if (footprint := worker.verdict.footprint)}
    gained = {worker: footprint.size - footprint.level for worker, footprint in prints.items()}
    if sum(gained.values()) < (cgroup.used - mark) / 2:
        return None
    growing = (one for one in prints if prints[one].recent_gain > 0 and gained[one] > MARGIN * cgroup.ceiling)
    return max(growing, key=lambda worker: gained[worker] / (1 + _jobs_lost(worker)), default=None)


def _jobs_lost(worker: Member) -> int:
    return 1 if not worker.report or worker.report.busy is None else worker.report.busy
