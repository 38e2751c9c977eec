"""One step of the policy: take in an observation, judge what changed, and let each pool take its turns."""

from math import inf

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.messages.actions import FindMemoryLimit, KeepNote
from watchdog_sidecar.messages.readings import Observation, SurgeNote
from watchdog_sidecar.policy.budget import Budget
from watchdog_sidecar.policy.census import Census
from watchdog_sidecar.policy.intake import take_reading
from watchdog_sidecar.policy.judging import judge
from watchdog_sidecar.policy.levels import Level
from watchdog_sidecar.policy.pacing import pace
from watchdog_sidecar.policy.recycling import carry_on
from watchdog_sidecar.policy.roster import Roster, set_levels, tell_presence
from watchdog_sidecar.policy.schedule import schedule
from watchdog_sidecar.policy.state import Node, Pool, Turn
from watchdog_sidecar.policy.surge import lower

_MEMORY_LIMIT_EVERY = 60.0
_EAGER_FOR = 15.0


class Policy:
    def __init__(
        self, config: Config, own_pid: int, boot_id: str, notes: list[SurgeNote], dry_run: bool = False
    ) -> None:
        self.config = config
        self.dry_run = dry_run
        self.pools: dict[str, Pool] = {}
        self.census = Census(own_pid)
        self.roster = Roster(notes)
        self.wake_at = -inf  # the next step is due then, even if nothing changes
        self.eager_until = -inf  # a new worker is expected until then
        self._boot_id = boot_id
        self._timers: dict[int | str, float] = {}
        self._applied: Config | None = None
        self._watching_since = inf

    def reconfigure(self, config: Config) -> None:
        self.config, self.wake_at = config, -inf

    def due(self, now: float) -> list[int]:
        """The processes whose deadlines have come. Their figures should be read anew before the step."""
        return [pid for pid, at in self._timers.items() if at <= now and isinstance(pid, int)]

    def step(self, seen: Observation) -> Turn:
        turn = Turn(seen.now, self.config.interval, self._boot_id, self.dry_run, self.census, self._timers)
        self._watching_since = min(self._watching_since, seen.now)
        nodes = self.roster.nodes
        dirty: list[Node | None] = self._configure(turn) if self._applied is not self.config else []
        if seen.now >= self.wake_at:
            for whom in [whom for whom, at in self._timers.items() if at <= seen.now]:
                del self._timers[whom]
                dirty.append(nodes.get(whom) if isinstance(whom, int) else None)
        for pid, figure, value in seen.readings:
            if node := nodes.get(pid):
                take_reading(node, figure, value, turn, self._watching_since)
                dirty += (
                    (node, node.owner, *(node.owner or node).job_processes) if node.owner or node.members else (node,)
                )
        dirty += (self.roster.exited(pid, turn) for pid in seen.gone if pid in nodes)
        if self.census.observe(seen):
            dirty += self.roster.update(self.pools, turn)
        for name, limit in seen.memory_limits.items():
            dirty += self._rescale(self.pools[name], limit, turn) if name in self.pools else ()

        changed = [node for node in dict.fromkeys(dirty) if node and nodes.get(node.pid) is node]
        for node in changed:
            judge(node, turn)
        for pool in self.pools.values():
            if pool.budget.levels or pool.budget.victim:
                for node in pool.budget.judge(pool, turn):
                    if nodes.get(node.pid) is node:
                        judge(node, turn)
                        changed.append(node)
        for node in changed:
            carry_on(node, turn)
        for pool in self.pools.values():
            self._tend(pool, turn)
        for node in changed:
            schedule(node, turn)
        self.wake_at = min(self._timers.values(), default=inf)
        return turn

    def _tend(self, pool: Pool, turn: Turn) -> None:
        pace(pool, turn)
        tell_presence(pool, turn)
        for group in pool.groups.values():
            for slot in group.slots:
                self.eager_until = max(self.eager_until, (slot.exited_at or -inf) + _EAGER_FOR * (not slot.replacement))
                if slot.replacement and not slot.replacement.report:
                    self.eager_until = max(self.eager_until, slot.replacement.seen_at + 1)
            if group.surge:
                self.eager_until = max(self.eager_until, turn.now + turn.interval)
        if pool.config.uses_percent and pool.groups and turn.passed(pool.name, pool.memory_limit_due):
            pool.memory_limit_due = turn.now + _MEMORY_LIMIT_EVERY
            if pids := tuple(worker.pid for worker in pool.workers()):
                turn.actions.append(FindMemoryLimit(pool.name, pids))

    def _configure(self, turn: Turn) -> list[Node | None]:
        known, self._applied = dict(self.pools), self.config
        pools = {}
        for config in self.config.pools:
            pool = pools[config.name] = known.pop(config.name, Pool(config, Budget()))
            pool.config = config
            levels = {level.rule: level for level in pool.budget.levels}
            pool.budget.levels = tuple(
                levels.get(rule) or Level(rule, f"{self._boot_id} {config.name}", pool.memory_limit)
                for rule in config.rules
                if rule.kind.scope == "pool"
            )
            for worker in pool.workers():
                set_levels(worker, turn)
            if config.max_unavailable.is_all:
                for group in pool.groups.values():
                    group.slots.clear()
        for pool in known.values():
            for group in pool.groups.values():
                if group.surge and not group.surge.note.lowered:
                    lower(group.surge, pool, turn)
                if group.surge:
                    turn.actions.append(KeepNote(group.surge.note.master, None))
        self.pools = pools
        self.census.configure(self.config.pools)
        for node in self.roster.nodes.values():
            node.job_name, node.period = None, 0.0
        return list(self.roster.nodes.values())

    def _rescale(self, pool: Pool, limit: int | None, turn: Turn) -> list[Node]:
        if limit is None:
            message = (
                "cannot read the memory limit of the workers' cgroup, so percentages are not applied. Run the "
                "watchdog with the workers' uid and gid, or write sizes"
            )
            pool.problem(turn, "unreadable", message, topic="cgroup")
        if limit == pool.memory_limit:
            return []
        pool.memory_limit = limit
        nodes = list(pool.nodes.values())
        for level in (*pool.budget.levels, *(level for n in nodes for level in (*n.levels, *n.job_levels))):
            level.rescale(limit)
        return nodes
