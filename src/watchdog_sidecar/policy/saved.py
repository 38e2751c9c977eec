"""What survives a restart: back-offs, operators' orders, open places, baselines and stops under way.

Times are monotonic and processes are named by pid and start, so it all holds for one boot of the machine.
"""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from watchdog_sidecar.config.rules import KINDS, MANUAL, Rule
from watchdog_sidecar.messages.readings import Identity, SurgeNote
from watchdog_sidecar.policy.backoff import Record
from watchdog_sidecar.policy.limit import Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.places import Place
from watchdog_sidecar.policy.pool import Orders, Pool
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.policy.stopping import Stop
from watchdog_sidecar.steps import Signal, Wait

Json = dict[str, Any]
# What no worker or master has claimed by then is of one that has gone.
_CLAIMED_WITHIN = 60.0
_CURSOR = ("began", "step_began", "presumed_busy", "index", "signals_sent", "announced", "killed", "jobs_killed")


class Saved:
    """Each entry is taken out when the process that it is about has been found."""

    def __init__(self, state: Json, notes: list[SurgeNote], boot_id: str, began: float) -> None:
        state = state if state.get("boot_id") == boot_id else {}
        self._boot_id, self._began = boot_id, began
        self._back_offs: Json = dict(state.get("back_offs", {}))
        self._orders: Json = dict(state.get("orders", {}))
        self._places: Json = dict(state.get("places", {}))
        self._baselines: Json = dict(state.get("baselines", {}))
        self._stops: Json = dict(state.get("stops", {}))
        self._stopping = set(self._stops)
        self.notes = {note.master: note for note in notes}

    def take_back_offs(self, pool: str) -> dict[str, Record]:
        return {key: Record(**record) for key, record in self._back_offs.pop(pool, {}).items()}

    def take_orders(self, pool: str) -> Orders:
        recycle, *pause = self._orders.pop(pool, ((),))
        return Orders({(pid, start) for pid, start in recycle}, *pause)

    def take_baseline(self, worker: Member) -> int | None:
        baseline: int | None = self._baselines.pop(_name(worker.process.identity), None)
        return baseline

    def take_stop(self, worker: Member) -> Stop | None:
        if not (saved := self._stops.pop(_name(worker.process.identity), None)):
            return None
        key, value, limit = saved["cause"]
        steps = tuple(Signal(*step) if isinstance(step[0], str) else Wait(*step) for step in saved["steps"])
        cause, idle = (
            Offence(Rule(KINDS.get(key, MANUAL), limit, limit), value, limit),
            saved["idle"] and tuple(saved["idle"]),
        )
        return Stop(cause, steps, idle=idle, **{field: saved[field] for field in _CURSOR})

    def take_places(self, pool: str, master: Identity | None, step: Step) -> list[Place]:
        places = []
        for saved in self._places.pop(f"{_name(master)} {pool}", ()):
            place = replace(Place(**saved), replacement=None)
            process = step.discovery.tree.processes.get(place.worker)
            if place.exited_at is None and not (process and _name(process.identity) in self._stopping):
                place.exited_at = place.vacant_since = step.now
            places.append(place)
        return places

    def state_of(self, pools: Iterable[Pool], now: float) -> Json:
        if now > self._began + _CLAIMED_WITHIN:
            self._places, self._baselines, self._stops = {}, {}, {}
        places, baselines, stops = dict(self._places), dict(self._baselines), dict(self._stops)
        back_offs, orders = {}, {}
        for pool in pools:
            back_offs[pool.name] = {key: asdict(record) for key, record in pool.back_off.records.items()}
            orders[pool.name] = list(pool.orders.recycle), pool.orders.paused_until, pool.orders.pauses_hard_limits
            for master, group in pool.groups.items():
                # A place counts from the first signal.
                taken = (one for one in group.places if one.exited_at or _is_signalled(group.places.occupant(one)))
                places[f"{_name(master)} {pool.name}"] = list(map(asdict, taken))
                for worker in group.workers.values():
                    if worker.readiness.ready:
                        baselines[_name(worker.process.identity)] = worker.readiness.baseline
                    if stop := worker.attempt.stop:
                        stops[_name(worker.process.identity)] = _stop_as_json(stop)
        of_processes = {"places": places, "baselines": baselines, "stops": stops}
        return {"boot_id": self._boot_id, "back_offs": back_offs, "orders": orders, **of_processes}


def _name(identity: Identity | None) -> str:
    return f"{identity[0]}:{identity[1]}" if identity else "-"


def _stop_as_json(stop: Stop) -> Json:
    steps = [list(asdict(step).values()) for step in stop.steps]
    cause = stop.cause.rule.kind.key, stop.cause.value, stop.cause.limit
    return {"cause": cause, "steps": steps, "idle": stop.idle, **{field: getattr(stop, field) for field in _CURSOR}}


def _is_signalled(worker: Member | None) -> bool:
    """One that has not been found again since the restart was signalled before it."""
    return worker is None or worker.attempt.stop is not None
