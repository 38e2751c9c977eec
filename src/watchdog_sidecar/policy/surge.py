"""Asks a master for a spare worker before a recycle, and makes sure that the count comes back (docs/surge.md).

A master does not tell its count, and a reload may set it anew at any moment. Both are inferred from its workers.
"""

from dataclasses import dataclass, field, replace
from math import inf

from watchdog_sidecar.messages.actions import KeepNote, Send
from watchdog_sidecar.messages.events import Event, Signalled
from watchdog_sidecar.messages.readings import SurgeNote
from watchdog_sidecar.policy.state import Group, Node, Pool, Turn

# A count that stands this long is the one that the master wants.
SETTLED_AFTER = 3.0
RETRY_AFTER = 60.0
LONGEST_WAIT = 300.0
FAILED_BOOTS = 3


@dataclass
class Surge:
    note: SurgeNote
    asked_at: float  # of the last signal
    count: int = -1
    steady_since: float = 0.0
    booting: set[int] = field(default_factory=set)
    failed_boots: int = 0
    restored: bool = False


def has_spare(group: Group) -> bool:
    surge = group.surge
    return surge is not None and not surge.note.lowered and len(_serving(group)) > surge.note.workers


def tend_surge(group: Group, pool: Pool, wanted: bool, turn: Turn) -> None:
    """`wanted`: whether an offender waits for a spare."""
    workers, surge = group.workers.values(), group.surge
    calm = not group.slots and len(_serving(group)) == len(workers)
    if surge is None:
        if calm and group.master:
            newest = max(worker.process.start for worker in workers)
            group.surge = Surge(SurgeNote(group.master, len(workers), newest=newest), turn.now)
            _ask(group.surge, "TTIN", "for a spare worker", pool, turn)
        return
    if not calm or len(workers) != surge.count:
        surge.count, surge.steady_since = len(workers), turn.now
    settled = calm and turn.passed(pool.name, surge.steady_since + SETTLED_AFTER)
    if surge.note.lowered:
        _check_count(surge, group, calm, settled, pool, turn)
        return

    _follow_newcomers(surge, group)
    extra = len(workers) - surge.note.workers
    veterans = sum(worker.process.start <= surge.note.newest for worker in _serving(group))
    if veterans >= surge.note.workers and not group.slots and not has_spare(group):
        _await_spare(surge, group, pool, turn)
        return
    group.surge_failed_until = -inf
    if calm and not wanted and (extra == 1 or (extra > 1 and veterans)):
        lower(surge, pool, turn)
    elif settled and extra != 1 and not (extra > 1 and wanted):
        turn.events.append(Event(pool.name, f"master {surge.note.master[0]} has set its worker count anew"))
        _end(surge, group, pool, turn)
    elif pool.config.runtime and pool.config.runtime.spare and pool.config.runtime.spare.needs_adapter:
        _keep_spare(surge, group, pool, turn)


def lower(surge: Surge, pool: Pool, turn: Turn) -> None:
    surge.note = replace(surge.note, lowered=True)
    _ask(surge, "TTOU", "for one worker fewer again", pool, turn)


def _serving(group: Group) -> list[Node]:
    return [worker for worker in group.workers.values() if worker.ready and not worker.leaving]


def _follow_newcomers(surge: Surge, group: Group) -> None:
    newcomers = [worker for worker in group.workers.values() if worker.process.start > surge.note.newest]
    surge.failed_boots += len(surge.booting - group.workers.keys())
    surge.booting = {worker.pid for worker in newcomers if not worker.ready}
    if not group.slots:  # else a slot takes it
        for worker in newcomers:
            worker.replaces = True  # so that a spare that is born over a limit shows recycling to be futile


def _await_spare(surge: Surge, group: Group, pool: Pool, turn: Turn) -> None:
    """All the workers of before are still serving. So there was no reload, and TTOU can only take the spare."""
    overdue = turn.passed(pool.name, surge.asked_at + 2 * pool.config.boot_time)
    # Spares can fail too fast to be seen. But unicorn's reload looks the same while every worker has a long request.
    unseen = overdue and not surge.booting and any(w.report and w.report.busy == 0 for w in _serving(group))
    if unseen or surge.failed_boots >= FAILED_BOOTS or turn.passed(pool.name, surge.asked_at + LONGEST_WAIT):
        group.surge_failed_until = turn.now + RETRY_AFTER
        lower(surge, pool, turn)
    elif overdue:
        group.surge_failed_until = inf


def _keep_spare(surge: Surge, group: Group, pool: Pool, turn: Turn) -> None:
    """Where TTOU takes a draining worker, the spare can be its replacement, and no other has to boot."""
    serving = _serving(group)
    slots = [slot for slot in group.slots if slot.worker.draining or slot.exited_at is not None]
    if slots and len(serving) >= surge.note.workers:
        slots[0].replacement = max(serving, key=lambda worker: worker.process.start)
        lower(surge, pool, turn)


def _check_count(surge: Surge, group: Group, calm: bool, settled: bool, pool: Pool, turn: Turn) -> None:
    """One worker too many gets no second TTOU: the retired one may just be finishing a long request."""
    extra = len(group.workers) - surge.note.workers
    if settled and extra == -1 and not surge.restored:  # a reload came between the two signals
        surge.restored = True
        _ask(surge, "TTIN", "to restore its worker count", pool, turn)
    elif (
        (settled and extra != 1)
        or (calm and extra == 0 and turn.passed(pool.name, surge.asked_at + SETTLED_AFTER))
        or turn.passed(pool.name, surge.asked_at + LONGEST_WAIT)
    ):
        _end(surge, group, pool, turn)


def _ask(surge: Surge, signal: str, what: str, pool: Pool, turn: Turn) -> None:
    surge.asked_at = surge.steady_since = turn.now
    turn.wake(pool.name, turn.now + SETTLED_AFTER)
    turn.actions.append(KeepNote(surge.note.master, surge.note))
    if master := turn.census.tree.find(surge.note.master):
        event = Signalled(pool.name, f"asking master {master.pid} {what}; sent {signal}", master.pid, signal)
        turn.actions.append(Send(master, signal, master.pid, (event,)))


def _end(surge: Surge, group: Group, pool: Pool, turn: Turn) -> None:
    turn.actions.append(KeepNote(surge.note.master, None))
    group.surge = None
    turn.wake(pool.name, turn.now)  # for the next offender
