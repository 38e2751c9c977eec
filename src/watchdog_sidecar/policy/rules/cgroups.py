"""Holds each cgroup to the percentages of the pools in it, and picks the workers that are to go (docs/memory.md)."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

from watchdog_sidecar.messages.readings import NEIGHBOURS
from watchdog_sidecar.policy.rules import backstop, footprints, futility, payers
from watchdog_sidecar.policy.rules.ceilings import mark_of
from watchdog_sidecar.policy.rules.looking import offence_of
from watchdog_sidecar.policy.state.levels import PEAK_SECONDS
from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.limit import Limit, Offence, worst
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.pressure import LONG_PEAK_SECONDS, Pressure
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.turns import recycle_cost
from watchdog_sidecar.policy.turns.replacing import awaited_drain
from watchdog_sidecar.runtimes.model import Hold, Role
from watchdog_sidecar.units import show_size

_PRESSED_WITHIN = 10.0  # seconds to the ceiling
_QUICK_STOP = 1.0
_KEPT_FREE = 0.05  # of the ceiling, when several workers exit at once
_HIGHEST_PEAK = 0.98  # of the kill line
_BOOTS_WITHIN = 2.0
_NAMED_AFTER, _NEIGHBOURS_READ_EVERY = 2.0, 5.0
_USE = "all that its cgroup uses"


def judge_cgroups(concerned: Iterable[Pool], pools: Iterable[Pool], step: Step) -> list[Pool]:
    """Judge each cgroup of the concerned pools once. Returns the pools whose cgroup has a new verdict."""
    tenants: dict[Pressure, dict[Pool, list[Member]]] = {
        pressure: {} for pool in concerned if pool.config.uses_percent for pressure in pool.cgroups.pressures.values()
    }
    for pool in pools if tenants else ():
        for name, pids in pool.cgroups.workers.items() if pool.config.uses_percent else ():
            for pressure in filter(tenants.__contains__, pool.cgroups.pressures_on(name)):
                tenants[pressure].setdefault(pool, []).extend(map(pool.members.__getitem__, pids))
    changed: list[Pool] = []
    for pressure, inside in tenants.items():
        before = pressure.victims, pressure.holds
        if inside:
            _Judgement(pressure, inside, step).run()
        if before != (pressure.victims, pressure.holds):
            changed += inside
    return changed


class _Judgement:
    """One look at one cgroup: whether it is over a limit, and which workers are to go for that."""

    def __init__(self, pressure: Pressure, inside: dict[Pool, list[Member]], step: Step) -> None:
        self._pressure, self._cgroup, self._inside, self._step = pressure, pressure.cgroup, inside, step
        self._pool_of = {worker: pool for pool, workers in inside.items() for worker in workers}
        self._chosen_before, self._held_before = pressure.victims, pressure.holds
        pressure.victims, pressure.holds = {}, {}

    def run(self) -> None:
        pressure, step = self._pressure, self._step
        offences = {pool: self._look(pool) for pool in self._inside}
        pressure.is_disturbed = any(map(self._is_in_transit, self._pool_of))
        pressure.largest_peak = self._largest_peak() if self._all_tell_of_jobs() else inf
        mark = min(mark_of(pool, pressure) for pool in self._inside)
        if self._cgroup.used <= mark:
            pressure.over_at = pressure.unhelped_since = None
            return
        if pressure.over_at is None:
            pressure.over_at, pressure.over_since = self._cgroup.used, step.now
        pressure.over_at = min(pressure.over_at, max(pressure.floor, mark))
        is_measured = True
        for pool, workers in self._inside.items():
            is_measured &= footprints.measure(pool, workers, self._cgroup, pressure.over_since, step)
        may_choose = pressure.read_at >= pressure.valid_after and (is_measured or self._is_about_to_fill())
        # A pool that signals nothing is judged apart, or the others would wait for a recycle that never comes.
        idle = {pool for pool in self._inside if pool.is_dry(step) or pool.orders.paused_until > step.now}
        for pools in ([pool for pool in self._inside if pool not in idle], *([pool] for pool in idle)):
            graceful = {pool: one for pool in pools if (one := self._worst(pool, offences[pool], hard=False))}
            if graceful:
                self._recycle(graceful, may_choose)
            hard = {pool: one for pool in pools if (one := self._worst(pool, offences[pool], hard=True))}
            if pressure.read_at >= pressure.valid_after:
                self._kill(pools, hard, mark)
        if pressure.floor > mark and not pressure.victims:  # a peak can hide for a moment why nobody goes
            standing = {pool: hold for pool, hold in self._held_before.items() if hold.cause != "slow_stop"}
            pressure.holds = standing | pressure.holds

    def _look(self, pool: Pool) -> list[Offence]:
        cgroups, name, step = pool.cgroups, self._cgroup.name, self._step
        rules = [rule for rule in pool.config.rules if rule.kind.scope == "pool" and rule.percent]
        limits = cgroups.limits.get(name, ())
        if rules != [limit.rule for limit in limits]:
            limits = cgroups.limits[name] = tuple(Limit(rule, f"{step.boot_id} {pool.name}", None) for rule in rules)
        offences = []
        for limit in limits:
            mark_before = limit.mark
            limit.rescale(self._cgroup.ceiling)
            if limit.mark != mark_before:
                cgroups.found_over.add(name)
            limit.look(self._cgroup.used, pool.name, step)
            if not limit.broken:
                limit.told = False
            if offence := offence_of(pool, None, limit, step, _USE):
                offences.append(replace(offence, runaway=False))
        if self._cgroup.used <= mark_of(pool, self._pressure) and self._is_fully_known(pool):
            cgroups.found_over.discard(name)
        return offences

    def _is_fully_known(self, pool: Pool) -> bool:
        """Whether the cgroup's use has been read since the config was loaded, with all the pool's workers in it."""
        is_whole = pool.is_at_strength and all(worker.verdict.footprint for worker in self._inside[pool])
        return is_whole and self._pressure.read_at > pool.loaded_at

    def _worst(self, pool: Pool, offences: list[Offence], *, hard: bool) -> Offence | None:
        """The worst hard or graceful offence.

        A graceful one is marked as pressed once the cgroup would soon be full, or has used a third of the room that it
        had when it passed the limit.
        """
        offence, pressure = worst([one for one in offences if one.is_hard == hard]), self._pressure
        if offence and not hard and self._may_wait_out_a_peak(pool, offence):
            return None
        if not offence or hard or payers.grown(list(self._pool_of)) <= payers.NOISE * self._cgroup.ceiling:
            return offence
        room, room_then = self._cgroup.ceiling - pressure.floor, self._cgroup.ceiling - (pressure.over_at or 0)
        return replace(offence, pressed=room < max(_PRESSED_WITHIN * pressure.rate, room_then * 2 / 3))

    def _is_about_to_fill(self) -> bool:
        return self._pressure.rate * _QUICK_STOP * 2 > self._pressure.room

    def _passing(self) -> float:
        return max(payers.passing(list(self._pool_of)), self._cgroup.used - self._pressure.floor)

    def _at_rest(self) -> float:
        """What the cgroup uses without a peak that is under way."""
        used, pressure = self._cgroup.used, self._pressure
        if payers.last_grew_at(list(self._pool_of)) < self._step.now - LONG_PEAK_SECONDS:
            return pressure.long_floor  # whatever has come on top of that since, no worker has kept it
        passing = self._passing() if self._all_tell_of_jobs() else used - pressure.long_floor
        # A leak that has only just been seen looks like a peak. So no more is taken off than a peak has given back.
        return used - min(passing + pressure.ended_peak, self._largest_peak())

    def _may_wait_out_a_peak(self, pool: Pool, offence: Offence) -> bool:
        """Whether only a peak breaks the limit, and either swap can take it or a trial is about to tell more."""
        if not (peak := self._largest_peak()) or self._at_rest() > offence.limit:
            return False
        return self._cgroup.swap_left > peak or (futility.is_learning(pool, offence) and not self._is_crowded())

    def _is_crowded(self) -> bool:
        """Whether there is too little room for leeway: at rest, or with a peak or a worker's exit on top."""
        cgroup, at_rest = self._cgroup, self._at_rest()
        kill_line = inf if cgroup.until_kill is None else cgroup.used + cgroup.until_kill
        on_top = max(self._largest_peak(), self._costliest_exit())
        return at_rest > futility.CROWDED * cgroup.ceiling or at_rest + on_top > _HIGHEST_PEAK * kill_line

    def _is_in_a_large_peak(self) -> bool:
        """Small ones do not count, since the start of a leak looks just like them."""
        ceiling, risen = self._cgroup.ceiling, self._cgroup.used - self._at_rest()
        return self._largest_peak() > _KEPT_FREE * ceiling and risen > payers.NOISE * ceiling

    def _fit_only_after_the_peak(self, workers: list[Member]) -> bool:
        """Whether the peak fits, and so do these workers' exits, but together they would set off the backstop."""
        room = (1 - backstop.MARGIN) * self._cgroup.ceiling - self._at_rest()
        peak, cost = self._largest_peak(), sum(map(recycle_cost.of_exit, workers))
        return max(peak, cost) <= room < peak + cost

    def _costliest_exit(self) -> float:
        return max(map(recycle_cost.of_exit, self._pool_of))

    def _largest_peak(self) -> float:
        return max(pool.verdict.largest_peak for pool in self._inside)

    def _all_tell_of_jobs(self) -> bool:
        return all(worker.report and worker.report.busy is not None for worker in self._pool_of)

    def _gains(self, offences: dict[Pool, Offence]) -> dict[Member, float]:
        cgroup, found = self._cgroup, dict[Member, float]()
        leeway = futility.Leeway(self._pressure.room + self._passing(), is_used_up=self._is_crowded())
        for pool, offence in offences.items():
            lasting, workers = cgroup.used - self._passing(), self._inside[pool]
            could_help = lasting - payers.kept(list(self._pool_of)) < offence.limit < lasting
            has_lasted = self._step.passed(pool.name, self._pressure.over_since + 2 * PEAK_SECONDS)
            suspect_all = cgroup.name in pool.cgroups.found_over and could_help and has_lasted
            found |= payers.gains(pool, workers, offence, leeway, self._step, suspect_all=suspect_all)
        # What a lingering worker has gained says nothing of whether another's recycle is worth it.
        found = {worker: gain for worker, gain in found.items() if worker.life.state is not State.LINGERING}
        lowest = min(offences.values(), key=lambda one: one.limit)
        risen = max(self._passing(), cgroup.used - self._pressure.long_floor)  # not every peak is seen in a worker
        return found if payers.are_worth_it(found, lowest, risen, cgroup.ceiling) else {}

    def _recycle(self, offences: dict[Pool, Offence], may_choose: bool) -> None:
        going = [worker for pool in offences for worker in self._inside[pool] if worker.life.has_turn]
        chosen = list(going)
        if may_choose and (gains := self._gains(offences)):
            self._pressure.unhelped_since = None
            chosen += self._whom_to_recycle(gains, going, min(offences.values(), key=lambda one: one.limit))
        elif may_choose and not going:
            for pool, offence in offences.items():
                self._say_why_nobody_goes(pool, offence)
        self._pressure.victims.update((worker.pid, offences[self._pool_of[worker]]) for worker in chosen)

    def _whom_to_recycle(self, gains: dict[Member, float], going: list[Member], offence: Offence) -> Iterator[Member]:
        """One at a time. When pressed, as many as it takes and there is room for, whoever else is still draining."""
        pressure = self._pressure
        if not offence.pressed and (draining := [worker for worker in going if worker.life.state is not State.STUCK]):
            pool = self._pool_of[draining[0]]
            if hold := awaited_drain(pool, draining, offence, self._step):
                pressure.holds[pool.name] = hold
            return
        # A job that is expected to end soon may not. There must then still be room for another worker's exit.
        room_later = pressure.room - pressure.rate * _QUICK_STOP - _KEPT_FREE * self._cgroup.ceiling
        short_job = _QUICK_STOP if room_later > self._costliest_exit() else _QUICK_STOP / 4
        exiting = [worker for worker in going if self._stops_quickly(worker, short_job)]
        needed = self._cgroup.used + pressure.rate * _QUICK_STOP - offence.limit
        needed -= sum(gains.get(worker, 0) for worker in exiting)
        room = pressure.room - _KEPT_FREE * self._cgroup.ceiling - sum(map(recycle_cost.of_going_with_others, exiting))
        least = sum(gains.values()) / len(self._pool_of) / 8
        staying = [worker for worker, gain in gains.items() if not worker.life.has_turn and gain > least]
        is_in_a_peak = self._is_in_a_large_peak()
        leaving = list(going)  # also those that seem busy, since their jobs may end at any moment
        # The last choice stands unless another is clearly better. If it kept changing, no worker would get its turn.
        for worker in sorted(staying, key=lambda one: -gains[one] * (1.25 if one.pid in self._chosen_before else 1)):
            if needed <= 0 or (exiting and recycle_cost.of_going_with_others(worker) > room):
                return
            if is_in_a_peak and self._fit_only_after_the_peak([*leaving, worker]):
                continue
            leaving.append(worker)
            yield worker
            if not offence.pressed:
                return
            if self._stops_quickly(worker, short_job):
                exiting.append(worker)
                needed, room = needed - gains[worker], room - recycle_cost.of_going_with_others(worker)

    def _kill(self, pools: list[Pool], offences: dict[Pool, Offence], mark: float) -> None:
        """Choose one worker to kill: for a broken `hard_pool_memory`, or else as the backstop."""
        at_kill_line = backstop.offence_of(self._cgroup)
        if not offences and not at_kill_line:
            return
        if any(member.life.state is State.KILLED for pool in self._inside for member in pool.members.values()):
            return  # the memory that it will free may be enough
        able = [worker for pool in pools for worker in self._inside[pool] if not worker.was_killed]
        earlier = [worker for worker in able if (one := self._chosen_before.get(worker.pid)) and one.is_hard]
        victim = earlier[0] if earlier else None
        if offences and not victim:
            victim = self._whom_a_hard_limit_kills(offences, able)
        if at_kill_line and not victim and self._pressure.is_rising:
            guarded = [worker for worker in able if self._pool_of[worker].config.has_backstop]
            victim = backstop.whom_to_kill(guarded, self._cgroup, mark)
        if victim and (offence := offences.get(self._pool_of[victim], at_kill_line)):
            self._pressure.victims[victim.pid] = offence

    def _whom_a_hard_limit_kills(self, offences: dict[Pool, Offence], able: list[Member]) -> Member | None:
        """A job's peak counts here, since the user has asked for KILL at this use."""
        gains = self._gains(offences)
        for worker in able:
            if self._pool_of[worker] in offences and (passing := payers.passing([worker])) > 0:
                gains[worker] = gains.get(worker, 0) + passing
        learning = [pool for pool, offence in offences.items() if futility.is_learning(pool, offence)]
        gains = {worker: gain for worker, gain in gains.items() if worker in able}
        if not learning and sum(gains.values()) > payers.NOISE * self._cgroup.ceiling:
            return max(gains, key=gains.__getitem__)
        for pool, offence in offences.items():
            self._say_why_nobody_goes(pool, offence)
        return None

    def _is_in_transit(self, worker: Member) -> bool:
        if worker.life.has_turn:
            return self._stops_quickly(worker)
        pool = self._pool_of[worker]
        is_replacement = worker.pid in pool.groups[worker.placement.master].places.replacements
        booted_by = worker.process.started + _BOOTS_WITHIN
        return is_replacement and worker.readiness.booting and not self._step.passed(pool.name, booted_by)

    def _stops_quickly(self, worker: Member, short_job: float = _QUICK_STOP) -> bool:
        """Whether the worker should be gone in a moment. A job that is older than `short_job` may take any time."""
        report, stop, step = worker.report, worker.attempt.stop, self._step
        within = _QUICK_STOP
        if report and report.busy:
            since, within = report.since, short_job
        elif report and report.busy is not None:
            since = max(worker.progress.advanced_at, stop.began if stop else step.now)
        else:
            since = stop.began if stop else None
        return since is None or not step.passed(self._pool_of[worker].name, since + within)

    def _say_why_nobody_goes(self, pool: Pool, offence: Offence) -> None:
        cgroup, pressure, step, reader = self._cgroup, self._pressure, self._step, self._inside[pool][0]
        if self._pressure.floor <= offence.limit or cgroup.used - payers.passing(list(self._pool_of)) <= offence.limit:
            return
        if futility.is_undecided(pool, offence, step):
            return
        pressure.unhelped_since = pressure.unhelped_since or step.now
        if not step.passed(pool.name, pressure.unhelped_since + _NAMED_AFTER):
            return
        reader.samples.has_fresh(reader.process, NEIGHBOURS, _NEIGHBOURS_READ_EVERY, step)
        if not reader.samples.has(NEIGHBOURS):
            return
        holders = [(cgroup.tmpfs, "files on tmpfs hold"), (cgroup.kernel, "kernel memory, such as buffers, holds")]
        for one in reader.samples.value(NEIGHBOURS) or ():
            if not (member := pool.members.get(one.pid)):
                holders.append((one.size, f"process {one.pid} ({one.name}) holds"))
            elif member.role is not Role.WORKER and not member.placement.owner:
                holders.append((one.size, f"{member} holds"))
        size, holder = max(holders)
        use, kept = (
            f"the cgroup uses {show_size(cgroup.used)} of {show_size(cgroup.ceiling)}",
            payers.kept(self._inside[pool]),
        )
        if size > kept and not futility.warm_size(pool, offence):
            hold = Hold("memory_elsewhere", f"{use}, and no recycle can help: {holder} {show_size(size)}")
        else:
            each, ceiling = kept / len(self._inside[pool]), cgroup.used / futility.CROWDED
            hold = Hold(
                "futile",
                f"{use}, above {offence.rule.kind.key} {offence.rule.high:g}%, with workers that have levelled off at "
                f"{show_size(each)} each. Raise the cgroup's limit to {futility.advised_limit(ceiling)}, or run fewer "
                "workers",
            )
        pressure.holds[pool.name] = hold
