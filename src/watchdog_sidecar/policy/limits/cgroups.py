"""Holds each cgroup of a pool to its percentages, and picks the workers that are to go (docs/memory.md)."""

from collections.abc import Iterator
from dataclasses import replace

from watchdog_sidecar.config.rules import KINDS, Rule
from watchdog_sidecar.messages.readings import CGROUP, NEIGHBOURS
from watchdog_sidecar.policy.lifecycle import State
from watchdog_sidecar.policy.limit import Limit, Offence, worst
from watchdog_sidecar.policy.limits import gains
from watchdog_sidecar.policy.limits.futility import why_futile
from watchdog_sidecar.policy.limits.looking import offence_of
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.pressure import Pressure
from watchdog_sidecar.policy.replacing import awaited_drain
from watchdog_sidecar.policy.schedule import STEADY_FLOOR, SUDDEN_LEAK
from watchdog_sidecar.policy.step import Step
from watchdog_sidecar.runtimes.model import Hold, Role
from watchdog_sidecar.units import show_size

_USUAL_MARK = 0.85  # of the ceiling, for a pool whose percentages are all in workers' rules
_FILLING_PERIOD = 1 / 32
_PRESSED_WITHIN = 10.0  # seconds to the ceiling
_QUICK_STOP = 1.0
_KEPT_FREE = 0.05  # of the ceiling, when several workers exit at once
_BOOTS_WITHIN = 2.0  # presumed, of a worker that does not say
_WORTH_RECYCLING, _WORTH_KILLING = 0.05, 0.01  # shares of the ceiling
_NAMED_AFTER, _NEIGHBOURS_READ_EVERY = 2.0, 5.0
_BACKSTOP = Rule(KINDS["hard_pool_memory"], 100, 100, percent=True)


def judge_cgroups(pool: Pool, step: Step) -> Iterator[tuple[Member, Offence]]:
    inside: dict[Pressure, list[Member]] = {}
    for name, pids in pool.cgroups.workers.items():
        if pressures := pool.cgroups.pressures_on(name):
            workers = [pool.members[pid] for pid in pids]
            _keep_reading(pool, workers, pressures, step)
            for pressure in pressures:
                inside.setdefault(pressure, []).extend(workers)
    for pressure, workers in inside.items():
        yield from _judge(pool, pressure, workers, step)


def _mark(pressure: Pressure) -> float:
    marks = (limit.mark for limit in pressure.limits if limit.mark and not limit.rule.log_only)
    return min(marks, default=_USUAL_MARK * pressure.cgroup.ceiling)


def _keep_reading(pool: Pool, workers: list[Member], pressures: list[Pressure], step: Step) -> None:
    """Through any one worker, and sooner as a cgroup nears its mark."""

    def period(pressure: Pressure) -> float:
        left, rate = _mark(pressure) - pressure.cgroup.used, pressure.rate
        soon = max(left / 2, pressure.room / 16) / rate if rate else step.interval
        if left < 0 and pressure.is_disturbed:
            soon = 0
        sudden = max(left / min(SUDDEN_LEAK, pressure.cgroup.ceiling), STEADY_FLOOR)
        return min(max(soon, _FILLING_PERIOD), sudden, step.interval)

    every = step.shared_period(min(map(period, pressures)))
    read_at = min(pressure.read_at for pressure in pressures)
    due = min([(read_at // every + 1) * every, *(one.valid_after for one in pressures if one.valid_after > read_at)])
    if step.passed(pool.name, due):
        reader = min(workers, key=lambda one: (one.life.has_turn, one.samples.failure(CGROUP) is not None))
        if step.passed(pool.name, reader.samples.read_at(CGROUP) + (every if reader.samples.failure(CGROUP) else 0)):
            reader.samples.ask(reader.process, CGROUP, step)


def _judge(pool: Pool, pressure: Pressure, workers: list[Member], step: Step) -> Iterator[tuple[Member, Offence]]:
    cgroup, offence = pressure.cgroup, _offence(pool, pressure, step)
    pressure.is_disturbed = any(_is_in_transit(pool, worker, step) for worker in workers)
    if cgroup.used <= _mark(pressure):
        pressure.over_at = pressure.unhelped_since = None
        if pool.back_off.records and all(worker.readiness.ready for worker in workers) and pool.is_at_strength:
            pool.back_off.clear("max_pool_memory", step)
            pool.back_off.clear("hard_pool_memory", step)
        return
    if pressure.over_at is None:
        pressure.over_at, pressure.over_since = cgroup.used, step.now
    pressure.over_at = min(pressure.over_at, cgroup.used)
    is_measured = gains.measure(pool, workers, cgroup, pressure.over_since, step)
    gain = gains.gains(pool, workers, cgroup)
    is_current = pressure.read_at >= pressure.valid_after
    # Until a fresh worker's size is known, a boot cannot be told from a leak, and neither can what a recycle frees.
    first_boot = not pool.verdict.fresh_sizes and any(_is_new(pool, worker, step) for worker in workers)
    if pool.config.has_backstop and pressure.is_about_to_burst(may_level_off=first_boot):
        offence = Offence(_BACKSTOP, cgroup.used, cgroup.used, note=f"of a ceiling of {show_size(cgroup.ceiling)}")
    if offence and offence.is_hard and is_current and (victim := _whom_to_kill(pool, pressure, gain)):
        yield victim, offence
    if not (offence := _graceful(pressure)):
        return
    going = [worker for worker in workers if worker.life.has_turn]
    yield from ((worker, offence) for worker in going)
    if first_boot or not is_current or not (is_measured or pressure.rate * _QUICK_STOP * 2 > pressure.room):
        return
    if sum(gain.values()) < max(
        min(_WORTH_RECYCLING * cgroup.ceiling, pressure.room / 2), _WORTH_KILLING * cgroup.ceiling
    ):
        _name_the_holder(pool, pressure, workers, offence, step)
        return
    pressure.unhelped_since = None
    yield from ((worker, offence) for worker in _whom_to_recycle(pool, pressure, gain, going, offence, step))


def _is_in_transit(pool: Pool, worker: Member, step: Step) -> bool:
    if worker.life.has_turn:
        return _stops_quickly(pool, worker, step)
    return worker.readiness.booting and not step.passed(pool.name, worker.process.started + _BOOTS_WITHIN)


def _stops_quickly(pool: Pool, worker: Member, step: Step) -> bool:
    report, stop = worker.report, worker.attempt.stop
    if report and report.busy is not None:
        since = report.since if report.busy else max(worker.progress.advanced_at, stop.began if stop else step.now)
    else:
        since = stop.began if stop else None
    return since is None or not step.passed(pool.name, since + _QUICK_STOP)


def _exit_cost(pool: Pool, worker: Member) -> float:
    """An interpreter that shuts down writes to its whole heap, and so copies much of what a fork shared."""
    return ((worker.rss or 0) - gains.own_memory(pool, worker)) / 2 if worker.process.forked else 0


def _is_new(pool: Pool, worker: Member, step: Step) -> bool:
    if worker.verdict.is_measured_fresh or worker.process.started < pool.loaded_at:
        return False
    booting = worker.readiness.booting or worker.readiness.ready  # one that is ready is about to be measured
    return not step.passed(pool.name, worker.process.started + (pool.config.boot_time if booting else _BOOTS_WITHIN))


def _offence(pool: Pool, pressure: Pressure, step: Step) -> Offence | None:
    rules = [rule for rule in pool.config.rules if rule.kind.scope == "pool" and rule.percent]
    if rules != [limit.rule for limit in pressure.limits]:
        pressure.limits = tuple(Limit(rule, f"{step.boot_id} {pool.name}", None) for rule in rules)
    offences = []
    for limit in pressure.limits:
        limit.rescale(pressure.cgroup.ceiling)
        limit.look(pressure.cgroup.used, pool.name, step)
        if not limit.broken:
            limit.told = False
        if offence := offence_of(pool, None, limit, step, "all that its cgroup uses"):
            offences.append(offence)
    return worst(offences)


def _graceful(pressure: Pressure) -> Offence | None:
    """It is pressed once the ceiling is near in time, or a third of the room that was left has gone."""
    limits = (limit for limit in pressure.limits if not (limit.rule.log_only or limit.rule.kind.is_hard))
    if not (offence := worst([one for limit in limits if (one := limit.offence(note="all that its cgroup uses"))])):
        return None
    room_then = pressure.cgroup.ceiling - (pressure.over_at or 0)
    return replace(offence, pressed=pressure.room < max(_PRESSED_WITHIN * pressure.rate, room_then * 2 / 3))


def _whom_to_recycle(
    pool: Pool, pressure: Pressure, gain: dict[Member, float], going: list[Member], offence: Offence, step: Step
) -> Iterator[Member]:
    """One at a time. When pressed, as many as it takes and there is room for, and a slow drain counts for nothing."""
    if not offence.pressed and (draining := [worker for worker in going if worker.life.state is not State.STUCK]):
        pool.verdict.hold = pool.verdict.hold or awaited_drain(pool, draining, offence, step)
        return
    exiting = [worker for worker in going if _stops_quickly(pool, worker, step)]
    needed = pressure.cgroup.used + pressure.rate * _QUICK_STOP - offence.limit - sum(map(gain.__getitem__, exiting))
    room = pressure.room - _KEPT_FREE * pressure.cgroup.ceiling - sum(_exit_cost(pool, worker) for worker in exiting)
    least = sum(gain.values()) / len(gain) / 8
    staying = [worker for worker in gain if not worker.life.has_turn and gain[worker] > least]
    # The last choice stands unless another is clearly better, or none would ever wait long enough for its turn.
    for worker in sorted(staying, key=lambda one: -gain[one] * (1.25 if one.pid in pool.verdict.victims else 1)):
        if needed <= 0 or (exiting and _exit_cost(pool, worker) > room):
            return
        yield worker
        if not offence.pressed:
            return
        if _stops_quickly(pool, worker, step):
            exiting.append(worker)
            needed, room = needed - gain[worker], room - _exit_cost(pool, worker)


def _whom_to_kill(pool: Pool, pressure: Pressure, gain: dict[Member, float]) -> Member | None:
    """Whoever frees most for the least work lost, unless one that was killed is still to free its memory."""

    def work_lost(worker: Member) -> float:
        return 1 if not worker.report or worker.report.busy is None else worker.report.busy

    if any(member.life.state is State.KILLED for member in pool.members.values()):
        return None
    least = min(_WORTH_KILLING * pressure.cgroup.ceiling, max(gain.values()) / 2)
    if sum(gain.values()) < _WORTH_KILLING * pressure.cgroup.ceiling:
        return None
    able = (one for one in gain if gain[one] >= least and not (one.attempt.stop and one.attempt.stop.killed))
    bonus = {pid for pid, offence in pool.verdict.victims.items() if offence.is_hard}
    return max(able, key=lambda one: (one.pid in bonus, gain[one] / (0.25 + work_lost(one))), default=None)


def _name_the_holder(pool: Pool, pressure: Pressure, workers: list[Member], offence: Offence, step: Step) -> None:
    """No recycle would help."""
    cgroup, reader = pressure.cgroup, workers[0]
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
        elif member.role is not Role.WORKER:
            holders.append((one.size, f"{member} holds"))
    size, holder = max(holders)
    if size < sum(gains.own_memory(pool, worker) for worker in workers):
        pool.verdict.hold = Hold("futile", why_futile(offence))
    else:
        use = f"the cgroup uses {show_size(cgroup.used)} of {show_size(cgroup.ceiling)}"
        pool.verdict.hold = Hold("memory_elsewhere", f"{use}, and no recycle can help: {holder} {show_size(size)}")
