"""The workers of one master, or of a pool without masters. Pacing applies to each group."""

from math import inf

from watchdog_sidecar.messages.readings import Identity
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.places import Place, Places
from watchdog_sidecar.policy.state.surge import Surge


class Group:
    def __init__(self, master: Identity | None, saved_places: list[Place]) -> None:
        self.master = master
        self.workers: dict[int, Member] = {}  # written by `membership`
        self.places = Places(self.workers, saved_places)
        # Written by `spares`.
        self.surge: Surge | None = None
        self.spares_fail_until = -inf
        # Written by `replacing`: when a worker last began to linger, and the start time of the youngest worker that
        # served then.
        self.last_lingered_at, self.newest_stand_in = -inf, 0
        self._reloaded_at = self.places.last_opened_at  # when the master was last asked to replace all its workers

    @property
    def strength(self) -> int:
        """How many workers the group has when none is down, not counting spares."""
        return self.surge.note.workers if self.surge else len(self.workers) + self.places.vacancies

    def serving(self) -> list[Member]:
        return [worker for worker in self.workers.values() if worker.serving]

    def note_reload(self, at: float | None) -> None:
        """Record when the master was asked to reload. `at` is None if that signal was refused."""
        self._reloaded_at = -inf if at is None else at

    def adopt_reload(self, other: "Group") -> None:
        self._reloaded_at = max(self._reloaded_at, other._reloaded_at)

    def is_retired_for_us(self, worker: Member) -> bool:
        """Whether a worker left because the watchdog asked its master for a reload, or for one worker fewer."""
        return self.is_reloading(worker) or self.surge is not None

    def is_reloading(self, worker: Member) -> bool:
        """Whether the master has been asked to replace this worker along with all the others."""
        return bool(worker.runtime and worker.runtime.reloads) and not worker.process.started_since(self._reloaded_at)
