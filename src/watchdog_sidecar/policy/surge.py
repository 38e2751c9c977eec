"""Asks a master for a spare worker before a recycle, and makes sure that the count comes back (docs/surge.md).

A master does not tell its count, and a reload may set it anew at any moment. Both are inferred from its workers.
"""

from dataclasses import replace
from math import inf

from watchdog_sidecar.messages.actions import KeepNote, Send
from watchdog_sidecar.messages.events import Event, Signalled
from watchdog_sidecar.messages.readings import MAY_SIGNAL, SurgeNote
from watchdog_sidecar.policy import recycle_cost
from watchdog_sidecar.policy.group import Group, Surge
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Hold

# A count that stands this long is the one that the master wants.
SETTLED_AFTER = 3.0
RETRY_AFTER = 60.0
LONGEST_WAIT = 300.0
FAILED_BOOTS = 3
_ROOM_FOR_A_SPARE = 1.25  # times what it is expected to take


def needs_spare(pool: Pool, group: Group, worker: Member, step: Step) -> bool | None:
    """Whether the worker must wait for one; None until its cgroup has been read.

    With `auto` only a lone worker does, and only where a spare can be had and fits.
    """
    if (
        pool.config.surge is False
        or not (worker.runtime and worker.runtime.spare and group.master)
        or _has_spare(group)
    ):
        return False
    if pool.config.surge:
        return None if recycle_cost.room_for(pool, worker, step) is None else True
    alone = not any(other.serving for other in group.workers.values() if other is not worker)
    if not (alone and worker.serving) or worker.placement.orphan or _lacks_adapter(worker):
        return False
    if group.surge:
        return True
    if not _may_ask(pool, group, step):
        return False
    return _fits(pool, worker, step)


def _fits(pool: Pool, worker: Member, step: Step) -> bool | None:
    if (room := recycle_cost.room_for(pool, worker, step)) is None:
        return None
    return min(room, pool.verdict.headroom) > _ROOM_FOR_A_SPARE * recycle_cost.of_spare(worker)


def obstacle(pool: Pool, group: Group, worker: Member, step: Step) -> Hold | None:
    if _lacks_adapter(worker):
        return Hold("needs_adapter", f"`surge` needs the adapter. {pool.config.adapter_advice}")
    if _is_refused(pool, group):
        return Hold("surge", "may not signal the master. Run the watchdog as its user, or as root with CAP_KILL")
    if not _may_ask(pool, group, step):
        return Hold("surge", "the master is gone, or is a relative of the watchdog, which it never signals")
    if not group.surge and pool.cgroups.pressures_of(worker.pid) and not _fits(pool, worker, step):
        return Hold("no_room", f"a spare for {worker} would not fit in its cgroup. Raise the cgroup's limit")
    if not step.passed(pool.name, group.surge_failed_until):
        return Hold("surge", "the spare worker did not get ready. See the server's log for why")
    return None


def resume(group: Group, note: SurgeNote, step: Step) -> None:
    group.surge = Surge(note, step.now)


def abandon(pool: Pool, group: Group, step: Step) -> None:
    """The pool is no longer watched, or only observed."""
    if surge := group.surge:
        if not surge.note.lowered:
            _lower(surge, pool, step)
        _end(surge, group, pool, step)


def tend(pool: Pool, group: Group, wanted: bool, step: Step) -> None:
    """`wanted`: whether an offender waits for a spare."""
    workers, surge = group.workers.values(), group.surge
    if surge and (not step.discovery.tree.find(group.master) or _is_refused(pool, group)):
        _end(surge, group, pool, step)
        return
    calm = not group.places and len(group.serving()) == len(workers)
    if surge is None:
        if calm and group.master:
            newest = max(worker.process.start for worker in workers)
            group.surge = Surge(SurgeNote(group.master, len(workers), newest=newest), step.now)
            _ask(group.surge, "TTIN", "for a spare worker", pool, step)
        return
    if not calm or len(workers) != surge.count:
        surge.count, surge.steady_since = len(workers), step.now
    settled = calm and step.passed(pool.name, surge.steady_since + SETTLED_AFTER)
    if surge.note.lowered:
        _check_count(surge, group, calm, settled, pool, step)
        return

    _follow_newcomers(surge, group)
    extra = len(workers) - surge.note.workers
    veterans = sum(worker.process.start <= surge.note.newest for worker in group.serving())
    if veterans >= surge.note.workers and not group.places and not _has_spare(group):
        _await_spare(surge, group, pool, step)
        return
    group.surge_failed_until = -inf
    if calm and not wanted and (extra == 1 or (extra > 1 and veterans)):
        _lower(surge, pool, step)
    elif settled and extra != 1 and not (extra > 1 and wanted):
        step.events.append(Event(pool.name, f"master {surge.note.master[0]} has set its worker count anew"))
        _end(surge, group, pool, step)
    elif any(one.runtime and one.runtime.spare and one.runtime.spare.retires_a_draining_worker for one in workers):
        _keep_spare(surge, group, pool, step)


def _lower(surge: Surge, pool: Pool, step: Step) -> None:
    surge.note = replace(surge.note, lowered=True)
    _ask(surge, "TTOU", "for one worker fewer again", pool, step)


def _may_ask(pool: Pool, group: Group, step: Step) -> bool:
    """TTIN and TTOU stop no master, so even PID 1 may be asked."""
    master = step.discovery.tree.find(group.master)
    if master is None or _is_refused(pool, group):
        return False
    return master.pid == 1 or not step.discovery.protection(master, pool.config)


def _is_refused(pool: Pool, group: Group) -> bool:
    """Many masters run as root, with workers of a user that the watchdog shares."""
    master = pool.members.get(group.master[0]) if group.master else None
    return master is not None and master.samples.value(MAY_SIGNAL) is False


def _has_spare(group: Group) -> bool:
    surge = group.surge
    return surge is not None and not surge.note.lowered and len(group.serving()) > surge.note.workers


def _lacks_adapter(worker: Member) -> bool:
    runtime = worker.runtime
    return bool(runtime and runtime.spare and not runtime.spare.is_safe(worker.report))


def _follow_newcomers(surge: Surge, group: Group) -> None:
    newcomers = [worker for worker in group.workers.values() if worker.process.start > surge.note.newest]
    surge.failed_boots += len(surge.booting - group.workers.keys())
    surge.booting = {worker.pid for worker in newcomers if not worker.readiness.ready}
    if not group.places:  # else a place takes it
        group.places.count_as_replacements(newcomers)


def _await_spare(surge: Surge, group: Group, pool: Pool, step: Step) -> None:
    """All the workers of before are still serving. So there was no reload, and TTOU can only take the spare."""
    overdue = step.passed(pool.name, surge.asked_at + 2 * pool.config.boot_time)
    # Spares can fail too fast to be seen. But unicorn's reload looks the same while every worker has a long request.
    unseen = overdue and not surge.booting and any(w.report and w.report.busy == 0 for w in group.serving())
    if unseen or surge.failed_boots >= FAILED_BOOTS or step.passed(pool.name, surge.asked_at + LONGEST_WAIT):
        group.surge_failed_until = step.now + RETRY_AFTER
        _lower(surge, pool, step)
    elif overdue:
        group.surge_failed_until = inf


def _keep_spare(surge: Surge, group: Group, pool: Pool, step: Step) -> None:
    """Where TTOU takes a draining worker, the spare can be its replacement, and no other has to boot."""
    serving = group.serving()
    left = (place for place in group.places if place.exited_at is not None or _drains(group.workers.get(place.worker)))
    if (place := next(left, None)) and len(serving) >= surge.note.workers:
        group.places.give_to(place, max(serving, key=lambda worker: worker.process.start))
        _lower(surge, pool, step)


def _drains(worker: Member | None) -> bool:
    return worker is not None and worker.draining


def _check_count(surge: Surge, group: Group, calm: bool, settled: bool, pool: Pool, step: Step) -> None:
    """One worker too many gets no second TTOU: the retired one may just be finishing a long request."""
    extra = len(group.workers) - surge.note.workers
    if settled and extra == -1 and not surge.restored:  # a reload came between the two signals
        surge.restored = True
        _ask(surge, "TTIN", "to restore its worker count", pool, step)
    elif (
        (settled and extra != 1)
        or (calm and extra == 0 and step.passed(pool.name, surge.asked_at + SETTLED_AFTER))
        or step.passed(pool.name, surge.asked_at + LONGEST_WAIT)
    ):
        _end(surge, group, pool, step)


def _ask(surge: Surge, signal: str, what: str, pool: Pool, step: Step) -> None:
    surge.asked_at = surge.steady_since = step.now
    step.wake(pool.name, step.now + SETTLED_AFTER)
    step.actions.append(KeepNote(surge.note.master, surge.note))
    if master := step.discovery.tree.find(surge.note.master):
        event = Signalled(pool.name, f"asking master {master.pid} {what}; sent {signal}", master.pid, signal)
        step.actions.append(Send(master, signal, master.pid, (event,)))


def _end(surge: Surge, group: Group, pool: Pool, step: Step) -> None:
    step.actions.append(KeepNote(surge.note.master, None))
    group.surge = None
    group.surge_failed_until = min(group.surge_failed_until, step.now + RETRY_AFTER)  # no overdue spare is awaited now
    step.wake(pool.name, step.now)  # for the next offender
