"""Limits on one job, whether it runs in a process of its own or in its worker."""

import re
from collections.abc import Collection
from dataclasses import replace
from math import inf

from watchdog_sidecar.config.rules import JOB_KEYS, Rule
from watchdog_sidecar.messages.events import Advice
from watchdog_sidecar.messages.readings import REPORT, RSS, Report
from watchdog_sidecar.policy.rules.gauges import Unknown, no_report, time_since, unread
from watchdog_sidecar.policy.rules.looking import look, offence_of, seed, undroppable
from watchdog_sidecar.policy.state.limit import Limit, Offence
from watchdog_sidecar.policy.state.member import Job, Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.protocol import MAX_NAME_CHARS

# A segment of a route that stands for a value, as Django, Flask, Starlette, Express or an adapter writes it.
_PARAMETER = re.compile(r"/[^/]*[<{:][^/]*")


def offences_of_job_process(pool: Pool, process: Member, worker: Member, step: Step) -> list[Offence]:
    worker.verdict.job_process_at = step.now
    return _offences(pool, process, worker, _job_of_process(pool, process, worker, step), step)


def offences_of_job_in_worker(pool: Pool, worker: Member, step: Step) -> list[Offence]:
    job = _job_in_worker(pool, worker, step)
    for rule in pool.config.written_job_rules:
        if isinstance(job, Unknown):
            message = f"{rule.kind.key} cannot be judged for {worker}: {job.why}"
            pool.blindness.note_unknown(rule.kind.reason, worker.pid, message, step.now)
        elif pool.blindness.gaps and not (job and job.began):
            pool.blindness.note_known(rule.kind.reason, worker.pid)
    return _offences(pool, worker, worker, None if isinstance(job, Unknown) else job, step)


def _offences(pool: Pool, member: Member, worker: Member, job: Job | None, step: Step) -> list[Offence]:
    verdict = member.verdict
    verdict.job = job
    if job is None or job.began is None:
        verdict.job_limits, verdict.job_limits_for = (), None
        return []
    if verdict.job_limits_for != job.name:
        rules = _rules_for(pool, worker, job.name, own_process=member is not worker)
        verdict.job_limits = tuple(Limit(rule, seed(member, step), worker.verdict.ceiling) for rule in rules)
        verdict.job_limits_for = job.name
    offences = []
    for limit in verdict.job_limits:
        if limit.over_since is not None and limit.over_since < job.began:  # that was the job before
            limit.start_over()
        if limit.rule.kind.is_memory:
            look(pool, member, limit, _memory(pool, member, worker, job, limit, step), step)
        else:
            look(pool, member, limit, time_since(job.began, member, limit, step), step)
        if limit.broken and (offence := offence_of(pool, member, limit, step, job.name)):
            offences.append(offence)
    return offences


def _job_of_process(pool: Pool, member: Member, worker: Member, step: Step) -> Job:
    runtime, last = worker.runtime, member.verdict.job
    own, report = member.samples.value(REPORT), worker.samples.value(REPORT)
    if own and runtime and runtime.has_adapter(own):  # it runs several jobs in turn
        return _reported_job(member, own)
    mark, name = (last.mark, last.name) if last else (None, "")
    titles = runtime.job_processes.title if runtime and runtime.job_processes else None
    if report and report.busy == 1 and len(worker.job_processes) == 1:
        name = report.job
    elif titles and (title := titles.search(member.process.cmdline)):
        if title.lastgroup == "idle":
            return Job(title[0])
        if mark not in (None, title[0]):
            return Job(title[0], title[1] or "", step.now, member.rss)
        mark, name = title[0], title[1] or ""
    if last and not last.first:
        return last
    if not name and len(pool.config.jobs) > 1:
        _miss_adapter(pool, worker, "a job has no name, so it gets the most lenient limits of `jobs`", member, step)
    return Job(mark, name, member.process.started, worker.rss if member.process.forked else 0, first=True)


def _job_in_worker(pool: Pool, worker: Member, step: Step) -> Job | Unknown | None:
    report = worker.samples.value(REPORT)
    forks_jobs = worker.runtime and worker.runtime.job_processes
    if not report and not forks_jobs:
        _miss_adapter(pool, worker, "it does not report its jobs, so limits on them cannot apply", worker, step)
        return no_report(pool)
    if not report or (report.busy and worker.job_processes):
        return None
    if report.busy is None or (report.busy and report.since is None):
        return None if forks_jobs else Unknown("its counter file has no `busy` and `since`")
    if report.busy and report.since is not None:
        if report.since <= worker.verdict.job_process_at:
            return None
        if not worker.process.started - 1 <= report.since <= step.now + 1:
            return Unknown("the `since` of its counter file is not of the machine's monotonic clock")
    return _reported_job(worker, report)


def _reported_job(member: Member, report: Report) -> Job:
    last, mark = member.verdict.job, (report.jobs, report.busy or 0, report.since if report.busy else None)
    if not report.busy:
        return Job(mark, inherited=member.rss)
    if last and last.mark == mark:  # a request gets its name once it has been routed
        return last if last.name == report.job else replace(last, name=report.job)
    # Growth since the last look is this job's only if no other has run meanwhile, and none runs beside it.
    inherited = last.inherited if last and last.mark == (report.jobs, 0, None) else member.rss
    return Job(mark, report.job, report.since, inherited if report.busy == 1 else None)


def _miss_adapter(pool: Pool, worker: Member, effect: str, member: Member, step: Step) -> None:
    # A job's title, or a worker's report, may still be on its way.
    due = max(worker.process.started + pool.config.boot_time, member.seen_at + step.interval)
    if not worker.report and step.passed(member.pid, due):
        pool.notices.once(step, "job limits", Advice(pool.name, f"{worker}: {effect}. {pool.config.adapter_advice}"))


def _classes_of(name: str, written: Collection[str]) -> list[str]:
    """The entries of `jobs` that the job may fall under, with "" for none. Of several, the most lenient limits hold."""
    if name and name in written:
        return [name]
    if not name or len(name) == MAX_NAME_CHARS:  # missing or cut short
        return [other for other in written if other.startswith(name)] or [""]
    if alike := [other for other in written if _PARAMETER.sub("/:id", other) == _PARAMETER.sub("/:id", name)]:
        return alike
    # What a path has in place of a route's parameter, or after its start, is never told.
    return ["", *(other for other in written if other and _is_a_path_of(name, other))]


def _is_a_path_of(route: str, path: str) -> bool:
    pattern = "/[^/]+".join(map(re.escape, _PARAMETER.split(route.removesuffix("*"))))
    return bool(re.fullmatch(pattern + ".*" * route.endswith("*"), path))


def _rules_for(pool: Pool, worker: Member, name: str, own_process: bool) -> list[Rule]:
    config = pool.config
    names = _classes_of(name, config.jobs)
    if len(names) == 1:
        return [rule for levels in config.job_rules(names[0], own_process).values() for rule in levels]

    def leniency(levels: tuple[Rule, ...]) -> float:
        acting = (rule for rule in levels if not rule.log_only)
        return min((rule.scaled(rule.high, worker.verdict.ceiling) or inf for rule in acting), default=inf)

    classes = [config.job_rules(other, own_process) for other in names]
    return [rule for key in JOB_KEYS for rule in max((rules.get(key, ()) for rules in classes), key=leniency)]


def _memory(pool: Pool, member: Member, worker: Member, job: Job, limit: Limit, step: Step) -> float | Unknown:
    """The RSS of the job's largest process. A sum would count shared pages many times."""
    if member.rss is None:
        return unread(member, RSS)
    if job.inherited is None:
        return Unknown("it runs several jobs at once, so the memory of one cannot be told")
    source = pool.config.implied_job_rules.get(limit.rule)
    excess = _excess(job.inherited, limit, worker, source)

    def size(one: Member, inherited: float) -> float:
        rss = one.rss or 0
        return (undroppable(one, rss, step) if source and limit.exceeded_by(rss - inherited) else rss) - inherited

    largest = size(member, excess)
    # A limit that was written for the worker says nothing of the programs that its forks run.
    if member is not worker and (not source or source.descendants or not member.process.forked):
        for process in step.discovery.tree.subtree(member.process)[1:]:
            if child := pool.members.get(process.pid):
                largest = max(largest, size(child, excess if process.forked else 0))
    return largest


def _excess(inherited: int, limit: Limit, worker: Member, source: Rule | None) -> float:
    """What the worker was above its own limit before the job or, without a lower limit, had gained in its life."""
    marks = (own.mark for own in worker.verdict.limits if _acts_on_rss(own.rule) or own.rule == source)
    allowed = min((mark for mark in marks if mark and not limit.exceeded_by(mark)), default=worker.readiness.baseline)
    fair = min(inherited, allowed or inherited)
    # A job that starts above its limit can only be blamed for what it adds.
    return inherited if limit.exceeded_by(fair) else inherited - fair


def _acts_on_rss(rule: Rule) -> bool:
    return rule.kind.key == "max_rss" and not rule.log_only
