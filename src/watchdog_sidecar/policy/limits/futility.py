"""When recycling is futile, and whom the back-off then spares: only workers that stay at a fresh worker's size."""

from math import inf

from watchdog_sidecar.policy.backoff import STRIKES, Record
from watchdog_sidecar.policy.limit import Limit, Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.units import counted

# A worker this many times its fresh size has grown on, so recycling it does free memory.
GROWN = 1.2
# While one boots, its fresh size is not known yet. It may reach this many times the limit to show it.
_BOOT_LEEWAY = 1.75
_BOOT_GRACE = 1.0  # seconds in which it may reach any size, under a graceful rule


def note_birth_size(pool: Pool, worker: Member, limit: Limit, step: Step) -> None:
    """A replacement that is over a memory limit before or on becoming ready shows that recycling is futile."""
    key, born_over = limit.rule.kind.key, _births(worker)
    if key in born_over:
        return
    if limit.exceeded_by(limit.value):
        born_over[key] = True
        pool.back_off.strike(key, step)
    elif worker.readiness.ready and limit.value is not None:
        born_over[key] = False
        pool.back_off.clear(key, step)


def is_spared(pool: Pool, worker: Member, offence: Offence, is_replacement: bool, step: Step) -> bool:
    kind = offence.rule.kind
    if kind.reason != "no_jobs" and (not kind.is_memory or kind.scope == "job"):
        return False
    # For a cgroup, what a worker would free has been weighed already, unless it is still booting.
    in_cgroup = kind.scope == "pool" and offence.rule.percent and (one := pool.cgroups.of(worker.pid)) and one.limited
    if in_cgroup and worker.readiness.baseline:
        return False
    if kind.scope == "worker" and _births(worker).get(kind.key) is False:
        return False
    baseline, largest = worker.readiness.baseline, max(one.rss or 0 for one in (worker, *worker.descendants.values()))
    if kind.reason == "no_jobs":
        no_better = worker.report is not None and worker.report.jobs == 0
    else:
        no_better = not baseline or largest < baseline * GROWN
    # These two rules show only later that a replacement is no better.
    if no_better and is_replacement and (kind.scope == "pool" or kind.reason == "no_jobs"):
        _strike_once(pool, worker, kind.key, step)
    if not no_better or not (record := pool.back_off.pause_of(kind.key, worker.pid, step)):
        return False
    if kind.reason == "no_jobs":
        return True
    worker.verdict.allowance = baseline * GROWN if baseline else _boot_allowance(pool, worker, offence, record, step)
    if largest >= worker.verdict.allowance:
        pool.back_off.note_outgrown(kind.key, step)
    return largest < worker.verdict.allowance


def why_futile(offence: Offence) -> str:
    kind = offence.rule.kind
    value, limit = kind.unit.show(offence.value), f"{kind.key} {kind.unit.show(offence.limit)}"
    if kind.reason == "no_jobs":
        return f"{counted(STRIKES, 'new worker')} finished no job within {limit} either. Is there work to do?"
    if kind.scope == "pool":
        return f"with new workers the pool is still at {value}, above {limit}. Raise it, or run fewer workers"
    other = ", or use max_uss with a preloaded app" if kind.key == "max_rss" else ""
    return f"new workers start at {value}, above {limit}. Raise it{other}"


def _births(worker: Member) -> dict[str, bool]:
    if worker.verdict.born_over is None:
        worker.verdict.born_over = {}
    return worker.verdict.born_over


def _strike_once(pool: Pool, worker: Member, key: str, step: Step) -> None:
    if key not in _births(worker):
        _births(worker)[key] = True
        pool.back_off.strike(key, step)


def _boot_allowance(pool: Pool, worker: Member, offence: Offence, record: Record, step: Step) -> float:
    """A large app and a fast leak look alike while a worker boots. Once one has proved a leak, none gets leeway."""
    known = GROWN * max(worker.readiness.first_rss or 0, pool.verdict.last_baseline)
    if record.outgrown:
        return known
    if offence.is_hard:
        return max(known, _BOOT_LEEWAY * offence.limit)
    if not step.passed(worker.pid, worker.seen_at + _BOOT_GRACE):
        return inf
    # The app may be larger still, so each pause tries twice as much.
    return max(known, _BOOT_LEEWAY * offence.limit * 2.0 ** min(record.times_outgrown, 8))
