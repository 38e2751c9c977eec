"""Keeps reading what percentages refer to, and says when that is not what a user would expect."""

from collections import Counter

from watchdog_sidecar.messages.events import Advice
from watchdog_sidecar.messages.readings import CGROUP, Failure
from watchdog_sidecar.policy.rules.looking import NO_CEILING
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.pressure import Pressure
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.workers.schedule import STEADY_FLOOR, SUDDEN_LEAK
from watchdog_sidecar.units import counted, show_size

_READ_EVERY, _RETRIED_EVERY = 60.0, 5.0  # for each worker, which may move to another cgroup
_UNLIMITED_READ_EVERY = 4.0  # a limit can be added at any time
_FILLING_PERIOD = 1 / 32
_USUAL_MARK = 0.85  # of the ceiling, for a pool whose percentages are all in workers' rules


def follow_ceiling(pool: Pool, worker: Member, step: Step) -> None:
    samples, verdict = worker.samples, worker.verdict
    if not pool.config.uses_percent:
        if not samples.has(CGROUP):
            samples.ask(worker.process, CGROUP, step)
        return
    containment = pool.cgroups.of(worker.pid)
    samples.has_fresh(worker.process, CGROUP, _READ_EVERY if containment else _RETRIED_EVERY, step)
    if not containment:
        if samples.failure(CGROUP) is Failure.UNREADABLE:
            pool.notices.problem(
                step, "unreadable", f"percentages are not applied: {NO_CEILING.why}", worker.pid, "cgroup"
            )
    elif verdict.ceiling != (ceiling := containment.ceiling or containment.machine):
        verdict.ceiling, verdict.job_limits_for = ceiling, None
        for limit in verdict.limits:
            limit.rescale(ceiling)
        for job in worker.job_processes:
            job.verdict.job_limits_for = None
        if not containment.limited:
            message = (
                f"the cgroup of {worker} has no memory limit, so percentages are of the machine's "
                f"{show_size(ceiling)}. Set MemoryMax= or a container's limit, or write sizes"
            )
            pool.notices.once(step, "unlimited", Advice(pool.name, message))


def mark_of(pool: Pool, pressure: Pressure) -> float:
    """The use of the cgroup above which this pool must act."""
    limits = pool.cgroups.limits.get(pressure.cgroup.name, ())
    marks = (limit.mark for limit in limits if limit.mark and not limit.rule.log_only)
    return min(marks, default=_USUAL_MARK * pressure.cgroup.ceiling)


def keep_reading_cgroups(pool: Pool, step: Step) -> None:
    """Each cgroup is read through any one of its workers."""
    for name, pids in pool.cgroups.workers.items():
        pressures, read_at = pool.cgroups.pressures_on(name), pool.cgroups.read_at[name]
        every = _UNLIMITED_READ_EVERY
        if pressures:
            every = step.shared_period(min(_period(pool, pressure, step) for pressure in pressures))
        freed_at = (pressure.valid_after for pressure in pressures if pressure.valid_after > read_at)
        if step.passed(pool.name, min([(read_at // every + 1) * every, *freed_at])):
            workers = map(pool.members.__getitem__, pids)
            reader = min(workers, key=lambda one: (one.life.has_turn, one.samples.failure(CGROUP) is not None))
            if not reader.samples.failure(CGROUP) or step.passed(pool.name, reader.samples.read_at(CGROUP) + every):
                reader.samples.ask(reader.process, CGROUP, step)


def _period(pool: Pool, pressure: Pressure, step: Step) -> float:
    """The time between two readings, which gets shorter as the cgroup nears its mark."""
    left, rate = mark_of(pool, pressure) - pressure.cgroup.used, pressure.rate
    soon = max(left / 2, pressure.room / 16) / rate if rate else step.interval
    if left < 0 and (pressure.is_disturbed or pressure.cgroup.used > pressure.floor + pressure.room / 16):
        soon = 0
    sudden = max(left / min(SUDDEN_LEAK, pressure.cgroup.ceiling), STEADY_FLOOR)
    return min(max(soon, _FILLING_PERIOD), sudden, step.interval)


def warn_of_loose_limits(pool: Pool, step: Step) -> None:
    """Warn if the limits allow more than the cgroup has, so that the kernel would act before any rule does."""
    rules = [rule for rule in pool.config.rules if rule.kind.is_memory and not rule.log_only]
    counts: Counter[Pressure] = Counter()
    for name, pids in pool.cgroups.workers.items() if rules else ():
        counts.update(dict.fromkeys(pool.cgroups.pressures_on(name), len(pids)))
    for pressure, workers in counts.items():
        cgroup = pressure.cgroup
        scaled = ((rule, rule.scaled(rule.high, cgroup.ceiling) or 0) for rule in rules)
        allowed = min(limit * (workers if rule.kind.scope == "worker" else 1) for rule, limit in scaled)
        # A percentage is of a worker's own ceiling, which may be lower than this one.
        if allowed > cgroup.ceiling and (len(counts) == 1 or not pool.config.uses_percent):
            message = (
                f"the limits allow {counted(workers, 'worker')} {show_size(allowed)}, but their cgroup has "
                f"{show_size(cgroup.ceiling)}, so the kernel may kill first. Add `max_pool_memory: 85%`"
            )
            pool.notices.once(step, "loose limits", Advice(pool.name, message))
