"""Whose turn it is, and why the others wait."""

from math import inf

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.messages.events import Event, Held
from watchdog_sidecar.policy.intake import permission_advice
from watchdog_sidecar.policy.levels import Offence
from watchdog_sidecar.policy.recycling import VETO_PAUSE, try_stop
from watchdog_sidecar.policy.state import Group, Node, Pool, Slot, Turn
from watchdog_sidecar.policy.surge import has_spare, tend_surge
from watchdog_sidecar.units import counted, show_duration

SLOT_FREED_AFTER = 300.0
SLOW_STOP = 60.0
_HOLD_LINGERS = 0.5  # a recycle out of turn hides a hold for a moment, which must not log it anew
_WAITING = ("", "")  # an obstacle that will pass by itself, and is no hold yet

Holds = dict[str, str]


def pace(pool: Pool, turn: Turn) -> None:
    holds: Holds = {}
    for group in pool.groups.values():
        for slot in list(group.slots):
            _tend_slot(slot, group, pool, holds, turn)
        wants_spare = _take_turns(group, pool, holds, turn) if group.offenders else False
        if group.surge or wants_spare:
            tend_surge(group, pool, wants_spare, turn)
    if pool.spared:
        holds["futile"] = _why_futile(next(iter(pool.spared.values())))
    if pool.unsure and (runtime := pool.config.runtime):
        holds["ambiguous"] = f"process {min(pool.unsure)} may be a worker or a helper. {runtime.unsure_advice}"
    if holds or pool.holds:
        _tell_holds(holds, pool, turn)


def _tell_holds(holds: Holds, pool: Pool, turn: Turn) -> None:
    for cause in holds.keys() - pool.holds.keys():
        told = cause in ("permission", "stuck")  # as a problem, when it was found
        turn.events.append(Held(pool.name, "" if told else f"holding recycles: {holds[cause]}", cause))
    pool.lifted_at = {cause: pool.lifted_at.get(cause, turn.now) for cause in pool.holds.keys() - holds.keys()}
    for cause, lifted_at in pool.lifted_at.items():
        if turn.passed(pool.name, lifted_at + _HOLD_LINGERS):
            turn.events.append(Event(pool.name, f"the hold is over ({cause})"))
        else:
            holds[cause] = pool.holds[cause]
    pool.holds = holds


def _tend_slot(slot: Slot, group: Group, pool: Pool, holds: Holds, turn: Turn) -> None:
    config, old, new = pool.config, slot.worker, slot.replacement
    if slot.exited_at is None:
        if old.stop and old.stop.stuck:
            holds["stuck"] = old.stop.why_stuck()
        elif old.stop and group.offenders and turn.passed(pool.name, old.stop.began + SLOW_STOP):
            holds["slow_stop"] = f"worker {old.pid} is still draining. Raise max_unavailable to go on without it"
        return
    patience = max(config.boot_time, 2 * turn.interval)
    if new and new.ready and not new.stop:
        took = show_duration(turn.now - slot.exited_at)
        turn.events.append(Event(pool.name, f"{new.pid} replaced worker {old.pid} in {took}"))
        group.slots.remove(slot)
    elif new and new.stop and new.stop.stuck:
        holds["stuck"] = new.stop.why_stuck()
    elif slot.first_filled_at is not None:
        if turn.passed(pool.name, slot.first_filled_at + 2 * patience):
            holds["not_ready"] = f"no replacement of worker {old.pid} gets ready. See the server's log for why"
    elif config.runtime and group.master and turn.passed(pool.name, slot.exited_at + SLOT_FREED_AFTER):
        turn.events.append(Event(pool.name, f"worker {old.pid} was not replaced; taking the pool as scaled down"))
        group.slots.remove(slot)
    elif turn.passed(pool.name, slot.exited_at + patience):
        holds["no_replacement"] = (
            f"nothing has replaced worker {old.pid}. Have its parent or systemd (Restart=always) restart it, "
            "or set `max_unavailable: 100%` if nothing should"
        )


def _take_turns(group: Group, pool: Pool, holds: Holds, turn: Turn) -> bool:
    """Stop those whose turn it is, the worst first. True if one of them waits for a spare worker."""
    queue = [(worker.offence, worker) for worker in group.offenders.values() if worker.offence]
    queue.sort(key=lambda entry: entry[0].severity, reverse=True)
    unavailable = _unavailable(group)
    allowed = pool.config.max_unavailable.of(len(group.workers) + _missing(group))
    wants_spare = False
    for offence, worker in queue:
        if obstacle := _obstacle(worker, offence, turn):
            holds.update([obstacle] if obstacle is not _WAITING else [])
            continue
        if not (turn.dry_run or offence.at_once or worker.draining):
            in_turn = pool.config.max_unavailable.is_all or len(unavailable - {worker}) < allowed
            if in_turn and pool.config.surge and group.master and not has_spare(group):
                in_turn = False
                if obstacle := _surge_obstacle(worker, group, turn):
                    holds[obstacle[0]] = obstacle[1]
                else:
                    wants_spare = True
            if not in_turn and not _overdue(worker, offence, group, holds, turn):
                _note_unavailable(unavailable - {worker}, pool, holds, turn)
                continue
        if not try_stop(worker, offence, turn) and not offence.at_once:
            return wants_spare or group.surge is not None  # its turn is kept while it is read again
        unavailable.add(worker)
    return wants_spare


def _unavailable(group: Group) -> set[Node]:
    """Workers that are stopping, booting or not replaced. A slot counts once, as its latest occupant."""
    nodes = {worker for worker in group.workers.values() if worker.leaving or worker.booting}
    return nodes | {slot.replacement or slot.worker for slot in group.slots}


def _missing(group: Group) -> int:
    return sum(slot.exited_at is not None and not slot.replacement for slot in group.slots)


def _note_unavailable(unavailable: set[Node], pool: Pool, holds: Holds, turn: Turn) -> None:
    """Name those in the way that the watchdog did not stop itself, and that have no slot to speak for them."""
    for node in unavailable:
        if node.stop or node.replaces or pool.nodes.get(node.pid) is not node:
            continue
        if node.booting and turn.passed(pool.name, node.process.started + 2 * pool.config.boot_time):
            holds["not_ready"] = f"worker {node.pid} does not get ready. See the server's log for why"
        elif node.draining and turn.passed(pool.name, node.progress_at + SLOW_STOP):
            holds["slow_stop"] = f"worker {node.pid} is still draining. Raise max_unavailable to go on without it"


def _obstacle(worker: Node, offence: Offence, turn: Turn) -> tuple[str, str] | None:
    config = worker.pool.config
    if not worker.figures.get("may_signal"):
        return ("permission", permission_advice(worker)) if "may_signal" in worker.figures else _WAITING
    if offence.at_once or (offence.runaway and not _may_lose_signal(worker, turn)):
        return None
    if config.runtime:
        plan = worker.stop_plan(turn)
        if plan.hold:
            due = max(worker.process.started + config.boot_time, worker.seen_at + 1)
            return plan.hold if plan.hold.cause == "unsafe" or turn.passed(config.name, due) else _WAITING
        if plan.wait:
            if not turn.passed(config.name, worker.process.started + 2 * config.boot_time):
                return _WAITING
            return "not_ready", f"worker {worker.pid} does not get ready. See the server's log for why"
    if not turn.passed(config.name, worker.vetoed_until):
        return "veto", f"the `before` hook failed for worker {worker.pid}. Trying every {VETO_PAUSE:.0f}s"
    return None


def _may_lose_signal(worker: Node, turn: Turn) -> bool:
    """Even a runaway gets `boot_time` to boot, since a lost signal would only end in KILL."""
    config = worker.pool.config
    if worker.ready or not config.runtime:
        return False
    return not turn.passed(config.name, worker.process.started + config.boot_time)


def _surge_obstacle(worker: Node, group: Group, turn: Turn) -> tuple[str, str] | None:
    pool, runtime = worker.pool, worker.pool.config.runtime
    master = turn.census.tree.find(group.master)
    if runtime and runtime.spare and runtime.spare.needs_adapter and not worker.has_adapter:
        return "needs_adapter", f"`surge` needs the adapter. {pool.config.adapter_advice}"
    if not master or turn.census.protection(master, pool.config):
        return "surge", "the master is gone, or is never signalled (for PID 1, set `allow_pid1: true`)"
    if not turn.passed(pool.name, group.surge_failed_until):
        return "surge", "the spare worker did not get ready. See the server's log for why"
    return None


def _overdue(worker: Node, offence: Offence, group: Group, holds: Holds, turn: Turn) -> bool:
    config = worker.pool.config
    waited_since = max(worker.offending_since, group.last_stop_at)
    due = waited_since + config.max_defer if offence.rule.kind.urgency is Urgency.DEFERRED else inf
    if due == inf or not turn.passed(config.name, due):
        return False
    others = [other for other in group.workers.values() if other is not worker]
    one_of_several = others or group.slots or config.surge
    if offence.runaway or not worker.ready or not one_of_several:
        return True
    if any(other.ready and not other.leaving for other in others):
        return True
    holds["last_worker"] = f"worker {worker.pid} is the last ready one ({offence}). It goes when another is ready"
    return False


def _why_futile(offence: Offence) -> str:
    kind = offence.rule.kind
    value, limit = kind.unit.show(offence.value), f"{kind.key} {kind.unit.show(offence.limit)}"
    if kind.reason == "no_jobs":
        return f"{counted(3, 'new worker')} finished no job within {limit} either. Is there work to do?"
    if kind.scope == "pool":
        return f"with new workers the pool is still at {value}, above {limit}. Raise it, or run fewer workers"
    other = ", or use max_uss with a preloaded app" if kind.key == "max_rss" else ""
    return f"new workers start at {value}, above {limit}. Raise it{other}"
