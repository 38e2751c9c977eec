"""One step of the policy: take in an observation, judge the processes it affects, and decide for their pools."""

from math import inf
from weakref import WeakValueDictionary

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.pools import Discovery
from watchdog_sidecar.messages.actions import KeepNote, Save
from watchdog_sidecar.messages.commands import Answer, Command
from watchdog_sidecar.messages.events import Worked
from watchdog_sidecar.messages.readings import MAY_SIGNAL, Failure, Identity, Observation
from watchdog_sidecar.policy import controls
from watchdog_sidecar.policy.evidence import gathering
from watchdog_sidecar.policy.rules import pools as pool_rules
from watchdog_sidecar.policy.rules import workers as worker_rules
from watchdog_sidecar.policy.rules.ceilings import warn_of_loose_limits
from watchdog_sidecar.policy.rules.cgroups import judge_cgroups
from watchdog_sidecar.policy.saved import Saved
from watchdog_sidecar.policy.state.blindness import POOL
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.pressure import Pressure
from watchdog_sidecar.policy.state.step import Eviction, Sleeper, Step, Timers
from watchdog_sidecar.policy.state.surge import Phase
from watchdog_sidecar.policy.stops import recycling
from watchdog_sidecar.policy.stops.announcing import note_exit
from watchdog_sidecar.policy.turns import spares
from watchdog_sidecar.policy.turns.pacing import pace
from watchdog_sidecar.policy.workers import membership, supervision
from watchdog_sidecar.policy.workers.exits import Exits
from watchdog_sidecar.policy.workers.leftovers import Leftovers
from watchdog_sidecar.policy.workers.readiness import keep_inspecting, look_for_handler, restore_baseline
from watchdog_sidecar.policy.workers.readings import take_reading
from watchdog_sidecar.policy.workers.schedule import schedule
from watchdog_sidecar.runtimes.model import Role

_EAGER_FOR = 15.0


class Policy:
    def __init__(self, config: Config, own_pid: int, boot_id: str, saved: Saved, dry_run: bool) -> None:
        self.config = config
        self.dry_run = dry_run
        self.pools: dict[str, Pool] = {}
        self.discovery = Discovery(own_pid)
        self.wake_at = -inf  # the next step is due then, even if nothing changes
        self.eager_until = -inf  # a new worker is expected until then
        self._boot_id, self._saved = boot_id, saved
        self._pool_of: dict[int, Pool] = {}  # by pid; a stop under way outlives a pool that a reload removes
        self._kept: set[int] = set()  # members that have lost their role, and stay only until their stop ends
        self._timers, self._eviction, self._exits = Timers(), Eviction(), Exits()
        self._pressures = WeakValueDictionary[str, Pressure]()  # an entry lasts while a pool uses that cgroup
        self._leftovers = Leftovers()
        # Masters that a config reload took out of their pool while they had spares. Each maps to that pool's name and
        # the time of the next TTOU.
        self._unwatched: dict[Identity, tuple[str, float]] = {}
        self._rung: list[Sleeper] = []
        self._applied: Config | None = None
        self._began = self._save_by = inf
        self._concerned: dict[Pool, dict[Member, None]] = {}  # the members to judge in this step, by pool

    def reconfigure(self, config: Config) -> None:
        self.config, self.wake_at = config, -inf

    def due(self, now: float) -> list[int]:
        """The processes whose deadlines have come. Their figures should be read anew before the step."""
        self._rung += self._timers.take_due(now)
        return [whom for whom in self._rung if isinstance(whom, int)]

    def step(self, seen: Observation) -> Step:
        step = self._begin(seen.now)
        self._began = min(self._began, seen.now)
        if self._applied is not self.config:
            self._configure(step)
        self._take_readings(seen, step)
        step.events += (Worked(pool, "", jobs, 0, 0.0) for pool, jobs in step.jobs_done.items())
        self._follow_processes(seen, step)
        self._give_back_spares(step)
        self._leftovers.follow(seen, self.pools, step)
        concerned, self._concerned = self._concerned, {}
        judged = {pool: self._judge_members(pool, members, step) for pool, members in concerned.items()}
        for pool in judge_cgroups(judged, self.pools.values(), step):
            judged.setdefault(pool, {})
        for pool, members in judged.items():
            self._decide(pool, members, step)
        return self._end(step)

    def obey(self, command: Command, now: float) -> tuple[Answer, Step]:
        step = self._begin(now)
        return controls.obey(command, self.pools, step), self._end(step)

    def _begin(self, now: float) -> Step:
        config = self.config
        return Step(
            now, config.interval, self._boot_id, self.dry_run, self.discovery, self._timers, config.pod, self._eviction
        )

    def _end(self, step: Step) -> Step:
        self._save_by = min(self._save_by, step.save_by)
        if step.now >= self._save_by:
            self._save_by = inf
            step.actions.append(Save(self._saved.state_of(self.pools.values(), step.now)))
        self.wake_at = min(self._timers.earliest(), self._save_by) if self._applied is self.config else -inf
        return step

    def _concern(self, pool: Pool, *members: Member | None) -> None:
        concerned = self._concerned.setdefault(pool, {})
        for member in members:
            if member:
                concerned[member] = None

    def _configure(self, step: Step) -> None:
        known, self.pools, self._applied = self.pools, {}, self.config
        for config in self.config.pools:
            name, saved = config.name, self._saved
            pool = known.pop(name, None) or Pool(
                config, saved.take_back_offs(name), saved.take_orders(name), self._pressures
            )
            self.pools[name], pool.config, pool.loaded_at = pool, config, step.now
            pool.evidence.trims_pause_too_long = False
            warn_of_loose_limits(pool, step)
            pool.blindness.keep_only({rule.kind.reason for rule in (*config.rules, *config.written_job_rules)})
            pool_rules.draw_pool_limits(pool, step)
            for member in pool.members.values():
                worker_rules.draw_limits(pool, member, step)
            for group in pool.groups.values():
                if config.max_unavailable.is_all:
                    for place in group.places:
                        group.places.close(place, step)
            self._concern(pool, *pool.members.values())
        for pool in known.values():
            for group in pool.groups.values():
                self._leave_spares(pool, group, step)
        self.discovery.configure(self.config.pools)

    def _take_readings(self, seen: Observation, step: Step) -> None:
        for pid, figure, value in seen.readings:
            if pool := self._pool_of.get(pid):
                member = pool.members[pid]
                # The host reports a refused signal under the worker's pid, even if it was for the parent.
                if figure is MAY_SIGNAL and not value and (stop := member.attempt.stop) and stop.asked_parent:
                    recycling.note_refused_parent(pool, member, stop.asked_parent, step)
                else:
                    take_reading(pool, member, figure, value, step, self._began)
                self._concern(pool, member)
        for whom in self._rung:
            if isinstance(whom, str):
                if whom in self.pools:
                    self._concern(self.pools[whom])
            elif pool := self._pool_of.get(whom):
                member = pool.members[whom]
                for figure in member.samples.overdue(member.process, step):
                    take_reading(pool, member, figure, Failure.TIMED_OUT, step, self._began)
                self._concern(pool, member)
        self._rung = []

    def _follow_processes(self, seen: Observation, step: Step) -> None:
        self._exits.note_oom_kills(seen.oom_kills, step.now)
        gone = [(pool, pool.members[pid]) for pid in set(seen.gone) if (pool := self._pool_of.get(pid))]
        gone.sort(key=lambda entry: entry[1].rss or 0, reverse=True)
        killed = {member.pid for _, member in gone if member.attempt.stop and member.attempt.stop.killed}
        for pool, member in gone:
            self._exits.tell(pool, member, step)
            note_exit(pool, member, step)
            self._leftovers.note_exit(pool, member, step)
        for pool, member in gone:
            self._drop(pool, member, step, exited=True)
        changes = self.discovery.observe(seen, killed)
        # Discovery reports each change only once. So check the kept members at every step: one is dropped when it execs
        # or its stop is called off.
        changes |= {pid: self.discovery.placements.get(pid) for pid in self._kept}
        for pid, placement in changes.items():
            self._follow(pid, placement, step)
        for master in [master for master in self._saved.notes if not self.discovery.tree.find(master)]:
            step.actions.append(KeepNote(self._saved.notes.pop(master).master, None))
        for pool in self.pools.values():
            if bool(self.discovery.blind_spot(pool.name)) != ("match" in pool.blindness.gaps):
                self._concern(pool)

    def _leave_spares(self, pool: Pool, group: Group, step: Step) -> None:
        if note := spares.hand_over(group):
            self._saved.notes[note.master], self._unwatched[note.master] = note, (pool.name, step.now)
            step.wake(pool.name, step.now)

    def _give_back_spares(self, step: Step) -> None:
        """Retire the spares of masters that no pool watches. A pool that takes a master over takes its note too."""
        for master, (pool, due_at) in list(self._unwatched.items()):
            if master in self._saved.notes and step.passed(pool, due_at):
                self._unwatched[master] = pool, step.now + spares.SIGNALS_APART
                if note := spares.give_back(self._saved.notes.pop(master), pool, step):
                    self._saved.notes[master] = note
            if master not in self._saved.notes:
                del self._unwatched[master]

    def _follow(self, pid: int, placement: Placement | None, step: Step) -> None:
        if pool := self._pool_of.get(pid):
            member = pool.members[pid]
            if placement and self.pools.get(pool.name) is pool and membership.keeps_its_part(member, pool, placement):
                self._concern(pool, member, pool.owner_of(member))
                membership.move(pool, member, placement, step)
                self._kept.discard(pid)
                return
            is_same_program = not self.discovery.tree.processes[pid].has_execed_since(member.process)
            stays_worker = is_same_program and placement and placement.role is member.role is Role.WORKER
            if placement and stays_worker and self.pools[placement.pool] is not pool:
                self._transfer(pool, member, placement, step)
                return
            # A stop runs to its end whatever else changes, unless the process has become another program.
            if member.attempt.stop and is_same_program:
                self._kept.add(pid)
                return
            self._drop(pool, member, step, exited=False)
        if placement:
            self._add(self.pools[placement.pool], placement, step)

    def _transfer(self, old_pool: Pool, old: Member, placement: Placement, step: Step) -> None:
        """Move a worker to another pool with its stop, its place and its baseline, as when a reload renames a pool."""
        old_group, pool = old_pool.groups[old.placement.master], self.pools[placement.pool]
        if not old.attempt.stop:
            old_group.places.give_back(old.pid, step)
        places = old_group.places.take_along(old)
        self._drop(old_pool, old, step, exited=False)
        self._add(pool, placement, step)
        worker, group = pool.members[old.pid], pool.groups[placement.master]
        restore_baseline(worker, old.readiness.baseline)
        if old.attempt.stop:
            recycling.resume(worker, old.attempt.stop, step)
        if not pool.config.max_unavailable.is_all:
            group.places.adopt(places)
        group.adopt_reload(old_group)
        step.save()

    def _add(self, pool: Pool, placement: Placement, step: Step) -> None:
        member = membership.add(pool, placement, self._saved, step)
        self._pool_of[member.pid] = pool
        self._concern(pool, member)
        if not (group := pool.group_of(member)):
            return
        worker_rules.draw_limits(pool, member, step)
        restore_baseline(member, self._saved.take_baseline(member))
        if stop := self._saved.take_stop(member):
            recycling.resume(member, stop, step)
        if group.master in self._saved.notes:
            spares.resume(group, self._saved.notes.pop(group.master), step)

    def _drop(self, pool: Pool, member: Member, step: Step, *, exited: bool) -> None:
        self._concern(pool, pool.owner_of(member))
        worker_rules.forget(pool, member, step)
        membership.drop(pool, member, step, exited=exited)
        del self._pool_of[member.pid]
        self._kept.discard(member.pid)

    def _judge_members(self, pool: Pool, concerned: dict[Member, None], step: Step) -> dict[Member, None]:
        for group in pool.groups.values():
            group.places.fill(step)
        members = self._with_families(pool, concerned)
        for member in members:
            worker_rules.judge(pool, member, step)
        return members

    def _decide(self, pool: Pool, members: dict[Member, None], step: Step) -> None:
        if pool.verdict.limits or pool.verdict.victims or pool.verdict.hold or pool.config.uses_percent:
            for worker in pool_rules.judge_pool(pool, step):
                worker_rules.judge(pool, worker, step)
                members |= dict.fromkeys((worker, *worker.job_processes))
        for member in members:
            if member.life.has_turn and not step.dry_run:
                recycling.carry_on(pool, member, step)
        if pool.cgroups.have_changed():
            warn_of_loose_limits(pool, step)
        if self.pools.get(pool.name) is pool:
            self._tend(pool, step)
        for member in members:
            keep_inspecting(member, step)
            if member.readiness.ready and not pool.restart_advice and not self.dry_run:
                supervision.advise(pool, member, step)
            look_for_handler(pool, member, step)
            schedule(pool, member, step)

    def _with_families(self, pool: Pool, concerned: dict[Member, None]) -> dict[Member, None]:
        """Add each member's worker and that worker's job processes, since their verdicts depend on each other."""
        members: dict[Member, None] = {}
        for member in concerned:
            if pool.members.get(member.pid) is member:
                members[member] = None
                worker = pool.owner_of(member) or member
                if worker.descendants:
                    members[worker] = None
                    members.update((one, None) for one in worker.descendants.values() if one.role is Role.JOB)
        return members

    def _tend(self, pool: Pool, step: Step) -> None:
        controls.expire_orders(pool, step)
        for group in pool.groups.values():
            is_reloaded = group.surge and group.surge.asked_at < pool.loaded_at
            if is_reloaded and not any(spares.is_in_pool(pool, worker, step) for worker in group.workers.values()):
                self._leave_spares(pool, group, step)
        pace(pool, step)
        gathering.compare_with_a_new_worker(pool, step)
        membership.drop_empty_groups(pool, step)
        membership.tell_presence(pool, step)
        self._tell_blindness(pool, step)
        for group in pool.groups.values():
            for place in group.places:
                if not (new := group.places.occupant(place)):
                    self.eager_until = max(self.eager_until, (place.exited_at or -inf) + _EAGER_FOR)
                elif place.replacement and not new.report:
                    self.eager_until = max(self.eager_until, new.seen_at + 1)
            if group.surge and group.surge.phase is not Phase.SERVING:
                self.eager_until = max(self.eager_until, step.now + step.interval)
                step.wake(pool.name, step.now + step.interval / 2)

    def _tell_blindness(self, pool: Pool, step: Step) -> None:
        if why := self.discovery.blind_spot(pool.name):
            pool.blindness.note_unknown("match", POOL, why, step.now)
        else:
            pool.blindness.note_known("match", POOL)
        if pool.blindness.gaps or pool.blindness.active:
            pool.blindness.tell(max(2 * pool.config.boot_time, 5 * step.interval), step)
