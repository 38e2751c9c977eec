"""How much of a group is out of service, and whether one more worker may go out of turn."""

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.policy.group import Group
from watchdog_sidecar.policy.limit import Offence
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step


class Capacity:
    def __init__(self, pool: Pool, group: Group, step: Step) -> None:
        self._pool, self._group, self._step = pool, group, step
        places, workers = group.places, group.workers.values()
        self.unavailable = {worker.pid for worker in workers if worker.leaving or worker.readiness.booting}
        self._down = set(self.unavailable)  # the same, less the replacements that have come up
        self._serving = {worker.pid for worker in workers if worker.serving}
        self._vacant = 0
        self._unreplaced = False  # a worker has exited, and nothing has come up in its place
        self._failing = False  # and there are signs that its replacement will not
        for place in places:
            occupant, has_come_up = places.occupant(place), places.has_come_up(place, step, pool.name)
            if occupant:
                self.unavailable.add(occupant.pid)
                self._down.update(() if has_come_up else (occupant.pid,))
            else:
                self._vacant += 1
            if place.exited_at is not None and not has_come_up:
                self._unreplaced = True
                self._failing |= place.failed or bool(occupant and occupant.readiness.booting)
        self.strength = len(workers) + self._vacant

    def take(self, worker: Member) -> None:
        self.unavailable.add(worker.pid)
        self._down.add(worker.pid)
        self._serving.discard(worker.pid)

    def has_room(self, worker: Member) -> bool:
        share, others = self._pool.config.max_unavailable, len(self.unavailable) - (worker.pid in self.unavailable)
        return share.is_all or others + self._vacant < share.of(self.strength)

    def is_overdue(self, worker: Member, offence: Offence) -> bool:
        """One goes for each `max_defer`. Those that keep growing go faster, while most of the group is up."""
        if offence.rule.kind.urgency is not Urgency.DEFERRED:
            return False
        verdict, pool, down = worker.verdict, self._pool, len(self._down) + self._vacant
        if offence.pressed:
            return True
        if verdict.keeps_growing and down < self.strength / 2:
            return True
        if not self._step.passed(pool.name, verdict.offending_since + pool.config.max_defer):
            return False
        if verdict.has_worsened and down < self.strength / 4:
            return True
        if self._failing and not offence.runaway:
            return False
        return self._step.passed(pool.name, self._group.places.last_opened_at + pool.config.max_defer)

    def must_stay(self, worker: Member, offence: Offence, *, awaits_spare: bool) -> bool:
        """Out of turn, the last one that serves goes only as a runaway, and not if that may leave nobody for good."""
        if self._serving != {worker.pid} or (self.strength == 1 and not awaits_spare):
            return False
        if not (offence.runaway or offence.pressed) or self._unreplaced:
            return True
        return not (worker.verdict.keeps_growing or offence.pressed) and self.strength > 1
