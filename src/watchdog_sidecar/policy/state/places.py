"""The places of recycled workers. Each stays open until a ready worker has taken it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.step import Step

# Where nothing shows readiness before `boot_time`, a replacement that has lived this long is presumed to come up.
COMES_UP_IN = 1.0


@dataclass(slots=True, eq=False)
class Place:
    worker: int  # the pid of the recycled worker
    opened_at: float
    exited_at: float | None = None
    vacant_since: float | None = None
    replacement: int | None = None
    tried_since: float | None = None  # when the first replacement appeared
    failed: bool = False  # a replacement exited by itself before it was ready


class Places:
    """The open places among the workers of one master, or of a pool without masters."""

    def __init__(self, workers: Mapping[int, Member], saved: list[Place]) -> None:
        self._workers = workers
        self._open = saved
        self.replacements: set[int] = set()  # the living workers that came in another's place
        self.last_opened_at = max((place.opened_at for place in saved), default=float("-inf"))

    def __iter__(self) -> Iterator[Place]:
        return iter(self._open.copy())

    def __len__(self) -> int:
        return len(self._open)

    @property
    def vacancies(self) -> int:
        return sum(self.occupant(place) is None for place in self._open)

    def occupant(self, place: Place) -> Member | None:
        return self._workers.get(place.worker if place.exited_at is None else place.replacement or 0)

    def is_held_by(self, worker: Member) -> bool:
        return any(self.occupant(place) is worker for place in self._open)

    def has_come_up(self, place: Place, step: Step, pool: str) -> bool:
        """Whether there is a replacement that serves, or shows no sign that it will not."""
        new = self.occupant(place) if place.replacement else None
        if not new or new.leaving or new.readiness.ready:
            return bool(new and new.serving)
        return not (place.failed or new.readiness.booting) and step.passed(pool, new.process.started + COMES_UP_IN)

    def open(self, worker: Member, step: Step, *, needs_replacement: bool) -> None:
        self.last_opened_at = step.now
        if needs_replacement and not any(place.replacement == worker.pid for place in self._open):
            self._open.append(Place(worker.pid, step.now))

    def close(self, place: Place, step: Step) -> None:
        self._open.remove(place)
        step.save()

    def give_back(self, pid: int, step: Step) -> None:
        """Close the place of a worker whose recycle was called off."""
        for place in self:
            if place.worker == pid and place.exited_at is None:
                self.close(place, step)

    def take_along(self, worker: Member) -> list[Place]:
        """Remove and return the place of a worker that moves to another pool. The last worker takes all that remain."""
        leaving = [one for one in self._open if len(self._workers) == 1 or self.occupant(one) is worker]
        self._open = [one for one in self._open if one not in leaving]
        return leaving

    def adopt(self, places: list[Place]) -> None:
        for place in places:
            self._open.append(place)
            self.last_opened_at = max(self.last_opened_at, place.opened_at)
            if place.replacement:
                self.replacements.add(place.replacement)

    def stand_in(self, worker: Member, step: Step) -> Member | None:
        """Close a stopping worker's place, and return the spare that stands in for it.

        That is the youngest serving worker that has not already replaced another.
        """
        for place in self:
            if self.occupant(place) is worker:
                self.close(place, step)
        spares = (one for one in self._workers.values() if one.serving and one.pid not in self.replacements)
        if spare := max(spares, key=lambda one: one.process.start, default=None):
            self.replacements.add(spare.pid)
        return spare

    def note_departure(self, worker: Member, step: Step, *, exited: bool) -> None:
        self.replacements.discard(worker.pid)
        untouched = worker.life.state is State.CONFIRMING and not worker.attempt.hook_done
        # No replacement is awaited if the process lives on in another role. Nor is one if it exited before the recycle
        # touched it: a reload may have started its successor long ago.
        if not exited or untouched:
            self.give_back(worker.pid, step)
        for place in self._open:
            if place.worker == worker.pid and place.exited_at is None:
                place.exited_at = place.vacant_since = step.now
                step.save()
            elif place.replacement == worker.pid:
                place.replacement, place.vacant_since = None, step.now
                if worker.attempt.stop and not worker.readiness.booting:  # we stopped it, so the server has not failed
                    place.tried_since = None
                else:
                    place.failed = place.failed or exited

    def fill(self, step: Step) -> None:
        """Give each vacant place a replacement.

        Any worker that started after the stop began will do, since a reload starts new workers before the old exit.
        """
        for place in self._open:
            if place.exited_at is not None and not place.replacement:
                newcomers = (one for one in self._workers.values() if _arrived_after(one, place.opened_at))
                if new := next(
                    (one for one in newcomers if one.pid not in self.replacements and not one.leaving), None
                ):
                    place.replacement = new.pid
                    self.replacements.add(new.pid)
                    place.tried_since = place.tried_since or step.now


def _arrived_after(worker: Member, moment: float) -> bool:
    return worker.process.started_since(moment) and worker.seen_at > moment
