"""What the policy knows of one pool. Each part is changed through its own methods, or by the module that it names."""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple
from weakref import WeakValueDictionary

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.messages.readings import Identity
from watchdog_sidecar.policy.state.backoff import BackOff, Record
from watchdog_sidecar.policy.state.blindness import Blindness
from watchdog_sidecar.policy.state.evidence import PoolEvidence
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.limit import Limit, Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.notices import Notices
from watchdog_sidecar.policy.state.parents import Parents
from watchdog_sidecar.policy.state.pool_memory import PoolMemory
from watchdog_sidecar.policy.state.pressure import PoolCgroups, Pressure
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.waits import Waits
from watchdog_sidecar.runtimes.model import Hold, Role


class Spared(NamedTuple):
    """An offence that leads to no recycle, since that would be futile."""

    offence: Offence
    why: str
    is_hold: bool = True  # False while a trial is still finding out whether a recycle is futile


@dataclass
class PoolVerdict:
    """Written by `rules`."""

    limits: tuple[Limit, ...] = ()
    headroom: float = inf
    victims: dict[int, Offence] = field(default_factory=dict)  # the workers to recycle for the pool's limits
    hold: Hold | None = None  # why no worker is recycled although a pool limit is broken
    due: set[int] = field(default_factory=set)  # the workers and job processes that have an offence
    spared: dict[int, Spared] = field(default_factory=dict)
    largest_peak: float = 0.0  # the most memory that a worker has been seen to give back at once


@dataclass
class Orders:
    """What an operator has asked for. Written by `controls`."""

    recycle: set[Identity] = field(default_factory=set)
    paused_until: float = -inf
    pauses_hard_limits: bool = False
    at_once: set[Identity] = field(default_factory=set)  # the workers in `recycle` that were ordered with `--now`

    def forget(self, worker: Identity) -> None:
        self.recycle.discard(worker)
        self.at_once.discard(worker)

    def pause_covers(self, offence: Offence, now: float) -> bool:
        return now < self.paused_until and (self.pauses_hard_limits or not offence.is_hard)


class Pool:
    def __init__(
        self,
        config: PoolConfig,
        back_offs: dict[str, Record],
        orders: Orders,
        pressures: "WeakValueDictionary[str, Pressure]",
    ) -> None:
        self.name = config.name
        self.config, self.loaded_at = config, -inf  # written by `engine`
        self.orders = orders
        # Written by `membership`.
        self.members: dict[int, Member] = {}
        self.groups: dict[Identity | None, Group] = {}
        self.families: dict[int, dict[int, Member]] = {}  # worker -> its descendants
        self.unsure: set[int] = set()
        self.empty_since: float | None = None
        self.had_workers = self.announced = False

        self.verdict = PoolVerdict()
        self.evidence = PoolEvidence()
        self.memory = PoolMemory(self.members)
        self.cgroups = PoolCgroups(pressures)
        self.left_alone: dict[int, str] = {}  # pid -> message, for non-workers over a limit; written by `left_alone`
        self.restart_advice = ""  # written by `supervision`
        self.back_off = BackOff(back_offs)
        self.waits = Waits(self.name)
        self.blindness = Blindness(self.name)
        self.notices = Notices(self.name)
        self.parents = Parents(self.name, self.members)

    @property
    def worker_count(self) -> int:
        return sum(len(group.workers) for group in self.groups.values())

    @property
    def is_at_strength(self) -> bool:
        return not any(group.places for group in self.groups.values())

    def is_dry(self, step: Step) -> bool:
        """Whether the pool is only judged and never signalled, as in a dry run or with `mode: observe`."""
        return step.dry_run or self.config.observes

    def workers(self) -> list[Member]:
        return [worker for group in self.groups.values() for worker in group.workers.values()]

    def group_of(self, member: Member) -> Group | None:
        return self.groups[member.placement.master] if member.role is Role.WORKER else None

    def owner_of(self, member: Member) -> Member | None:
        owner = self.members.get(member.placement.owner) if member.placement.owner else None
        return owner if owner and owner.role is Role.WORKER else None
