"""Asks a master for spare workers, and restores its worker count afterwards (docs/surge.md).

A spare is asked for before a recycle that would leave nobody serving, and during any drain that drags on. It is retired
once no worker is leaving and one too many is ready.

A master does not report its worker count, and a reload may reset that count at any moment. So both the count and
reloads are inferred from its workers.
"""

from dataclasses import replace
from math import inf

from watchdog_sidecar.messages.actions import KeepNote, Send
from watchdog_sidecar.messages.events import Event, Signalled
from watchdog_sidecar.messages.readings import MAY_SIGNAL, SurgeNote
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.surge import Change, Phase, Surge
from watchdog_sidecar.policy.turns import recycle_cost
from watchdog_sidecar.runtimes.model import Hold

DRAGS_AFTER = 1.0
# Two signals of one kind that come together count as one, and a master may look at its signals only once a second.
SIGNALS_APART = 1.0
# A worker count that holds for this long is taken as the one that the master wants.
SETTLED_AFTER = 3.0
RETRY_AFTER = 60.0
LONGEST_WAIT = 300.0
FAILED_BOOTS = 3


def is_needed_first(pool: Pool, group: Group, worker: Member, step: Step) -> bool | None:
    """Whether the worker must wait for a spare before its stop. None until its cgroup has been read.

    With `surge: auto`, only the last serving worker waits, and only if a spare can be had.
    """
    if not _is_possible(pool, group, worker) or len(group.serving()) > group.strength:
        return False
    if not pool.config.surge and group.serving() != [worker]:
        return False
    if (fits := recycle_cost.spare_fits(pool, group, worker, step)) is None:
        return None
    if pool.config.surge or (group.surge and group.surge.phase is Phase.ASKED):
        return True
    # If other workers are down, this one waits at the next gate for their spares or replacements instead.
    is_alone = group.strength == 1 or pool.config.max_unavailable.of(group.strength) >= group.strength
    return is_alone and fits and not _refusal(pool, group, worker, step)


def obstacle(pool: Pool, group: Group, worker: Member, step: Step) -> Hold | None:
    """Why no spare can be had for this worker now."""
    if refusal := _refusal(pool, group, worker, step):
        return refusal
    if not step.passed(pool.name, group.spares_fail_until):
        return Hold("surge", "the spare worker did not get ready. See the server's log for why")
    if group.surge and group.surge.phase is Phase.ASKED:
        return None
    if is_at_bound(group):
        return Hold(
            "surge", "the pool has all the spares that it may have. A shorter `stop` would end slow drains sooner"
        )
    if recycle_cost.spare_fits(pool, group, worker, step) is False:
        return Hold("no_room", f"there is no memory for a spare beside {worker}. Raise its cgroup's limit")
    return None


def can_be_had(pool: Pool, group: Group, worker: Member, step: Step) -> bool:
    return _is_possible(pool, group, worker) and not obstacle(pool, group, worker, step)


def is_at_bound(group: Group) -> bool:
    surge = group.surge
    return surge is not None and surge.phase is not Phase.ASKED and surge.note.spares >= surge.note.workers


def is_in_pool(pool: Pool, worker: Member, step: Step) -> bool:
    """False for a worker that a new config has left out, and that is kept only until its stop ends."""
    placement = step.discovery.placements.get(worker.pid)
    return placement is not None and placement.pool == pool.name


def resume(group: Group, note: SurgeNote, step: Step) -> None:
    group.surge = Surge(note, Phase.RETIRING if note.lowered else Phase.ASKED, step.now)
    group.surge.kept_until = step.now + SETTLED_AFTER  # leaves time to judge the spare's offender again


def hand_over(group: Group) -> SurgeNote | None:
    """Detach and return the surge note of a master that a config reload has taken out of its pool.

    Another pool may take the note over. Otherwise `give_back` retires the spares.
    """
    surge, group.surge = group.surge, None
    return surge.note if surge else None


def give_back(note: SurgeNote, pool: str, step: Step) -> SurgeNote | None:
    """Retire one spare of a master that no pool watches. Returns the updated note, or None once none is left."""
    if not note.spares:
        step.actions.append(KeepNote(note.master, None))
        return None
    note = note.with_spares(note.spares - 1, lowered=True)
    _signal(note, "TTOU", "to retire a spare worker", pool, step)
    return note


def tend(pool: Pool, group: Group, step: Step, *, is_awaited: bool) -> None:
    """`is_awaited`: whether an offender waits for a spare."""
    if surge := group.surge:
        if not step.discovery.tree.find(group.master) or _is_refused(pool, group):
            _end(surge, group, pool, step)
            return
        _follow(surge, group, pool, step)
    if not (surge and surge.phase is Phase.ASKED) and (what := _wanted(pool, group, step, is_awaited=is_awaited)):
        if not surge or step.passed(pool.name, surge.asked_at + SIGNALS_APART):
            _ask_for_one(group, what, pool, step)
    elif surge and surge.phase is Phase.SERVING and not is_awaited and step.passed(pool.name, surge.kept_until):
        _wind_down(surge, group, pool, step)


def _is_possible(pool: Pool, group: Group, worker: Member) -> bool:
    has_such_a_master = worker.runtime and worker.runtime.spare and group.master
    return bool(has_such_a_master) and pool.config.surge is not False


def _refusal(pool: Pool, group: Group, worker: Member, step: Step) -> Hold | None:
    if worker.runtime and worker.runtime.spare and not worker.runtime.spare.is_safe(worker.report):
        return Hold("needs_adapter", f"`surge` needs the adapter. {pool.config.adapter_advice}")
    if _is_refused(pool, group):
        return Hold("surge", "may not signal the master. Run the watchdog as its user, or as root with CAP_KILL")
    master = None if worker.placement.orphan else step.discovery.tree.find(group.master)
    # TTIN and TTOU stop no master, so even PID 1 may be asked.
    if not master or (master.pid != 1 and step.discovery.protection(master, pool.config)):
        return Hold("surge", "the master is gone, or is a relative of the watchdog, which it never signals")
    return None


def _is_refused(pool: Pool, group: Group) -> bool:
    """Whether the master may not be signalled. Many run as root, while the watchdog runs as the workers' user."""
    master = pool.members.get(group.master[0]) if group.master else None
    return master is not None and master.samples.value(MAY_SIGNAL) is False


def _wanted(pool: Pool, group: Group, step: Step, *, is_awaited: bool) -> str:
    """The words for the log that say why a spare is wanted, or "" if none is."""
    staying = sum(not worker.leaving for worker in group.workers.values())
    if is_awaited:
        return "for a spare worker" if staying <= group.strength else ""
    if staying + group.places.vacancies >= group.strength or pool.config.evict:
        return ""
    for worker in group.workers.values():
        stop = worker.attempt.stop
        if worker.life.state is not State.STOPPING or not stop or not stop.signals_sent:
            continue
        if not is_in_pool(pool, worker, step):  # a spare for it would not join this pool, and so never be seen
            continue
        drags = _is_possible(pool, group, worker) and step.passed(pool.name, stop.began + DRAGS_AFTER)
        if drags and not obstacle(pool, group, worker, step) and recycle_cost.spare_fits(pool, group, worker, step):
            return f"for a spare worker, since {worker} is still draining"
    return ""


def _ask_for_one(group: Group, what: str, pool: Pool, step: Step) -> None:
    if not group.master:
        return
    none_yet = SurgeNote(group.master, group.strength, lowered=True)
    surge = group.surge = group.surge or Surge(none_yet, Phase.SERVING, step.now)
    newest = max(worker.process.start for worker in group.workers.values())
    surge.note = replace(surge.note.with_spares(surge.note.spares + 1, lowered=False), newest=newest)
    surge.booting, surge.failed_boots = set(), 0
    _send(surge, Change.TTIN_SENT, "TTIN", what, pool, step)


def _follow(surge: Surge, group: Group, pool: Pool, step: Step) -> None:
    """See whether the master has done what it was last asked."""
    workers, note = group.workers.values(), surge.note
    if not _is_calm(group) or len(workers) != surge.count:
        surge.count, surge.steady_since = len(workers), step.now
    if surge.phase is Phase.ASKED:
        _await_spare(surge, group, pool, step)
    elif surge.phase is Phase.RETIRING:
        # The retired worker may not report its drain, and may take long over its last request.
        has_left = len(group.serving()) <= note.workers + note.spares or not _veterans(surge, group)
        if has_left or step.passed(pool.name, surge.asked_at + LONGEST_WAIT):
            surge.on(Change.DONE)


def _await_spare(surge: Surge, group: Group, pool: Pool, step: Step) -> None:
    workers, note = group.workers.values(), surge.note
    newcomers = [worker for worker in workers if worker.process.start > note.newest]
    surge.failed_boots += len(surge.booting - group.workers.keys())
    surge.booting = {worker.pid for worker in newcomers if not worker.readiness.ready}
    # A master that still counts a retired worker forks no new one on TTIN.
    has_enough = len(workers) >= note.workers + note.spares and step.passed(pool.name, surge.asked_at + SIGNALS_APART)
    has_served = len(newcomers) > len(surge.booting)
    if has_served or (has_enough and not newcomers):
        group.spares_fail_until = -inf
        surge.on(Change.DONE)
        return
    overdue = step.passed(pool.name, surge.asked_at + 2 * pool.config.boot_time)
    # Spares can fail too fast to be seen. But unicorn's reload looks the same while every worker has a long request, so
    # this counts only if some worker is idle.
    unseen = overdue and not surge.booting and any(one.report and one.report.busy == 0 for one in group.serving())
    if unseen or surge.failed_boots >= FAILED_BOOTS or step.passed(pool.name, surge.asked_at + LONGEST_WAIT):
        group.spares_fail_until = step.now + RETRY_AFTER
        # Send TTOU only if it would retire the spare. After a reload there may be no spare, and some masters would
        # retire a draining worker instead.
        if _veterans(surge, group) and not any(worker.leaving for worker in workers):
            _retire_one(surge, pool, step)
        else:
            surge.on(Change.DONE)
    elif overdue:
        group.spares_fail_until = inf


def _wind_down(surge: Surge, group: Group, pool: Pool, step: Step) -> None:
    note, surplus = surge.note, len(group.serving()) - surge.note.workers
    is_calm, has_veterans = _is_calm(group), bool(_veterans(surge, group))
    has_one_too_many = is_calm and surplus > 0 and (has_veterans or surplus <= note.spares)
    if note.spares and (has_one_too_many or _can_keep_spare(surge, group)):
        _retire_one(surge, pool, step)
    elif not is_calm:
        return
    elif not note.spares and surplus == 0:
        if step.passed(pool.name, surge.asked_at + SETTLED_AFTER):
            _end(surge, group, pool, step)
    elif not note.spares and surplus == -1 and not surge.restored:  # a reload came between the two signals
        if step.passed(pool.name, surge.steady_since + SETTLED_AFTER):
            surge.restored, surge.asked_at, surge.steady_since = True, step.now, step.now
            _signal(note, "TTIN", "to restore its worker count", pool.name, step)
    # If the old workers are still there, there was no reload. The missing worker may then be failing too fast to be
    # seen, so wait longer.
    elif step.passed(pool.name, surge.steady_since + (LONGEST_WAIT if note.spares and has_veterans else SETTLED_AFTER)):
        step.events.append(Event(pool.name, f"master {note.master[0]} has set its worker count anew"))
        _end(surge, group, pool, step)


def _can_keep_spare(surge: Surge, group: Group) -> bool:
    """Whether TTOU can be sent early, so that the spare stays and no other worker has to boot.

    That needs a master that retires a draining worker on TTOU if it has one, and otherwise its youngest.
    """
    others = [worker for worker in group.workers.values() if not worker.serving]
    if len(others) > 1 or len(group.serving()) != group.strength or surge.note.spares != 1:
        return False
    worker = others[0] if others else group.serving()[0]
    if not (worker.runtime and worker.runtime.spare and worker.runtime.spare.retires_a_draining_worker):
        return False
    if not others or not worker.leaving:  # the old worker has just gone, and the master forks another
        return group.last_lingered_at > surge.asked_at
    # The master counts a worker until it has exited, so TTOU waits until the draining worker is idle.
    return worker.draining and worker.report is not None and not worker.report.busy


def _is_calm(group: Group) -> bool:
    return not group.places and all(worker.serving for worker in group.workers.values())


def _veterans(surge: Surge, group: Group) -> list[Member]:
    """The serving workers that are no younger than the last spare. A reload leaves none of them."""
    newest = max(surge.note.newest, group.newest_stand_in)
    return [worker for worker in group.serving() if worker.process.start <= newest]


def _retire_one(surge: Surge, pool: Pool, step: Step) -> None:
    if surge.note.lowered and not step.passed(pool.name, surge.asked_at + SIGNALS_APART):
        return
    surge.note = surge.note.with_spares(surge.note.spares - 1, lowered=True)
    _send(surge, Change.TTOU_SENT, "TTOU", "to retire a spare worker", pool, step)


def _send(surge: Surge, change: Change, signal: str, what: str, pool: Pool, step: Step) -> None:
    surge.on(change)
    surge.asked_at = surge.steady_since = step.now
    _signal(surge.note, signal, what, pool.name, step)


def _signal(note: SurgeNote, signal: str, what: str, pool: str, step: Step) -> None:
    step.wake(pool, step.now + SIGNALS_APART)
    step.actions.append(KeepNote(note.master, note))
    if master := step.discovery.tree.find(note.master):
        event = Signalled(pool, f"asking master {master.pid} {what}; sent {signal}", master.pid, signal)
        step.actions.append(Send(master, signal, master.pid, (event,)))


def _end(surge: Surge, group: Group, pool: Pool, step: Step) -> None:
    step.actions.append(KeepNote(surge.note.master, None))
    group.surge = None
    group.spares_fail_until = min(group.spares_fail_until, step.now + RETRY_AFTER)  # no overdue spare is awaited now
    step.wake(pool.name, step.now)  # for the next offender
