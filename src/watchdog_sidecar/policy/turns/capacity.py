"""How much of a group is out of service, and when one more worker may be stopped despite that."""

from math import inf

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step


class Capacity:
    """The capacity of one group in one step. A lingering worker is not counted, since a spare serves in its place."""

    def __init__(self, pool: Pool, group: Group, step: Step) -> None:
        self.group, self.strength = group, group.strength
        self.has_unreplaced = False  # a worker has exited, and nothing has come up in its place
        self.worse_one_waits = False  # a worse offender waits for its trim, or is the last ready worker
        self._config = pool.config
        self._is_failing = False  # there are signs that a replacement will not come up
        self._serving = set(group.serving())
        self._up = {worker for worker in group.workers.values() if not (worker.leaving or worker.readiness.booting)}
        # The workers in `_up`, less the spares and replacements that are not known to be ready.
        self._available = self._up & self._serving if group.surge else set(self._up)
        for place in group.places:
            occupant, has_come_up = group.places.occupant(place), group.places.has_come_up(place, step, pool.name)
            if occupant:
                self._available.discard(occupant)
                self._up.difference_update(() if has_come_up else (occupant,))
            if place.exited_at is not None and not has_come_up:
                self.has_unreplaced = True
                self._is_failing |= place.failed or bool(occupant and occupant.readiness.booting)

    def unavailable(self) -> list[Member]:
        return [worker for worker in self.group.workers.values() if worker not in self._available]

    def take(self, worker: Member) -> None:
        for workers in (self._serving, self._up, self._available):
            workers.discard(worker)

    def is_last(self, worker: Member) -> bool:
        return self._serving == {worker}

    def has_room(self, worker: Member) -> bool:
        share, others_down = self._config.max_unavailable, self.strength - 1 - len(self._available - {worker})
        return share.is_all or (others_down < share.of(self.strength) and not self.worse_one_waits)

    def out_of_turn_at(self, worker: Member) -> float:
        """When this worker may be stopped although `max_unavailable` workers are down.

        One offender goes in each `max_defer`. Those that grow fast go sooner, as long as most of the group is up.
        """
        verdict, max_defer, down = worker.verdict, self._config.max_defer, self.strength - len(self._up)
        if verdict.urgency is Urgency.ROUTINE or self.worse_one_waits:
            return inf
        if verdict.urgency >= Urgency.RUNAWAY and down < self.strength / 2:
            return -inf
        overdue_at = verdict.offending_since + max_defer
        if verdict.has_worsened and down < self.strength / 4:
            return overdue_at
        if self._is_failing and verdict.urgency is Urgency.OVER:
            return inf
        return max(overdue_at, self.group.places.last_opened_at + max_defer)
