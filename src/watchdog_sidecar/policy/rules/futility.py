"""The one rule for recycles that buy nothing, for every memory limit (docs/memory.md#when-recycling-is-futile).

When replacements soon break the limit again, the next one is watched instead of recycled. That is a *trial*. If the
worker levels off while it works, it has shown the app's *warm size*, and only workers that grow beyond that are
recycled. If it keeps growing, the app leaks, and the limit stands.
"""

from dataclasses import replace
from math import ceil, inf
from typing import NamedTuple

from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.messages.readings import CGROUP, SMAPS
from watchdog_sidecar.policy.state.backoff import Record, Trial
from watchdog_sidecar.policy.state.levels import PEAK_SECONDS, TOLERANCE, Plateau
from watchdog_sidecar.policy.state.limit import Limit, Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool, Spared
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.units import show_size

# Each replacement that soon breaks the limit again is a strike, and the one that reaches this count is watched. A
# pool's limit can recycle any of its workers, so it gets one strike fewer.
_STRIKES = {"worker": 3, "pool": 2}
# A worker is young for this long or, where work is rare, for this many jobs.
YOUNG_SECONDS, _YOUNG_JOBS = 60.0, 10
# A worker of this many times the warm size has outgrown it.
GROWN = 1.1
# In its first trial a worker may grow for this long, and to this many times the limit. After a failed trial both
# double, twice at most, since the app may only be slower to warm up, or larger.
_GROWS_FOR, LEEWAY, _DOUBLINGS = 10.0, 1.75, 2
# Nothing is given leeway while it grows beyond this share of its cgroup's ceiling, or of the machine's memory.
CROWDED = 0.94
_ROOM_READ_EVERY = 1 / 8
_ADVISED_HEADROOM = 1.2


class Leeway(NamedTuple):
    """How far workers that share a limit may go beyond it while they warm up."""

    room: float  # what is left, up to the most that they could ever have
    is_used_up: bool  # so little that a recycle must come now


def is_young(worker: Member, at: float) -> bool:
    report = worker.report
    has_few_jobs = report is not None and 0 < report.jobs + (report.busy or 0) <= _YOUNG_JOBS
    return has_few_jobs or at < worker.process.started + YOUNG_SECONDS


def weigh(pool: Pool, worker: Member, limit: Limit, offence: Offence, step: Step) -> Offence | Spared:
    """Whether a worker that breaks a limit of its own is recycled, or spared since that would buy nothing."""
    record, key = pool.back_off.of(offence.rule, step), offence.rule.kind.key
    if offence.value <= record.warm * GROWN:
        worker.verdict.allowance = record.warm * GROWN
        return Spared(offence, _why_futile(worker, offence, record.warm))
    if key not in worker.verdict.broke_soon:
        soon = worker.verdict.broke_soon[key] = is_young(worker, step.now - limit.rule.held_for)
        _count(record, worker, step, soon=soon)
        crossed_at = limit.over_since or step.now
        if record.warm and crossed_at > worker.seen_at + step.interval and not is_young(worker, crossed_at):
            record.warm = 0.0  # it has worked below the limit for long, so the app is no longer that large
    if worker.verdict.broke_soon[key]:
        _begin_trial_if_due(pool, record, worker, offence, offence.value, step)
        if (trial := record.trial) and (spared := _spared_by(trial, worker, offence, step)):
            return spared
    if not record.warm:
        return offence
    ran_away = offence.runaway and offence.value >= (pool.config.runaway or inf) * record.warm
    return replace(offence, runaway=ran_away, note=f"grown from a warm size of {show_size(record.warm)}")


def weigh_shared(pool: Pool, workers: list[Member], offence: Offence, leeway: Leeway, step: Step) -> None:
    """Count futile recycles under a limit that these workers break together, and begin a trial when it is due.

    A recycle was futile if its replacement is soon as large as the others.
    """
    record, key = pool.back_off.of(offence.rule, step), offence.rule.kind.key
    replacements = (worker for worker in workers if worker.process.started > record.broken_at)
    if any(key not in worker.verdict.broke_soon and not is_young(worker, step.now) for worker in replacements):
        record.strikes, record.broken_at = 0, step.now  # that recycle has lasted
        step.save()
    if pool.verdict.largest_peak > 2 * record.known_peak + TOLERANCE * offence.limit:
        # The first peak of its size looks like a leak, and may be what failed the last trial. So that proved nothing.
        record.known_peak, record.next_trial_at = inf, step.now
    # Until its pages have been read, all that a fork shares with its master looks like its own.
    prints = {one: footprint for one in workers if (footprint := one.verdict.footprint) and one.samples.has(SMAPS)}
    young = {one: footprint for one, footprint in prints.items() if is_young(one, step.now) and not one.life.has_turn}
    is_out_of_room = leeway.is_used_up and any(footprint.has_grown for footprint in young.values())
    if record.trial and is_out_of_room:
        _fail(pool, record, step)
    least = max((footprint.kept for footprint in prints.values()), default=0) / 2
    least = max(least, 0 if is_out_of_room else record.warm * GROWN)
    regrown = {worker: footprint.kept for worker, footprint in young.items() if footprint.kept >= least}
    for worker in regrown:
        if key not in worker.verdict.broke_soon:
            worker.verdict.broke_soon[key] = True
            _count(record, worker, step, soon=True)
    if not regrown or is_out_of_room:
        return
    fits = _largest_size_that_fits(pool, workers, leeway, step)
    largest = max(regrown, key=regrown.__getitem__)
    if regrown[largest] < fits:
        _begin_trial_if_due(pool, record, largest, offence, regrown[largest], step, allowance=fits)


def _largest_size_that_fits(pool: Pool, workers: list[Member], leeway: Leeway, step: Step) -> float:
    """A size that would not fit for all the workers that are still on their way to it is no warm size."""
    prints = [(worker, worker.verdict.footprint) for worker in workers]
    sizes = [one.kept if one else 0 for worker, one in prints if not one or one.has_grown or is_young(worker, step.now)]
    return (sum(sizes) + leeway.room) / len(sizes) + pool.verdict.largest_peak


def spares_for_now(pool: Pool, worker: Member, offence: Offence, step: Step) -> bool:
    """Whether a trial under a shared limit spares this worker. The watched worker is always spared.

    Others are spared only while the watched one has stopped growing, so that a leak cannot take the whole pool past its
    limit. They must also be young, or no larger than the watched one.
    """
    trial = record.trial if (record := pool.back_off.records.get(offence.rule.kind.key)) else None
    if not trial or trial.pid == worker.pid:
        return trial is not None
    watched = pool.members[trial.pid]
    footprint, own = watched.verdict.footprint, worker.verdict.footprint
    if not footprint or not own or not (is_young(worker, step.now) or own.kept <= GROWN * footprint.kept):
        return False
    has_done_a_job = not watched.report or not watched.report.jobs or watched.report.jobs > footprint.plateau.jobs
    return has_done_a_job and step.passed(pool.name, footprint.plateau.since + PEAK_SECONDS)


def is_learning(pool: Pool, offence: Offence) -> bool:
    return bool((record := pool.back_off.records.get(offence.rule.kind.key)) and record.trial)


def is_undecided(pool: Pool, offence: Offence, step: Step) -> bool:
    """Whether a worker is being watched that has grown a moment ago."""
    trial = record.trial if (record := pool.back_off.records.get(offence.rule.kind.key)) else None
    return trial is not None and not step.passed(pool.name, trial.plateau.proven_at(took=0))


def warm_size(pool: Pool, offence: Offence) -> float:
    """0 until a trial has shown it."""
    return record.warm if (record := pool.back_off.records.get(offence.rule.kind.key)) else 0.0


def watch(pool: Pool, worker: Member, step: Step) -> None:
    """Take the trials of this worker further."""
    for key, record in pool.back_off.records.items():
        if (trial := record.trial) and trial.pid == worker.pid:
            own = [limit.value for limit in worker.verdict.limits if limit.rule.kind.key == key and limit.value]
            footprint = worker.verdict.footprint
            _follow(pool, record, trial, worker, max(own, default=footprint.kept if footprint else 0), step)


def note_departure(pool: Pool, worker: Member, step: Step) -> None:
    """End the worker's trial. If it died by itself, it may have run out of memory, so the next trial is put off."""
    is_retired = (group := pool.group_of(worker)) is not None and group.is_retired_for_us(worker)
    for record in pool.back_off.records.values():
        if record.trial and record.trial.pid == worker.pid:
            if not worker.attempt.stop and not is_retired:
                _postpone_trials(record, step)
            _end(pool, record, step)


def advised_limit(size: float) -> str:
    step = 2**20 * (10 if size > 100 * 2**20 else 1)
    return show_size(ceil(size * _ADVISED_HEADROOM / step) * step)


def _count(record: Record, worker: Member, step: Step, *, soon: bool) -> None:
    if worker.process.started > record.broken_at:
        record.strikes = record.strikes + 1 if soon else 0
        step.save()


def _begin_trial_if_due(
    pool: Pool,
    record: Record,
    worker: Member,
    offence: Offence,
    size: float,
    step: Step,
    allowance: float | None = None,
) -> None:
    kind = offence.rule.kind
    if record.trial or record.strikes < _STRIKES[kind.scope] or step.now < record.next_trial_at:
        return
    if worker.life.has_turn or pool.is_dry(step):
        return
    patience = 1 if offence.is_hard else 2 ** min(record.failed_trials, _DOUBLINGS)
    took, limit = min(step.now - worker.process.started, YOUNG_SECONDS), max(offence.limit, record.warm)
    # Under a percentage there is room to wait until the cgroup is crowded.
    grows_for = YOUNG_SECONDS if kind.scope == "pool" and offence.rule.percent else _GROWS_FOR * patience
    record.trial = Trial(
        worker.pid,
        began=step.now,
        took=took,
        grows_until=step.now + max(grows_for, took / 2),
        allowance=allowance or max(LEEWAY * patience * limit, GROWN * size),
        limit=limit if kind.scope == "worker" else inf,
        peak=size,
        plateau=_plateau(worker, size, step),
        is_loading=not (offence.is_hard or allowance) and _is_loading(worker, step.now),
    )
    message = f"new workers soon break {kind.key} again; watching whether {worker} levels off"
    step.events.append(Event(pool.name, message))
    _judge_anew(pool, step)


def _is_loading(worker: Member, since: float) -> bool:
    """Whether the worker still boots, or is still in the job that it was in at `since`."""
    report = worker.report
    return worker.readiness.booting or bool(report and report.busy and report.since and report.since <= since)


def _plateau(worker: Member, size: float, step: Step) -> Plateau:
    return Plateau(size, step.now, worker.report.jobs if worker.report else 0)


def _follow(pool: Pool, record: Record, trial: Trial, worker: Member, size: float, step: Step) -> None:
    trial.peak = max(trial.peak, size)
    if trial.is_loading:  # a model can be many times the limit, and only the end of that job shows its size
        trial.allowance = max(trial.allowance, GROWN * trial.peak)
        trial.is_loading = _is_loading(worker, trial.began)
    # An app that warms up to far over the limit may also leak a little. That must not hide its warm size.
    tolerance = max(TOLERANCE * trial.peak, (trial.peak - trial.limit) / 10)
    if has_grown := trial.peak > trial.plateau.size + tolerance:
        trial.plateau = _plateau(worker, trial.peak, step)
    is_crowded = trial.limit < inf and _is_crowded(pool, worker, step)
    # A warm size that workers have soon outgrown came from too short a look.
    proven_at = trial.plateau.proven_at(trial.took * (4 if record.warm else 1))
    if trial.peak > trial.allowance or (has_grown and (step.now > trial.grows_until or is_crowded)):
        _fail(pool, record, step)
    elif step.passed(worker.pid, proven_at) and trial.plateau.has_worked(worker.report):
        record.warm, record.strikes = trial.peak, 0
        _end(pool, record, step)


def _is_crowded(pool: Pool, worker: Member, step: Step) -> bool:
    worker.samples.has_fresh(worker.process, CGROUP, _ROOM_READ_EVERY, step)
    containment = pool.cgroups.of(worker.pid)
    return containment is not None and containment.fullness > CROWDED


def _fail(pool: Pool, record: Record, step: Step) -> None:
    record.warm, record.known_peak = 0.0, pool.verdict.largest_peak
    _postpone_trials(record, step)
    step.events.append(Event(pool.name, "new workers do not level off, so recycling goes on"))
    _end(pool, record, step)


def _postpone_trials(record: Record, step: Step) -> None:
    record.failed_trials += 1
    record.next_trial_at = step.now + record.lengthen_pause()


def _end(pool: Pool, record: Record, step: Step) -> None:
    record.trial = None
    step.save()
    _judge_anew(pool, step)


def _judge_anew(pool: Pool, step: Step) -> None:
    step.wake(pool.name, step.now)
    for pid in (*pool.verdict.spared, *pool.verdict.due):
        step.wake(pid, step.now)


def _spared_by(trial: Trial, worker: Member, offence: Offence, step: Step) -> Spared | None:
    """Other young workers are on the same path as the watched one, and would only be recycled in its place."""
    # PSS and USS are usually read seconds apart, and a leak would look level in between.
    read_every = step.interval if worker.samples.has(SMAPS) else 0
    for one in (worker, *worker.descendants.values()) if read_every else ():
        one.samples.has_fresh(one.process, SMAPS, read_every, step)
    is_early = worker.pid == trial.pid or not step.passed(worker.pid, trial.grows_until)
    allowance = trial.allowance if is_early else GROWN * trial.peak
    if offence.value > allowance:
        return None
    worker.verdict.allowance = allowance
    if step.passed(worker.pid, trial.plateau.proven_at(took=0) + read_every):
        return Spared(offence, _why_futile(worker, offence, trial.peak))
    return Spared(offence, f"watching whether worker {trial.pid} levels off", is_hold=False)


def _why_futile(worker: Member, offence: Offence, warm: float) -> str:
    key, fresh = offence.rule.kind.key, worker.readiness.baseline
    warms_up = fresh is not None and fresh <= offence.limit
    sizes = f"{show_size(fresh or 0)} and warm up to {show_size(warm)}" if warms_up else show_size(warm)
    other = ", or use max_uss with a preloaded app" if key == "max_rss" and not warms_up else ""
    return (
        f"new workers start at {sizes}, above {key} {show_size(offence.limit)}. "
        f"Raise it to {advised_limit(warm)}{other}"
    )
