"""The value that each worker rule compares with its limit. What is unknown is never taken for zero."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from watchdog_sidecar.messages.readings import (
    CPU_TIME,
    FDS,
    REPORT,
    RSS,
    SMAPS,
    SWAP,
    THREADS,
    Failure,
    Figure,
    Smaps,
)
from watchdog_sidecar.policy.state.limit import Limit
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.workers.readings import ACCESS_ADVICE


class Unknown(NamedTuple):
    why: str


class Pending(Exception):
    """A reading has been asked for. The limit keeps its verdict until that arrives or times out."""


Gauge = Callable[[Pool, Member, Limit, Step], float | Unknown]
NOT_READY = Unknown("it does not get ready")


def unread(member: Member, figure: Figure[Any]) -> Unknown:
    if member.samples.failure(figure) is Failure.UNREADABLE:
        return Unknown(f"{figure.name} cannot be read. {ACCESS_ADVICE}")
    return Unknown(f"reading {figure.name} gets no answer. Is it in state D?")


def no_report(pool: Pool) -> Unknown:
    return Unknown(f"it has no counter file. {pool.config.adapter_advice}")


def time_since(start: float, member: Member, limit: Limit, step: Step) -> float:
    if limit.mark is not None:
        step.passed(member.pid, start + limit.mark)
    return step.now - start


def _await(members: Iterable[Member], figure: Figure[Any], period: float, step: Step) -> None:
    stale = [one for one in members if not one.samples.has_fresh(one.process, figure, period, step)]
    # One whose reads have been failing is asked again, but the others do not wait for it.
    if any(not one.samples.failure(figure) for one in stale):
        raise Pending


def _charged(worker: Member, limit: Limit) -> tuple[Member, ...]:
    return (worker, *worker.descendants.values()) if limit.rule.descendants else (worker,)


def _rss(pool: Pool, worker: Member, limit: Limit, step: Step) -> float | Unknown:
    if (rss := worker.samples.rss) is None:
        return unread(worker, RSS)
    if limit.rule.descendants:
        rss += sum(one.rss or 0 for one in worker.descendants.values())
    if limit.rule.swap:
        charged = _charged(worker, limit)
        _await(charged, SWAP, limit.rule.every or step.interval, step)
        # Unreadable swap leaves a lower bound, which can prove a limit broken but never invents that.
        rss += sum(one.samples.value(SWAP) or 0 for one in charged)
        if worker.samples.failure(SWAP) and not limit.exceeded_by(rss):
            return unread(worker, SWAP)
    return rss


def _proportional(pick: Callable[[Smaps], int]) -> Gauge:
    def gauge(pool: Pool, worker: Member, limit: Limit, step: Step) -> float | Unknown:
        bound = _rss(pool, worker, limit, step)
        if isinstance(bound, Unknown) or not limit.exceeded_by(bound):
            return bound
        charged, period = _charged(worker, limit), limit.rule.every or pool.memory.usual_pause(step.interval)
        # A descendant that has yet to answer only lowers the sum. Waiting for each new one could go on for ever.
        for one in charged[1:]:
            one.samples.has_fresh(one.process, SMAPS, period, step)
        _await((worker,), SMAPS, period, step)
        if not worker.samples.value(SMAPS):
            return unread(worker, SMAPS)
        read_at = worker.samples.read_at(SMAPS)
        # A new fork takes a share of the worker's pages, so the two count only if they were read together.
        together = (one for one in charged if one.seen_at <= read_at)
        readings = [smaps for one in together if (smaps := one.samples.value(SMAPS))]
        value = sum(pick(smaps) + (smaps.swap_pss if limit.rule.swap else 0) for smaps in readings)
        # RSS is cheap to follow. When its change would alter the verdict, do not wait for the next period.
        change = sum(one.rss or 0 for one in charged) - sum(smaps.rss for smaps in readings)
        altered = limit.exceeded_by(value + change) != limit.exceeded_by(value)
        if altered and not limit.rule.every and step.passed(worker.pid, read_at + step.interval):
            for one in charged:
                one.samples.ask(one.process, SMAPS, step)
        return value

    return gauge


def _counted(figure: Figure[int]) -> Gauge:
    def gauge(pool: Pool, worker: Member, limit: Limit, step: Step) -> float | Unknown:
        _await((worker,), figure, limit.rule.every or step.interval, step)
        count = worker.samples.value(figure)
        return unread(worker, figure) if count is None else count

    return gauge


def _cpu(pool: Pool, worker: Member, limit: Limit, step: Step) -> float | Unknown:
    if not worker.readiness.ready:  # booting takes a whole core, however healthy the worker
        return NOT_READY
    period, verdict = limit.rule.every or step.interval, worker.verdict
    _await((worker,), CPU_TIME, period, step)
    used, at = worker.samples.value(CPU_TIME), worker.samples.read_at(CPU_TIME)
    if used is None:
        return unread(worker, CPU_TIME)
    if verdict.cpu_mark is None:
        verdict.cpu_mark = used, at
    elif at - verdict.cpu_mark[1] >= period / 2:
        verdict.cpu_percent = 100 * (used - verdict.cpu_mark[0]) / (at - verdict.cpu_mark[1])
        verdict.cpu_mark = used, at
    if verdict.cpu_percent is None:  # it is the difference of two readings
        raise Pending
    return verdict.cpu_percent


def _growth(pool: Pool, worker: Member, limit: Limit, step: Step) -> float | Unknown:
    if not worker.readiness.ready:
        return NOT_READY
    baseline = worker.readiness.baseline
    return worker.rss / baseline if worker.rss and baseline else unread(worker, RSS)


def _jobs(pool: Pool, worker: Member, limit: Limit, step: Step) -> float | Unknown:
    report = worker.report
    # The last count of a file that has gone is a lower bound.
    known = report and (worker.samples.value(REPORT) or limit.exceeded_by(report.jobs))
    return report.jobs if report and known else no_report(pool)


def _no_jobs(pool: Pool, worker: Member, limit: Limit, step: Step) -> float | Unknown:
    if not worker.samples.value(REPORT):
        return no_report(pool)
    return NOT_READY if worker.readiness.booting else time_since(worker.progress.advanced_at, worker, limit, step)


GAUGES: dict[str, Gauge] = {
    "rss": _rss,
    "pss": _proportional(lambda smaps: smaps.pss),
    "uss": _proportional(lambda smaps: smaps.uss),
    "age": lambda pool, worker, limit, step: time_since(worker.process.started, worker, limit, step),
    "jobs": _jobs,
    "cpu": _cpu,
    "fds": _counted(FDS),
    "threads": _counted(THREADS),
    "growth": _growth,
    "no_jobs": _no_jobs,
}
