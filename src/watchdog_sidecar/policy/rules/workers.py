"""Holds a worker and its jobs to their pool's rules, and notes the worst offence of each."""

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.history import History
from watchdog_sidecar.messages.readings import RSS
from watchdog_sidecar.policy.evidence import job_watch
from watchdog_sidecar.policy.rules import footprints, futility, idleness
from watchdog_sidecar.policy.rules.ceilings import follow_ceiling
from watchdog_sidecar.policy.rules.gauges import GAUGES, Pending
from watchdog_sidecar.policy.rules.jobs import offences_of_job_in_worker, offences_of_job_process
from watchdog_sidecar.policy.rules.looking import look, offence_of, seed
from watchdog_sidecar.policy.state.limit import BY_HAND, BY_HAND_NOW, Limit, Offence, RunawayWatch, worst
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool, Spared
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.urgency import urgency_of
from watchdog_sidecar.policy.workers import left_alone
from watchdog_sidecar.policy.workers.readiness import check_readiness, note_early_size
from watchdog_sidecar.runtimes.model import Role


def draw_limits(pool: Pool, member: Member, step: Step) -> None:
    """A limit whose rule is unchanged keeps its verdicts."""
    member.verdict.job_limits_for = None
    if member.role is Role.WORKER:
        known = {limit.rule: limit for limit in member.verdict.limits}
        rules = (rule for rule in pool.config.rules if rule.kind.scope == "worker")
        ceiling = member.verdict.ceiling
        member.verdict.limits = tuple(known.get(rule) or Limit(rule, seed(member, step), ceiling) for rule in rules)


def forget(pool: Pool, member: Member, step: Step) -> None:
    pool.verdict.due.discard(member.pid)
    pool.verdict.spared.pop(member.pid, None)
    futility.note_departure(pool, member, step)
    if member.role is Role.JOB and (owner := pool.owner_of(member)):
        owner.verdict.job_process_at = step.now


def judge(pool: Pool, member: Member, step: Step) -> None:
    """A job's process is judged along with its worker."""
    if not member.samples.has(RSS):
        return
    if member.role is Role.WORKER:
        _judge_worker(pool, member, step)
    elif member.role is not Role.JOB:
        left_alone.judge(pool, member, step)
    elif member.verdict.offence and not pool.owner_of(member):
        _convict(pool, member, None, step)


def _judge_worker(pool: Pool, worker: Member, step: Step) -> None:
    verdict = worker.verdict
    _follow(pool, worker, step)
    jobs = {
        job: offences_of_job_process(pool, job, worker, step) for job in worker.job_processes if job.samples.has(RSS)
    }
    offences = offences_of_job_in_worker(pool, worker, step) if pool.config.written_job_rules else []
    if pool.orders.recycle and worker.process.identity in pool.orders.recycle:
        offences.append(BY_HAND_NOW if worker.process.identity in pool.orders.at_once else BY_HAND)
    broken: list[tuple[Limit | None, Offence]] = []
    for limit in verdict.limits:
        _look(pool, worker, limit, step)
        if limit.broken and (offence := offence_of(pool, worker, limit, step)):
            broken.append((limit, offence))
    if worker.pid in pool.verdict.victims:
        broken.append((None, pool.verdict.victims[worker.pid]))

    verdict.allowance = None
    pool.verdict.spared.pop(worker.pid, None)
    futility.watch(pool, worker, step)
    for own_limit, offence in broken:
        if job := _job_to_blame(pool, worker, list(jobs), offence):
            jobs[job].append(offence)
        elif not isinstance(weighed := _weigh(pool, worker, own_limit, offence, step), Spared):
            offences.append(weighed)
        elif not worker.life.has_turn:
            pool.verdict.spared[worker.pid] = weighed
    _convict(pool, worker, worst(offences), step)
    for job, own in jobs.items():
        _convict(pool, job, worst(own), step)


def _follow(pool: Pool, worker: Member, step: Step) -> None:
    """Bring up to date what the rules refer to."""
    if not worker.readiness.ready or worker.readiness.baseline is None:
        check_readiness(pool, worker, step)
    if worker.seen_at < worker.process.started + pool.config.boot_time and futility.is_young(worker, step.now):
        note_early_size(worker)
    job_watch.follow(pool, worker, step.now)
    follow_ceiling(pool, worker, step)
    if pool.config.shares_a_limit:
        footprints.follow(pool, worker, step)


def _weigh(pool: Pool, worker: Member, limit: Limit | None, offence: Offence, step: Step) -> Offence | Spared:
    """Whether a recycle would buy anything. Under a shared limit, that was weighed as the worker was chosen."""
    if limit and limit.rule.kind.is_memory:
        return futility.weigh(pool, worker, limit, offence, step)
    return idleness.weigh(pool, worker, offence, step) if offence.reason == "no_jobs" else offence


def _look(pool: Pool, worker: Member, limit: Limit, step: Step) -> None:
    kind = limit.rule.kind
    try:
        value = GAUGES[kind.gauge](pool, worker, limit, step)
    except Pending:
        return
    if kind.key == "hard_rss" and isinstance(value, int | float):
        value = max([value, *(job.rss or 0 for job in worker.job_processes)])
    look(pool, worker, limit, value, step)
    if limit.rule.descendants:
        history = worker.verdict.family_history = worker.verdict.family_history or History()
        family = worker, *worker.descendants.values()
        history.note(step.now - worker.process.started, sum(one.rss or 0 for one in family))
    if kind.needs_report and not worker.report:
        _miss_counter_file(pool, worker, kind.key, step)


def _job_to_blame(pool: Pool, worker: Member, jobs: list[Member], offence: Offence) -> Member | None:
    """Where a job's process is what breaks a hard limit, the worker can stay and record the failure."""
    if not offence.is_hard or not jobs:
        return None
    job, rss = max(jobs, key=lambda job: job.rss or 0), worker.rss or 0
    if offence.rule.kind.scope == "worker":
        return job if rss <= offence.limit else None
    # Killing job after job would never free what their worker has gained.
    own = (job.rss or 0) - (rss if job.process.forked else 0)
    gained, is_first = rss - (worker.readiness.baseline or 0), worker.verdict.blamed_job in (None, job.pid)
    if own > rss or (own > gained and is_first):
        worker.verdict.blamed_job = job.pid
        return job
    return None


def _convict(pool: Pool, member: Member, offence: Offence | None, step: Step) -> None:
    verdict = member.verdict
    if offence:
        if not verdict.offence:
            verdict.offending_since = step.now
        if not verdict.first_offence or verdict.first_offence.rule != offence.rule:
            verdict.first_offence = offence
        verdict.runaway = verdict.runaway or RunawayWatch()
        verdict.runaway.follow(offence, member.pid, step)
        verdict.urgency = urgency_of(member, offence, keeps_growing=verdict.runaway.growing, interval=step.interval)
        pool.verdict.due.add(member.pid)
    elif verdict.offence:
        verdict.first_offence = verdict.runaway = None
        verdict.urgency = Urgency.ROUTINE
        pool.verdict.due.discard(member.pid)
    verdict.offence = offence
    ready = member.readiness.ready or member.role is Role.JOB
    member.life.follow(step.now, has_cause=offence is not None, ready=ready, draining=member.draining)


def _miss_counter_file(pool: Pool, worker: Member, key: str, step: Step) -> None:
    config = pool.config
    if step.passed(worker.pid, max(worker.process.started + config.boot_time, worker.seen_at + step.interval)):
        message = (
            f"{key} cannot apply: {worker} has no counter file. {config.adapter_advice}; it must be able to write "
            "to the watchdog's counter_dir (in a pod, mount one volume there in both containers)"
        )
        pool.notices.problem(step, "no_counter_file", message, worker.pid)
