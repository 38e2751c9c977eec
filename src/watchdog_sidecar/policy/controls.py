"""Carries out an operator's commands. A recycle is one more cause, and a pause one more gate."""

from collections.abc import Mapping
from math import inf

from watchdog_sidecar.messages.commands import Answer, Command, Pause, Progress, Recycle, Refused, Resume
from watchdog_sidecar.messages.events import Advice, Event
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import counted, show_duration

LONGEST_PAUSE = 7 * 86400.0


def obey(command: Command, pools: Mapping[str, Pool], step: Step) -> Answer:
    match command:
        case Recycle(target):
            return _recycle(*_workers(target, pools), step)
        case Pause(name):
            return Answer([_pause(pool, command, step) for pool in _named(name, pools)])
        case Resume(name):
            return Answer([_resume(pool, "resumed by hand", step) for pool in _named(name, pools)])
        case Progress(pids):
            return _progress(set(pids), pools)


def end_expired_pause(pool: Pool, step: Step) -> None:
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
    for pool in pools.values():
        if member := pool.members.get(int(target)):
            if member.role is not Role.WORKER:
                raise Refused(f"{member} of pool {pool.name} is no worker. Name a worker, or the pool")
            return pool, [member]
    raise Refused(f"process {target} is in no pool. `watchdog ps` lists the workers")


def _recycle(pool: Pool, workers: list[Member], step: Step) -> Answer:
    if pool.config.observes:
        raise Refused(f"pool {pool.name} has `mode: observe`, and signals nothing")
    if not workers:
        raise Refused(f"pool {pool.name} has no workers")
    pool.orders.recycle.update(worker.process.identity for worker in workers)
    for worker in workers:
        step.wake(worker.pid, step.now)
    step.save()
    message = f"asked by hand to recycle {workers[0] if len(workers) == 1 else counted(len(workers), 'worker')}"
    step.events.append(Event(pool.name, message))
    lines = [f"{pool.name}: {message}"]
    if pool.orders.paused_until > step.now:
        lines.append(f"{pool.name}: it is paused, so that waits for `watchdog resume`")
    return Answer(lines, [worker.pid for worker in workers])


def _pause(pool: Pool, command: Pause, step: Step) -> str:
    if not 0 < command.seconds <= LONGEST_PAUSE:
        raise Refused(f"a pause lasts over 0s, and {show_duration(LONGEST_PAUSE)} at most")
    pool.orders.paused_until, pool.orders.pauses_hard_limits = step.now + command.seconds, command.hard_limits_too
    rest = "hard limits too" if command.hard_limits_too else "hard limits go on"
    step.events.append(event := Advice(pool.name, f"paused by hand for {show_duration(command.seconds)}; {rest}"))
    for pid in pool.verdict.due:
        step.wake(pid, step.now)
    step.wake(pool.name, step.now)
    step.save()
    return f"{pool.name}: {event.message}"


def _resume(pool: Pool, message: str, step: Step) -> str:
    if pool.orders.paused_until == -inf:
        return f"{pool.name}: was not paused"
    pool.orders.paused_until = -inf
    step.events.append(Event(pool.name, message))
    step.wake(pool.name, step.now)
    step.save()
    return f"{pool.name}: {message}"


def _progress(pids: set[int], pools: Mapping[str, Pool]) -> Answer:
    answer = Answer()
    for pool in pools.values():
        left = {
            pid for pid, _ in pool.orders.recycle if pid in pids and pid in pool.members and not pool.config.observes
        }
        # Where nothing takes a place, there is nothing more to wait for.
        if not pool.holds.active.keys() & {"no_replacement", "not_ready"}:
            left |= {place.worker for group in pool.groups.values() for place in group.places} & pids
        answer.pids.extend(sorted(left))
        if left or any(place.worker in pids for group in pool.groups.values() for place in group.places):
            answer.lines.extend(f"{pool.name}: held: {message}" for message in pool.holds.active.values())
    return answer
