"""Cuts a slow drain short when the cgroup runs out of memory, or when too few workers are left to serve."""

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.messages.actions import CutStreams
from watchdog_sidecar.messages.events import Advice
from watchdog_sidecar.messages.readings import CGROUP
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.stops.signalling import kill_now
from watchdog_sidecar.policy.turns import spares
from watchdog_sidecar.policy.turns.replacing import SLOW_STOP
from watchdog_sidecar.units import counted

# A share of the ceiling. It is twice the backstop's margin, since the watchdog's own spares added this memory.
_MARGIN = 0.03
_CGROUP_READ_EVERY = 1 / 8
_ASKED_EVERY = 2.0


def bound(pool: Pool, group: Group, last: Member | None, step: Step) -> None:
    """`last` is an offender that waits because no other worker serves."""
    drains = [worker for worker in group.workers.values() if worker.life.state in (State.STOPPING, State.LINGERING)]
    if not drains or pool.is_dry(step) or pool.config.evict:
        return
    if any(worker.life.state is State.KILLED for worker in group.workers.values()):
        return  # wait for that kill: the memory and the place that it frees may be enough
    drains.sort(key=lambda worker: worker.stopping_since)
    # Kill workers with streams of unknown length first, since those streams might never end.
    lingering = sorted((one for one in drains if one.life.state is State.LINGERING), key=lambda one: not _endless(one))
    if lingering and _is_out_of_memory(pool, lingering[0], step):
        kill_now(pool, lingering[0], "its cgroup is nearly full", step)
        return
    if _has_a_worker_coming(group) or any(map(_leaves_unasked, group.workers.values())):
        return
    nobody_serves = not group.serving()
    if not (nobody_serves or last) or spares.can_be_had(pool, group, drains[-1], step):
        return
    if lingering and (not last or last.verdict.urgency >= Urgency.RUNAWAY):
        kill_now(pool, lingering[0], "no further spare can be started, and too few workers serve", step)
    elif not pool.config.stop:  # a configured `stop` already says how long work may take
        _cut_oldest_streams(pool, drains, step)


def _has_a_worker_coming(group: Group) -> bool:
    to_be_forked = group.strength + (group.surge.note.spares if group.surge else 0) - len(group.workers)
    return to_be_forked > 0 or any(not (worker.leaving or worker.readiness.ready) for worker in group.workers.values())


def _leaves_unasked(worker: Member) -> bool:
    """Whether the worker drains without a signal from the watchdog.

    Its master is then replacing it, or is stopping. Either way, cutting another worker's work would gain nothing.
    """
    return worker.draining and not (worker.attempt.stop and worker.attempt.stop.signals_sent)


def _endless(worker: Member) -> int:
    return worker.report.endless if worker.report else 0


def _is_out_of_memory(pool: Pool, worker: Member, step: Step) -> bool:
    if not (pressures := pool.cgroups.pressures_of(worker.pid)):
        return False
    worker.samples.has_fresh(worker.process, CGROUP, _CGROUP_READ_EVERY, step)
    cgroups = (one.cgroup for one in pressures if one.is_rising and one.read_at >= one.valid_after)
    return any(one.until_kill is not None and one.until_kill < _MARGIN * one.ceiling for one in cgroups)


def _cut_oldest_streams(pool: Pool, drains: list[Member], step: Step) -> None:
    """Cut the streams of the oldest draining worker that has no other work, so that it can exit."""
    oldest = next((one for one in drains if one.report and 0 < _endless(one) == one.report.busy), None)
    if not oldest or not step.passed(pool.name, oldest.stopping_since + SLOW_STOP):
        return
    message = (
        f"cutting {counted(_endless(oldest), 'stream')} of unknown length in {oldest}, since no spare can serve in its "
        "place and too few workers serve. To let streams take longer, set the pool's `stop`"
    )
    pool.notices.once(step, "cut", Advice(pool.name, message), oldest.pid)
    if pool.notices.within_quota(step, "asking to cut", 1, _ASKED_EVERY):
        step.actions.append(CutStreams(oldest.process))
    step.wake(pool.name, step.now + _ASKED_EVERY)
