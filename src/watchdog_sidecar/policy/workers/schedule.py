"""How soon to look at a process again: sooner as its headroom shrinks and as it grows."""

from math import inf

from watchdog_sidecar.messages.actions import Slack, SmallJob, Watch
from watchdog_sidecar.messages.readings import REPORT, RSS
from watchdog_sidecar.policy.state.levels import PEAK_SECONDS, TOLERANCE
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.workers.readiness import has_adapter
from watchdog_sidecar.policy.workers.slack import slack_of
from watchdog_sidecar.runtimes.model import Role

# A steady worker is looked at often enough to catch a sudden leak of this many bytes a second.
SUDDEN_LEAK = 200e6
# The shortest period for a steady worker, since workers can sit just below their limit for days.
_PARKED_FLOOR = 1 / 4
# Caps the looks at a whole pool's steady workers. In a large pool, one worker's overshoot matters less.
_STEADY_LOOKS_A_SECOND = 400
STEADY_FLOOR = 1 / 8  # seconds; sets the pace of looks at what is about to change
GROWING_FLOOR = 1 / 128
_SMALL_JOB_AGE = 10.0


def schedule(pool: Pool, member: Member, step: Step) -> None:
    owner, interval = pool.owner_of(member), step.interval
    headroom, jobs_left, report = _headroom(pool, member, owner), _jobs_left(member), member.report
    wanted = max(headroom / SUDDEN_LEAK, _PARKED_FLOOR, len(pool.members) / _STEADY_LOOKS_A_SECOND)
    is_changing = (
        member.life.has_turn or member.readiness.booting or bool(report and jobs_left < inf and not report.jobs)
    )
    if is_changing:
        wanted = min(wanted, 2 * STEADY_FLOOR if member.life.has_turn or member.readiness.ready else STEADY_FLOOR / 2)
    if (footprint := (owner or member).verdict.footprint) and footprint.recent_gain > TOLERANCE * footprint.kept:
        wanted = min(wanted, PEAK_SECONDS / 8)  # or a series of short peaks would look like one long one
        if owner:  # judge the child again later, or it would stay at this fast pace
            step.wake(member.pid, step.now + interval)
    for figure, left, rate in ((RSS, headroom, member.samples.rss_rate), (REPORT, jobs_left, member.progress.job_rate)):
        # While the figure keeps moving, look again in half the time that it would take to reach the limit.
        if rate > 0 and (soon := max(left / rate / 2, GROWING_FLOOR)) < min(wanted, interval):
            moved_at = member.samples.read_at(figure)
            if not step.passed(member.pid, moved_at + max(4 * soon, STEADY_FLOOR)):
                wanted = soon
    period = step.shared_period(wanted)
    report_is_urgent = is_changing or (period < interval and jobs_left < 2 * interval * member.progress.job_rate)
    small_job = _small_job(pool, member, step) if member.runtime and member.runtime.job_processes else None
    slack = Slack() if report_is_urgent else slack_of(pool, member, headroom, jobs_left, step)
    terms, last = (period, report_is_urgent, small_job, slack), member.watch
    if not last or terms != (last.period, last.report_is_urgent, last.small_job, last.slack):
        reporter = owner if member.role is Role.JOB else member if member.role is Role.WORKER else None
        member.watch = Watch(member.process, period, reporter.process if reporter else None, *terms[1:])
        step.actions.append(member.watch)


def _small_job(pool: Pool, worker: Member, step: Step) -> SmallJob | None:
    """The size and age below which a job process is at least an interval away from every limit.

    None if the host must report every job process.
    """
    if worker.role is not Role.WORKER or worker.life.has_turn or not has_adapter(worker) or pool.verdict.headroom < inf:
        return None
    if pool.cgroups.pressures and any(pressure.over_at for pressure in pool.cgroups.pressures.values()):
        return None
    rss, age = inf, _SMALL_JOB_AGE
    for rule in pool.config.rules_on_forks:
        if rule.swap or not (mark := rule.scaled(rule.low, worker.verdict.ceiling)):
            return None
        if rule.kind.is_memory:
            family = (worker, *worker.descendants.values()) if rule.descendants else ()
            rss = min(rss, mark - sum(one.rss or 0 for one in family) - SUDDEN_LEAK * step.interval)
        else:
            age = min(age, mark - 2 * step.interval)
    return SmallJob(rss, age) if rss > 0 and age > 0 else None


def _headroom(pool: Pool, member: Member, owner: Member | None) -> float:
    """How many bytes the process can grow before something must be done."""
    verdict, least = member.verdict, pool.verdict.headroom
    limits = verdict.limits + verdict.job_limits
    if owner:
        limits += tuple(one for one in owner.verdict.limits if one.rule.descendants or member.role is Role.JOB)
    for limit in limits:
        kind = limit.rule.kind
        if (kind.is_memory or kind.is_about_size) and limit.mark and limit.value is not None and not limit.rule.every:
            left = (limit.mark - limit.value) * (1 if kind.is_memory else member.readiness.baseline or inf)
            least = min(least, left) if left >= 0 else least
    if verdict.allowance is not None:
        least = min(least, max(verdict.allowance - (member.rss or 0), 0))
    return least


def _jobs_left(member: Member) -> float:
    for limit in member.verdict.limits:
        if limit.rule.kind.gauge == "jobs" and limit.mark and not limit.broken and not limit.rule.log_only:
            return limit.mark - (limit.value or 0)
    return inf
