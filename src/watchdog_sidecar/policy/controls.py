"""Carries out an operator's commands.

An order to recycle is treated like a broken rule, and a pause like a closed gate.
"""

from collections.abc import Mapping
from math import inf

from watchdog_sidecar.messages.commands import Answer, Command, Pause, Progress, Recycle, Refused, Resume, Why
from watchdog_sidecar.messages.events import Advice, Event
from watchdog_sidecar.messages.readings import MAY_SIGNAL
from watchdog_sidecar.policy.evidence import why
from watchdog_sidecar.policy.progress import progress
from watchdog_sidecar.policy.state.limit import BY_HAND
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.stops.recycling import why_parent_bars
from watchdog_sidecar.policy.workers.readiness import stop_plan
from watchdog_sidecar.policy.workers.readings import permission_advice
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import counted, show_duration

LONGEST_PAUSE = 7 * 86400.0


def obey(command: Command, pools: Mapping[str, Pool], step: Step) -> Answer:
    match command:
        case Recycle(target, now):
            return _recycle(*_workers(target, pools), step, at_once=now)
        case Pause(name):
            return Answer([_pause(pool, command, step) for pool in _named(name, pools)])
        case Resume(name):
            return Answer([_resume(pool, "resumed by hand", step) for pool in _named(name, pools)])
        case Progress():
            return progress(command, pools, step)
        case Why(pid, is_repeat):
            pool, worker = _worker(pid, pools)
            if not is_repeat:
                worker.evidence.wanted_since = step.now
            return why.answer(pool, worker, worker.evidence.wanted_since, step)


def expire_orders(pool: Pool, step: Step) -> None:
    """End an expired pause, and drop the recycle orders of a pool that only observes.

    Such orders would otherwise take effect unexpectedly when the pool enforces again.
    """
    while pool.config.observes and pool.orders.recycle:
        pool.orders.forget(worker := next(iter(pool.orders.recycle)))
        step.wake(worker[0], step.now)
        step.save()
    if pool.orders.paused_until > -inf and step.passed(pool.name, pool.orders.paused_until):
        _resume(pool, "the pause has expired", step)


def _named(name: str | None, pools: Mapping[str, Pool]) -> list[Pool]:
    if name is not None and name not in pools:
        raise Refused(f"there is no pool {name}. The pools are: {', '.join(pools)}")
    return list(pools.values()) if name is None else [pools[name]]


def _workers(target: str, pools: Mapping[str, Pool]) -> tuple[Pool, list[Member]]:
    if target in pools or not target.isdecimal():
        [pool] = _named(target, pools)
        return pool, pool.workers()
    pool, worker = _worker(int(target), pools)
    return pool, [worker]


def _worker(pid: int, pools: Mapping[str, Pool]) -> tuple[Pool, Member]:
    for pool in pools.values():
        if member := pool.members.get(pid):
            if member.role is not Role.WORKER:
                raise Refused(f"{member} of pool {pool.name} is no worker. `watchdog ps` lists the workers")
            return pool, member
    raise Refused(f"process {pid} is in no pool. `watchdog ps` lists the workers")


def _recycle(pool: Pool, workers: list[Member], step: Step, *, at_once: bool) -> Answer:
    if pool.config.observes:
        raise Refused(f"pool {pool.name} has `mode: observe`, and signals nothing")
    if not workers:
        raise Refused(f"pool {pool.name} has no workers")
    # Refuse an order that would wait for an adapter or a permission. It could take effect when nobody expects it.
    barred = {worker: bar for worker in workers if (bar := _why_barred(pool, worker, step, at_once=at_once))}
    lines = [f"{pool.name}: not recycling {_show(list(barred))}: {next(iter(barred.values()))}"] if barred else []
    if not (workers := [worker for worker in workers if worker not in barred]):
        raise Refused(lines[0])
    pool.orders.recycle.update(worker.process.identity for worker in workers)
    pool.orders.at_once.update(worker.process.identity for worker in workers if at_once)
    for worker in workers:
        step.wake(worker.pid, step.now)
    step.save()
    step.events.append(event := Event(pool.name, f"asked by hand to recycle {_show(workers)}"))
    lines.append(f"{pool.name}: {event.message}")
    if pool.orders.paused_until > step.now:
        lines.append(f"{pool.name}: the pool is paused, so the recycle waits until the pause ends")
    return Answer(lines, [worker.pid for worker in workers], failed=bool(barred), pool=pool.name)


def _why_barred(pool: Pool, worker: Member, step: Step, *, at_once: bool) -> str:
    if (pool.config.evict and not at_once) or worker.leaving:
        return ""
    if worker.samples.value(MAY_SIGNAL) is False:
        return permission_advice(worker)
    if at_once:
        return ""
    hold = stop_plan(worker, step.discovery.tree).hold if worker.readiness.ready else None
    return hold.message if hold else why_parent_bars(pool, worker, BY_HAND, step)


def _show(workers: list[Member]) -> str:
    return str(workers[0]) if len(workers) == 1 else counted(len(workers), "worker")


def _pause(pool: Pool, command: Pause, step: Step) -> str:
    if not 0 < command.seconds <= LONGEST_PAUSE:
        raise Refused(f"a pause must last over 0s, and {show_duration(LONGEST_PAUSE)} at most")
    pool.orders.paused_until, pool.orders.pauses_hard_limits = step.now + command.seconds, command.hard_limits_too
    rest = "hard limits too" if command.hard_limits_too else "hard limits go on"
    step.events.append(event := Advice(pool.name, f"paused by hand for {show_duration(command.seconds)}; {rest}"))
    _judge_anew(pool, step)
    return f"{pool.name}: {event.message}"


def _resume(pool: Pool, message: str, step: Step) -> str:
    if pool.orders.paused_until == -inf:
        return f"{pool.name}: was not paused"
    pool.orders.paused_until = -inf
    step.events.append(Event(pool.name, message))
    _judge_anew(pool, step)
    return f"{pool.name}: {message}"


def _judge_anew(pool: Pool, step: Step) -> None:
    for pid in pool.verdict.due:
        step.wake(pid, step.now)
    step.wake(pool.name, step.now)
    step.save()
