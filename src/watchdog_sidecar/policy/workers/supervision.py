"""Tells what starts a worker again once it has exited, and holds its recycle where nothing would."""

from typing import Any

from watchdog_sidecar.discovery.pools import Discovery
from watchdog_sidecar.messages.events import Advice, Event
from watchdog_sidecar.messages.readings import RESTART, STARTERS, Figure
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.starters import OR_NOTHING, Outlook, outlook, readings_for
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Hold, Role

_ASKED_EVERY = 10.0


def needs_a_starter(pool: Pool, worker: Member) -> bool:
    if worker.role is not Role.WORKER or worker.placement.supervised:
        return False
    return not (pool.config.evict or pool.config.max_unavailable.is_all)


def advise(pool: Pool, worker: Member, step: Step) -> bool:
    """Read what restarts this worker, and log that once for the pool. False while a reading is awaited."""
    if not needs_a_starter(pool, worker):
        return True
    if not all(_is_read(figure, pool, worker, step) for figure in readings_for(worker, step.discovery.tree)):
        return False
    if not pool.restart_advice and not step.dry_run:
        pool.restart_advice, is_replaced = outlook(worker, step.discovery, bool(step.pod))
        message = f"{worker} has no master to replace it. {pool.restart_advice}"
        step.events.append((Event if is_replaced else Advice)(pool.name, message))
    return True


def _is_read(figure: Figure[Any], pool: Pool, worker: Member, step: Step) -> bool:
    samples, is_due = worker.samples, worker.verdict.offence is not None
    if figure is STARTERS and is_due:  # a hold depends on it, and the parent's state may have changed
        samples.has_fresh(worker.process, figure, _ASKED_EVERY, step)
        return samples.read_at(figure) > worker.verdict.offending_since - _ASKED_EVERY
    if figure is RESTART and pool.restart_advice:
        return True
    # If systemd gave no answer it is asked again, but a recycle does not wait for that.
    if not samples.has(figure) or (figure is RESTART and not samples.value(RESTART) and not is_due):
        samples.has_fresh(worker.process, figure, _ASKED_EVERY, step)
        return False
    return True


def outlook_of(pool: Pool, worker: Member, discovery: Discovery, in_pod: bool) -> Outlook:
    return outlook(worker, discovery, in_pod) if needs_a_starter(pool, worker) else Outlook("", True)


def hold(found: Outlook) -> Hold | None:
    if found.is_replaced is not False:
        return None
    return Hold("unsafe", f"no master replaces this worker. {found.advice}, or set `max_unavailable: 100%` to go on")


def doubt(found: Outlook) -> str:
    return f"nothing is known to replace a recycled worker. {found.advice}" if found.is_replaced is None else ""


def why_not_replaced(pool: Pool, group: Group, since: float) -> str:
    if not group.master:
        return pool.restart_advice or f"Have its parent restart it, {OR_NOTHING}"
    master = group.master[0]
    for one in pool.members.values():
        if one.placement.master == group.master and one.role is not Role.WORKER and one.process.started_since(since):
            return f"Master {master} has started process {one.pid}, which may still be booting. If so, raise boot_time"
    return f"Master {master} may have scaled down, or fails to fork. See its log, {OR_NOTHING} replace it"
