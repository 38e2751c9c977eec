"""Builds a read-only view of the policy's state, for the status, the metrics and `watchdog ps`."""

from collections.abc import Iterator
from typing import Literal

from watchdog_sidecar.history import History
from watchdog_sidecar.messages.readings import MAY_SIGNAL, Process
from watchdog_sidecar.messages.suspects import suspects_in, worst_first
from watchdog_sidecar.policy.engine import Policy
from watchdog_sidecar.policy.evidence import job_watch
from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.limit import Limit
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.workers import supervision
from watchdog_sidecar.policy.workers.readiness import missing_handler, stop_plan
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.snapshot import LimitView, PoolView, ProcessView, Snapshot, WaitView

# Which processes to list. "all" adds those that are left alone, and walks the whole process table.
# "observed" lists the workers of only those pools that are never signalled.
Detail = Literal["none", "workers", "observed", "all"]


def take_snapshot(policy: Policy, now: float, detail: Detail) -> Snapshot:
    pools = (pool for pool in policy.pools.values() if detail != "observed" or policy.dry_run or pool.config.observes)
    return Snapshot(now, policy.dry_run, tuple(_pool(policy, pool, now, detail) for pool in pools))


def _pool(policy: Policy, pool: Pool, now: float, detail: Detail) -> PoolView:
    workers = pool.workers()
    listed = {"none": (), "workers": workers, "observed": workers, "all": pool.members.values()}[detail]
    fullest = max(pool.cgroups.pressures.values(), key=lambda one: one.cgroup.used / one.cgroup.ceiling, default=None)
    of_cgroup = pool.cgroups.limits.get(fullest.cgroup.name, ()) if fullest else ()
    return PoolView(
        config=pool.config,
        workers=len(workers),
        serving=sum(worker.serving for worker in workers),
        lingering=sum(worker.life.state is State.LINGERING for worker in workers),
        oldest_job_seconds=max((job_watch.oldest_job_seconds(worker, now) or 0 for worker in workers), default=0),
        largest_rss=max((worker.rss or 0 for worker in workers), default=0),
        rss=pool.memory.rss,
        ceiling=min((one.ceiling or one.machine for one in pool.cgroups.containments.values()), default=None),
        limits=_limits((*(one for one in pool.verdict.limits if one.mark), *of_cgroup), now),
        holds=dict(pool.waits.holds),
        blind=dict(pool.blindness.active),
        paused_for=max(pool.orders.paused_until - now, 0),
        pauses_hard_limits=pool.orders.pauses_hard_limits,
        left_alone=tuple(pool.left_alone.values()),
        processes=(
            *(_member(pool, one, policy, now) for one in listed),
            *(_others(policy, pool, now) if detail == "all" else ()),
        ),
        suspects=worst_first(found for one in workers if not one.attempt.stop for found in suspects_in(one.report)),
    )


def _limits(limits: tuple[Limit, ...], now: float) -> tuple[LimitView, ...]:
    return tuple(
        LimitView(one.rule, one.value, one.mark, None if one.broken or one.over_since is None else now - one.over_since)
        for one in limits
    )


def _basics(process: Process, now: float) -> tuple[int, int, str, float]:
    return process.pid, process.ppid, process.name, now - process.started


def _others(policy: Policy, pool: Pool, now: float) -> Iterator[ProcessView]:
    for pid, why in policy.discovery.left_alone(pool.name).items():
        if pid not in pool.members:
            yield ProcessView(*_basics(policy.discovery.tree.processes[pid], now), "other", why)


def _member(pool: Pool, member: Member, policy: Policy, now: float) -> ProcessView:
    verdict, stop, spared = member.verdict, member.attempt.stop, pool.verdict.spared.get(member.pid)
    offence = stop.cause if stop else verdict.offence or (spared.offence if spared else None)
    why = member.placement.why or (f"belongs to worker {member.placement.owner}" if member.placement.owner else "")
    plan = stop_plan(member, policy.discovery.tree) if member.role is Role.WORKER else None
    outlook = supervision.outlook_of(pool, member, policy.discovery, bool(policy.config.pod))
    hold = (plan and plan.hold) or supervision.hold(outlook)
    wait = pool.waits.of_member.get(member.pid)
    containment = pool.cgroups.of(member.pid)
    cgroup = min(containment.limited if containment else (), key=lambda one: one.ceiling, default=None)
    return ProcessView(
        *_basics(member.process, now),
        role=member.role.value,
        why=why,
        state=member.life.state.value,
        ready=member.readiness.ready,
        booting=member.readiness.booting,
        leaving=member.leaving,
        orphan=member.placement.orphan,
        may_signal=member.samples.value(MAY_SIGNAL),
        rss=member.rss,
        baseline=member.readiness.baseline,
        report=member.report,
        job_seconds=job_watch.oldest_job_seconds(member, now),
        may_hang=job_watch.is_far_older_than_usual(pool, member, now),
        limits=_limits(verdict.limits + verdict.job_limits, now),
        broken=offence.rule.kind.key if offence else None,
        offence=str(offence or ""),
        held=wait.why if wait and (wait.is_hold or wait.cause == "needs_adapter") else "",
        wait=WaitView(wait.cause, wait.why, wait.until - now) if wait else None,
        unsafe=hold.message if hold else "",
        doubt=(plan and plan.doubt) or supervision.doubt(outlook),
        ceiling=cgroup.ceiling if cgroup else None,
        cgroup=cgroup,
        warning=member.progress.stays_out or missing_handler(pool, member),
        history=History(member.progress.history),
        family_history=verdict.family_history and History(verdict.family_history),
    )
