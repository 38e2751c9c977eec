"""Limits on one job, whether it runs in a process of its own or in its worker."""

from dataclasses import dataclass, replace

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.config.rules import JOB_KEYS, KINDS, Rule
from watchdog_sidecar.messages.events import Advice, Violated
from watchdog_sidecar.messages.readings import Report
from watchdog_sidecar.policy.gauges import time_since
from watchdog_sidecar.policy.levels import Level, Offence
from watchdog_sidecar.policy.state import Node, Turn
from watchdog_sidecar.protocol import MAX_NAME_CHARS
from watchdog_sidecar.runtimes.model import Role

_WORKER_LIMITS = ("max_rss", "max_pss", "max_uss")


@dataclass(frozen=True, slots=True)
class Job:
    """What a process was last seen to run."""

    mark: object  # differs for the next job
    name: str = ""
    began: float | None = None  # None between jobs
    inherited: int | None = None  # the RSS that was there before it; None where its memory cannot be told
    first: bool = False  # its process was started for it


def job_rules(config: PoolConfig, name: str, own_process: bool = True) -> dict[str, tuple[Rule, ...]]:
    """The limits of the jobs of one name, by key."""
    rules = {**config.jobs.get("", {}), **config.jobs.get(name, {})}
    if own_process and (runaway := _runaway_rules(config)):
        rules.setdefault("max_job_rss", tuple(runaway))
    return rules


def _runaway_rules(config: PoolConfig) -> dict[Rule, Rule]:
    """The default `max_job_rss`, each level with the worker's rule that it comes from."""
    if not (factor := config.runaway):
        return {}
    limits = ((rule, rule.high * factor) for rule in config.rules if rule.kind.key in _WORKER_LIMITS)
    return {
        replace(rule, kind=KINDS["max_job_rss"], low=limit, high=limit, swap=False, descendants=False): rule
        for rule, limit in limits
        if not rule.log_only
    }


def job_offences(node: Node, turn: Turn) -> list[Offence]:
    """Of a job's process, or of the job that a worker runs itself."""
    worker = node.owner if node.role is Role.JOB else node
    if worker is None or (node is worker and not any(node.pool.config.jobs.values())):
        return []
    node.job = job = _job_in_worker(worker, turn) if node is worker else _job_of_process(node, worker, turn)
    if job is None or job.began is None:
        node.job_levels, node.job_name = (), None
        return []
    if node.job_name != job.name:
        rules = _rules_for(node, job.name)
        node.job_levels = tuple(Level(rule, node.seed(turn), node.pool.memory_limit) for rule in rules)
        node.job_name = job.name
    offences = []
    for level in node.job_levels:
        if level.rule.kind.is_memory:
            value = _memory(node, job, level, worker, turn)
        else:
            value = time_since(job.began, node, level, turn)
        if level.over_since is not None and level.over_since < job.began:  # that was the job before
            level.over_since, level.looks, level.told = None, (), False
        turn.wake(node.pid, level.look(value, turn.now, turn.interval))
        if offence := Offence.of(level, job=job.name):
            if not level.told:
                level.told = True
                message = f"a job of worker {worker.pid}: {offence} (action: log)" * level.rule.log_only
                turn.events.append(Violated(node.pool.name, message, node.pid, offence.reason))
            offences += [offence] * (not level.rule.log_only)
    return offences


def _job_of_process(node: Node, worker: Node, turn: Turn) -> Job:
    worker.job_process_at = turn.now
    runtime, last = node.pool.config.runtime, node.job
    own, report = node.figures.get("report"), worker.figures.get("report")
    if own and runtime and runtime.has_adapter(own):  # it runs several jobs in turn
        return _reported_job(node, own)
    mark, name = (last.mark, last.name) if last else (None, "")
    if report and report.busy == 1 and len(worker.job_processes) == 1:
        name = report.job
    elif (
        runtime
        and (jobs := runtime.job_processes)
        and jobs.title
        and (title := jobs.title.search(node.process.cmdline))
    ):
        if title.lastgroup == "idle":
            return Job(title[0])
        if mark not in (None, title[0]):
            return Job(title[0], title[1] or "", turn.now, node.rss)
        mark, name = title[0], title[1] or ""
    if last and not last.first:
        return last
    if not name and len(node.pool.config.jobs) > 1:
        _miss_adapter(worker, "a job has no name, so it gets the most lenient limits of `jobs`", node, turn)
    return Job(mark, name, node.process.started, worker.rss if node.process.forked else 0, first=True)


def _job_in_worker(worker: Node, turn: Turn) -> Job | None:
    report, runtime = worker.figures.get("report"), worker.pool.config.runtime
    if not report:
        if not (runtime and runtime.job_processes):
            _miss_adapter(worker, "it does not report its jobs, so limits on them cannot apply", worker, turn)
        return None
    if report.busy:
        if worker.job_processes or report.since is None or report.since <= worker.job_process_at:
            return None
        if not worker.process.started - 1 <= report.since <= turn.now + 1:  # its clock is not ours
            return None
    return _reported_job(worker, report)


def _reported_job(node: Node, report: Report) -> Job:
    last, mark = node.job, (report.jobs, report.busy or 0, report.since if report.busy else None)
    if not report.busy:
        return Job(mark, inherited=node.rss)
    if last and last.mark == mark:
        return last
    # Growth since the last look is this job's only if no other has run meanwhile, and none runs beside it.
    inherited = last.inherited if last and last.mark == (report.jobs, 0, None) else node.rss
    return Job(mark, report.job, report.since, inherited if report.busy == 1 else None)


def _miss_adapter(worker: Node, effect: str, node: Node, turn: Turn) -> None:
    config = node.pool.config
    if worker.report or "job limits" in node.pool.said:
        return
    # A job's title, or a worker's report, may still be on its way.
    due = max(worker.process.started + config.boot_time, node.seen_at + turn.interval)
    if turn.passed(node.pid, due) and node.pool.first_time("job limits"):
        mend = config.adapter_advice
        turn.events.append(Advice(config.name, f"worker {worker.pid}: {effect}. {mend}"))


def _rules_for(node: Node, name: str) -> list[Rule]:
    config, own_process = node.pool.config, node.role is Role.JOB
    # A job whose name is missing or cut short may be of several classes. It gets their most lenient limit.
    vague = not name or len(name) == MAX_NAME_CHARS
    names = [other for other in config.jobs if vague and other.startswith(name)] or [name]
    classes = [job_rules(config, other, own_process) for other in names]
    rules: list[Rule] = []
    for key in JOB_KEYS:
        choices = [rules_of_class.get(key, ()) for rules_of_class in classes]
        rules += max(choices, key=lambda levels: _leniency(levels, node.pool.memory_limit))
    return rules


def _leniency(levels: tuple[Rule, ...], memory_limit: int | None) -> float:
    acting = (Level(replace(rule, low=rule.high), "", memory_limit) for rule in levels if not rule.log_only)
    return min((level.limit or float("inf") for level in acting), default=float("inf"))


def _memory(node: Node, job: Job, level: Level, worker: Node, turn: Turn) -> float | None:
    """The RSS of the job's largest process. A sum would count shared pages many times."""
    if node.rss is None or job.inherited is None:
        return None
    source = _runaway_rules(worker.pool.config).get(level.rule)
    excess = _excess(job.inherited, level, worker, source)
    sizes = [node.rss - excess]
    # A limit that was written for the worker says nothing of the programs that its forks run.
    if node is not worker and (not source or source.descendants or not node.process.forked):
        below = filter(None, (node.pool.nodes.get(p.pid) for p in turn.census.tree.subtree(node.process)[1:]))
        sizes += ((child.rss or 0) - excess * child.process.forked for child in below)
    return max(sizes)


def _excess(inherited: int, level: Level, worker: Node, source: Rule | None) -> float:
    """What the worker was above its own limit before the job or, without a lower limit, had gained in its life."""
    limits = (lv.limit for lv in worker.levels if lv.rule == source or _acts_on_rss(lv.rule))
    allowed = min((limit for limit in limits if limit and not level.exceeded_by(limit)), default=worker.fresh_rss)
    fair = min(inherited, allowed or inherited)
    # A job that starts above its limit can only be blamed for what it adds.
    return inherited if level.exceeded_by(fair) else inherited - fair


def _acts_on_rss(rule: Rule) -> bool:
    return rule.kind.key == "max_rss" and not rule.log_only
