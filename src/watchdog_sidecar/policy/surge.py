"""Asks a master for a spare worker before a recycle, and makes sure that the count comes back."""

from dataclasses import dataclass, replace

from watchdog_sidecar.facts import SurgeNote
from watchdog_sidecar.policy.actions import KeepNote, Send
from watchdog_sidecar.policy.events import Signalled
from watchdog_sidecar.policy.state import Group, Pool, Turn

# A count that stands this long is the one that the master wants.
SETTLED_AFTER = 3.0
RETRY_AFTER = 60.0
_LEAST_BOOT_TIME = 30.0


@dataclass
class Surge:
    note: SurgeNote
    healthy_at: float  # when all workers were last ready, or the surge began
    count: int = -1
    steady_since: float = 0.0
    repeated: bool = False


def has_spare(group: Group) -> bool:
    surge = group.surge
    ready = sum(worker.ready and not worker.leaving for worker in group.workers.values())
    return surge is not None and not surge.note.lowered and ready > surge.note.workers


def tend_surge(group: Group, pool: Pool, wanted: bool, turn: Turn) -> None:
    workers, surge = group.workers.values(), group.surge
    calm = not group.slots and all(worker.ready and not worker.leaving for worker in workers)
    if surge is None:
        if calm and group.master:
            group.surge = Surge(SurgeNote(group.master, len(workers)), turn.now)
            _ask(group.surge, "TTIN", "for a spare worker", pool, turn)
        return
    extra = len(workers) - surge.note.workers
    if not calm or len(workers) != surge.count:
        surge.count, surge.steady_since = len(workers), turn.now
    if calm or any(worker.leaving for worker in workers):
        surge.healthy_at = turn.now
    settled = calm and turn.passed(pool.name, surge.steady_since + SETTLED_AFTER)

    if not surge.note.lowered:
        patience = max(3 * pool.config.boot_time, _LEAST_BOOT_TIME)
        if calm and extra == 1 and not wanted:
            lower(surge, pool, turn)
        elif settled and extra != 1:  # a reload has set the count anew
            _end(group, turn)
        elif not calm and turn.passed(pool.name, surge.healthy_at + patience):
            group.surge_failed_until = turn.now + RETRY_AFTER
            lower(surge, pool, turn)
    elif settled and extra == 1 and not surge.repeated:
        surge.repeated, surge.steady_since = True, turn.now
        lower(surge, pool, turn)
    elif settled:
        if extra == -1:  # a reload came between the two signals
            _ask(surge, "TTIN", "to restore its worker count", pool, turn)
        _end(group, turn)


def lower(surge: Surge, pool: Pool, turn: Turn) -> None:
    surge.note, surge.steady_since = replace(surge.note, lowered=True), turn.now
    _ask(surge, "TTOU", "to retire the spare worker", pool, turn)


def _ask(surge: Surge, signal: str, what: str, pool: Pool, turn: Turn) -> None:
    turn.actions.append(KeepNote(surge.note.master, surge.note))
    if master := turn.census.tree.find(surge.note.master):
        event = Signalled(pool.name, f"asking master {master.pid} {what}; sent {signal}", master.pid, signal)
        turn.actions.append(Send(master, signal, master.pid, (event,)))


def _end(group: Group, turn: Turn) -> None:
    if group.surge:
        turn.actions.append(KeepNote(group.surge.note.master, None))
    group.surge = None
