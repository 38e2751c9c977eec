"""Follows the processes that a recycled worker leaves behind: ends useless helpers, and logs large leftovers.

Any other process that a worker started may be doing work, which must go on. So helpers are ended only when none of them
uses the CPU, and each is shown to be useless in one of two ways:

- It waits to read from a pipe whose writer has gone, as a process pool's member waits for its next task.
- It is a service or was started while the worker booted, and the worker's replacement has started its own copy.

A process is detached if it has its own session, or lost its parent while the worker still ran. It is never ended.
"""

import re
from dataclasses import dataclass, field
from math import inf

from watchdog_sidecar.messages.actions import Measure, Send
from watchdog_sidecar.messages.events import Advice, Event, Signalled
from watchdog_sidecar.messages.readings import ACTIVITY, Activity, Failure, Observation, Process
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.runtimes.spawning import is_fork_server, is_tracker
from watchdog_sidecar.units import counted, show_size

_LOOKS_APART = 1.0, 30.0  # a quarter of the time since the exit, within these bounds
_IDLE_BELOW = 0.02  # of a core
_KILL_AFTER = 2.0  # a fork has its worker's handler for TERM, which may do nothing
_COPY_STAYS_AFTER = 5.0  # a second copy of a service that the workers share fails to bind, and exits
_PLAIN_BOOT = 2.0  # for a worker whose readiness no runtime can tell
_LARGE = 100 * 2**20
_MOST_FAMILIES = 200


@dataclass(slots=True)
class _Left:
    process: Process
    top: Process | None  # the worker's child that this process is or descends from; None if it is never ended
    activity: Activity | None = None
    read_at: float = -inf
    is_idle: bool = False
    is_named: bool = False


@dataclass(slots=True)
class _Family:
    pool: str
    worker: Process
    exited_at: float
    booted_at: float
    left: dict[int, _Left]
    looked_at: float = -inf
    kill_at: float = inf
    pipe_readers: set[str] = field(default_factory=set)  # the `_kind` of each process seen reading a pipe


class Leftovers:
    def __init__(self) -> None:
        self._families: list[_Family] = []

    def note_exit(self, pool: Pool, worker: Member, step: Step) -> None:
        """Call while the tree still shows the worker."""
        if not worker.attempt.stop or not worker.descendants:
            return
        tops: dict[int, Process] = {}
        for one in step.discovery.tree.attached(worker.process):  # parents come first
            tops[one.pid] = tops.get(one.ppid, one)
        jobs = {job.pid for job in worker.job_processes}
        left = {
            pid: _Left(one.process, top if (top := tops.get(pid)) and top.pid not in jobs else None)
            for pid, one in worker.descendants.items()
            if not is_tracker(one.process) and not is_fork_server(one.process)  # these exit with their last client
        }
        self._families.append(_Family(pool.name, worker.process, step.now, _booted_at(pool, worker), left))
        del self._families[:-_MOST_FAMILIES]

    def follow(self, seen: Observation, pools: dict[str, Pool], step: Step) -> None:
        if not self._families:
            return
        answers = {pid: value for pid, figure, value in seen.readings if figure is ACTIVITY}
        for family in self._families:
            _take_answers(family, answers, step)
            if pool := pools.get(family.pool):
                _tend(family, pool, step)
        self._families = [family for family in self._families if family.left and family.pool in pools]


def _take_answers(family: _Family, answers: dict[int, Activity | Failure | None], step: Step) -> None:
    for pid, one in list(family.left.items()):
        process, placement = step.discovery.tree.find(one.process.identity), step.discovery.placements.get(pid)
        answer = answers.get(pid)
        has_a_part = placement is not None and placement.role is not Role.CHILD
        if not process or has_a_part or answer is Failure.GONE:
            del family.left[pid]
            continue
        if process.has_execed_since(one.process) or process.session != family.worker.session:
            one.top = None
        if isinstance(answer, Activity):
            last, elapsed = one.activity, step.now - one.read_at
            one.is_idle = last is not None and answer.cpu_time - last.cpu_time < _IDLE_BELOW * elapsed
            one.activity, one.read_at = answer, step.now
            if answer.waits_for == "pipe":
                family.pipe_readers.add(_kind(one.process))


def _tend(family: _Family, pool: Pool, step: Step) -> None:
    helpers = [one for one in family.left.values() if one.top]
    may_signal = not pool.is_dry(step) and step.now >= pool.orders.paused_until
    if family.kill_at < inf:
        if may_signal and step.passed(pool.name, family.kill_at):
            _send(pool, helpers, "KILL", step)
            for one in helpers:
                del family.left[one.process.pid]
    elif may_signal and helpers and all(_is_useless(one, family, pool, step) for one in helpers):
        size = show_size(sum(one.activity.rss for one in helpers if one.activity))
        message = f"ending {counted(len(helpers), 'helper')} ({size}) that worker {family.worker.pid} left idle"
        step.events.append(Event(pool.name, message))
        _send(pool, helpers, "TERM", step)
        family.kill_at = step.now + _KILL_AFTER
        step.wake(pool.name, family.kill_at)
    if step.passed(pool.name, _next_look(family)):
        _name_the_large(family, pool, step)
        step.actions += (Measure(one.process, ACTIVITY) for one in family.left.values())
        family.looked_at = step.now
        step.wake(pool.name, _next_look(family))


def _next_look(family: _Family) -> float:
    soonest, latest = _LOOKS_APART
    return family.looked_at + min(max((family.looked_at - family.exited_at) / 4, soonest), latest)


def _is_useless(one: _Left, family: _Family, pool: Pool, step: Step) -> bool:
    is_current = one.read_at >= family.looked_at and step.now < one.read_at + _LOOKS_APART[0]
    if not (one.activity and one.is_idle and one.top and is_current):
        return False
    # In a process pool, one member reads the pipe and the others wait for the pipe's lock.
    if one.activity.waits_for and _kind(one.process) in family.pipe_readers:
        return True
    top = family.left.get(one.top.pid)
    if not top or not top.activity:
        return False
    is_a_service = top.activity.listens and not top.process.forked  # a fork has its worker's listener
    alike = (other.process for other in family.left.values() if _kind(other.process) == _kind(top.process))
    if not is_a_service and any(other.started > family.booted_at for other in alike):
        return False
    return any(
        _kind(copy) == _kind(top.process)
        and copy.started + _COPY_STAYS_AFTER < step.now
        and (is_a_service or copy.started <= _booted_at(pool, worker))
        for worker in pool.workers()
        if worker.process.started > top.process.started
        for copy in step.discovery.tree.children(worker.process)
    )


def _kind(process: Process) -> str:
    """The process's command line without numbers, so that copies with different ports compare equal."""
    return re.sub(r"\d+", "", process.cmdline)


def _booted_at(pool: Pool, worker: Member) -> float:
    """When the worker finished booting. A process that it started earlier was not started by a job."""
    longest = pool.config.boot_time if worker.runtime else _PLAIN_BOOT
    return min(worker.readiness.ready_at, worker.process.started + longest)


def _send(pool: Pool, helpers: list[_Left], signal: str, step: Step) -> None:
    for one in helpers:
        pid = one.process.pid
        step.actions.append(Send(one.process, signal, pid, (Signalled(pool.name, "", pid, signal),)))


def _name_the_large(family: _Family, pool: Pool, step: Step) -> None:
    for pid, one in family.left.items():
        may_yet_go = one.top and step.now < family.exited_at + pool.config.boot_time + 2 * _COPY_STAYS_AFTER
        if one.activity and one.activity.rss > _LARGE and not (one.is_named or may_yet_go):
            one.is_named = True
            why = "it may still have work" if one.top else "it was detached on purpose"
            message = f"worker {family.worker.pid} left process {pid} ({one.process.name}) behind"
            step.events.append(Advice(pool.name, f"{message}, at {show_size(one.activity.rss)}. It stays, since {why}"))
