"""The workers of one master, or of a pool without masters. Pacing applies to each group."""

from dataclasses import dataclass, field
from math import inf

from watchdog_sidecar.messages.readings import Identity, SurgeNote
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.places import Place, Places


@dataclass
class Surge:
    """A master has been asked for a spare worker. Written by `surge`."""

    note: SurgeNote
    asked_at: float  # of the last signal
    count: int = -1
    steady_since: float = 0.0
    booting: set[int] = field(default_factory=set)
    failed_boots: int = 0
    restored: bool = False


class Group:
    def __init__(self, master: Identity | None, saved_places: list[Place]) -> None:
        self.master = master
        self.workers: dict[int, Member] = {}  # written by `membership`
        self.places = Places(self.workers, saved_places)
        self.surge: Surge | None = None
        self.surge_failed_until = -inf
        self.reloaded_at = self.places.last_opened_at  # when the master was last asked to replace all its workers

    def serving(self) -> list[Member]:
        return [worker for worker in self.workers.values() if worker.serving]

    def is_reloading(self, worker: Member) -> bool:
        """Whether its master has been asked to replace it along with all the others."""
        return bool(worker.runtime and worker.runtime.reloads) and not worker.process.started_since(self.reloaded_at)
