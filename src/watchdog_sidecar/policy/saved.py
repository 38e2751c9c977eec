"""What survives a restart: back-offs, operators' orders, open places, baselines and stops under way.

Times are monotonic and processes are named by pid and start time, so the state is valid only until the next reboot.
This module translates between the policy's classes and the file's records (messages/state.py).
"""

from collections.abc import Iterable
from dataclasses import asdict, astuple, replace
from typing import Any

from watchdog_sidecar import records
from watchdog_sidecar.config.rules import KINDS, MANUAL, Rule
from watchdog_sidecar.messages.readings import Identity, SurgeNote
from watchdog_sidecar.messages.state import (
    SavedBackOff,
    SavedCause,
    SavedIdle,
    SavedOrders,
    SavedPlace,
    SavedPolicy,
    SavedProcess,
    SavedStep,
    SavedStop,
)
from watchdog_sidecar.policy.state.backoff import Record
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.places import Place
from watchdog_sidecar.policy.state.pool import Orders, Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.stopping import Stop
from watchdog_sidecar.steps import SIGNAL_NAMES, Signal, Wait

# Saved entries that no worker or master has claimed within this time belong to processes that have exited.
_CLAIMED_WITHIN = 60.0


class Saved:
    """The state loaded at start-up. Each entry is taken out when its process has been found."""

    def __init__(self, stored: object, notes: list[SurgeNote], boot_id: str, began: float) -> None:
        state = records.read(SavedPolicy, stored if isinstance(stored, dict) else {})
        self._unclaimed = state if state.boot_id == boot_id else SavedPolicy(boot_id)
        self._began = began
        self._stopping = set(self._unclaimed.stops)
        self.notes = {note.master: note for note in notes}

    def take_back_offs(self, pool: str) -> dict[str, Record]:
        return {key: Record(**asdict(one)) for key, one in self._unclaimed.back_offs.pop(pool, {}).items()}

    def take_orders(self, pool: str) -> Orders:
        saved = self._unclaimed.orders.pop(pool, SavedOrders([]))
        return Orders(set(saved.recycle), saved.paused_until, saved.pauses_hard_limits, set(saved.at_once))

    def take_baseline(self, worker: Member) -> int | None:
        return self._unclaimed.baselines.pop(_name(worker.process.identity), None)

    def take_stop(self, worker: Member) -> Stop | None:
        saved = self._unclaimed.stops.pop(_name(worker.process.identity), None)
        return _stop_from(saved, self._began) if saved else None

    def take_places(self, pool: str, master: Identity | None, step: Step) -> list[Place]:
        places = [_place_from(one, self._began) for one in self._unclaimed.places.pop(f"{_name(master)} {pool}", ())]
        for place in places:
            process = step.discovery.tree.processes.get(place.worker)
            if place.exited_at is None and not (process and _name(process.identity) in self._stopping):
                place.exited_at = place.vacant_since = step.now
        return places

    def state_of(self, pools: Iterable[Pool], now: float) -> dict[str, Any]:
        if now > self._began + _CLAIMED_WITHIN:
            self._unclaimed = replace(self._unclaimed, places={}, baselines={}, stops={})
        left = self._unclaimed
        state = SavedPolicy(left.boot_id, places={**left.places}, baselines={**left.baselines}, stops={**left.stops})
        for pool in pools:
            _add_pool(state, pool)
        return asdict(state)


def _add_pool(state: SavedPolicy, pool: Pool) -> None:
    state.back_offs[pool.name] = {
        key: SavedBackOff(
            one.strikes, one.pause, one.until, one.limit, one.broken_at, one.warm, one.failed_trials, one.next_trial_at
        )
        for key, one in pool.back_off.records.items()
    }
    to_recycle = [SavedProcess(*identity) for identity in pool.orders.recycle]
    at_once = tuple(SavedProcess(*identity) for identity in pool.orders.at_once)
    state.orders[pool.name] = SavedOrders(to_recycle, pool.orders.paused_until, pool.orders.pauses_hard_limits, at_once)
    for master, group in pool.groups.items():
        # A place is saved only once its worker has been signalled or has exited.
        taken = (one for one in group.places if one.exited_at or _is_signalled(group.places.occupant(one)))
        state.places[f"{_name(master)} {pool.name}"] = list(map(_saved_place, taken))
        for worker in group.workers.values():
            if worker.readiness.ready and worker.readiness.baseline is not None:
                state.baselines[_name(worker.process.identity)] = worker.readiness.baseline
            if stop := worker.attempt.stop:
                state.stops[_name(worker.process.identity)] = _saved_stop(stop)


def _name(identity: Identity | None) -> str:
    return f"{identity[0]}:{identity[1]}" if identity else "-"


def _is_signalled(worker: Member | None) -> bool:
    """`worker` is None if it has not been found again since the restart. It was then signalled before the restart."""
    return worker is None or worker.attempt.stop is not None


def _saved_place(place: Place) -> SavedPlace:
    return SavedPlace(
        place.worker, place.opened_at, place.exited_at, place.vacant_since, place.tried_since, place.failed
    )


def _place_from(saved: SavedPlace, now: float) -> Place:
    """A saved time in the future is clamped to now, or the pool would wait for it."""
    return Place(
        worker=saved.worker,
        opened_at=min(saved.opened_at, now),
        exited_at=saved.exited_at and min(saved.exited_at, now),
        vacant_since=saved.vacant_since and min(saved.vacant_since, now),
        tried_since=saved.tried_since and min(saved.tried_since, now),
        failed=saved.failed,
    )


def _saved_stop(stop: Stop) -> SavedStop:
    return SavedStop(
        cause=SavedCause(stop.cause.rule.kind.key, stop.cause.value, stop.cause.limit),
        steps=tuple(SavedStep(*astuple(step)) for step in stop.steps),
        index=stop.index,
        began=stop.began,
        step_began=stop.step_began,
        idle=SavedIdle(*stop.idle) if stop.idle else None,
        presumed_busy=stop.presumed_busy,
        signals_sent=stop.signals_sent,
        announced=stop.announced,
        killed=stop.killed,
        jobs_killed=stop.jobs_killed,
    )


def _stop_from(saved: SavedStop, now: float) -> Stop | None:
    """None if the saved stop cannot be resumed. Its worker is then judged anew."""
    key, value, limit = saved.cause
    steps = tuple(Signal(what, flag) if isinstance(what, str) else Wait(what, flag) for what, flag in saved.steps)
    if not steps or any(isinstance(step, Signal) and step.name not in SIGNAL_NAMES for step in steps):
        return None
    waits_for_idle = [index for index, step in enumerate(steps) if isinstance(step, Wait) and step.for_idle]
    return Stop(
        cause=Offence(Rule(KINDS.get(key, MANUAL), limit, limit), value, limit),
        steps=steps,
        index=saved.index,
        began=min(saved.began, now),
        step_began=min(saved.step_began, now),
        idle=saved.idle if saved.idle and saved.idle.step in waits_for_idle else None,
        presumed_busy=saved.presumed_busy,
        signals_sent=saved.signals_sent,
        announced=saved.announced,
        killed=saved.killed,
        jobs_killed=saved.jobs_killed,
    )
