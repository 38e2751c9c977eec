"""Limits on one job, whether it runs in a process of its own or in its worker."""

from dataclasses import replace

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.config.rules import JOB_KEYS, KINDS, Rule
from watchdog_sidecar.config.runtimes.model import Role
from watchdog_sidecar.policy.events import Violated
from watchdog_sidecar.policy.gauges import time_since
from watchdog_sidecar.policy.levels import Level, Offence
from watchdog_sidecar.policy.state import Node, Turn


def job_rules(config: PoolConfig, name: str, own_process: bool = True) -> dict[str, tuple[Rule, ...]]:
    """The limits of the jobs of one name, by key."""
    rules = {**config.jobs.get("", {}), **config.jobs.get(name, {})}
    soft = [rule for rule in config.rules if rule.kind.key == "max_rss" and not rule.log_only]
    if own_process and soft and config.runaway and "max_job_rss" not in rules:
        rule = min(soft, key=lambda rule: rule.high)
        limit = rule.high * config.runaway
        rules["max_job_rss"] = (Rule(KINDS["max_job_rss"], limit, limit, rule.percent),)
    return rules


def job_offences(node: Node, turn: Turn) -> list[Offence]:
    """Of a job's process, or of the job that a worker runs itself."""
    worker = node.owner if node.role is Role.JOB else node
    if worker is None:
        return []
    if node is not worker:
        worker.job_process_at = turn.now
    job = _job_of_process(node, worker) if node is not worker else _job_in_worker(worker, turn)
    if job is None:
        node.job_levels, node.job_name = (), None
        return []
    name, began, inherited = job
    if node.job_name != name:
        rules = _rules_for(node, name)
        node.job_levels = tuple(Level(rule, node.seed(turn), node.pool.memory_limit) for rule in rules)
        node.job_name = name
    offences = []
    for level in node.job_levels:
        if level.rule.kind.is_memory:
            value = _own_memory(node.rss, inherited, level, worker)
        else:
            value = time_since(began, node, level, turn)
        if level.over_since is not None and level.over_since < began:  # that was the job before
            level.over_since, level.looks, level.told = None, (), False
        turn.wake(node.pid, level.look(value, turn.now, turn.interval))
        if offence := Offence.of(level, job=name):
            if not level.told:
                level.told = True
                message = f"a job of worker {worker.pid}: {offence} (action: log)" * level.rule.log_only
                turn.events.append(Violated(node.pool.name, message, node.pid, offence.reason))
            offences += [offence] * (not level.rule.log_only)
    return offences


def _job_of_process(node: Node, worker: Node) -> tuple[str, float, int | None]:
    report, runtime = worker.figures.get("report"), node.pool.config.runtime
    name, began = node.job_name or "", node.process.started
    if report and report.busy == 1 and len(worker.job_processes) == 1 and "rss" in node.figures:
        # One process may run several jobs in turn.
        name, began = report.job, max(began, report.since or began)
    elif not name and runtime and runtime.job_title and (title := runtime.job_title.search(node.process.cmdline)):
        name = title[1]
    return name, began, worker.rss if node.process.forked else 0


def _job_in_worker(worker: Node, turn: Turn) -> tuple[str, float, int | None] | None:
    report = worker.figures.get("report")
    if not report or not report.busy or report.since is None:
        return None
    if worker.job_processes or report.since <= worker.job_process_at:
        return None
    if not worker.process.started - 1 <= report.since <= turn.now + 1:  # its clock is not ours
        return None
    return report.job, report.since, worker.rss_before_job


def _rules_for(node: Node, name: str) -> list[Rule]:
    config, own_process = node.pool.config, node.role is Role.JOB
    if name:
        return [rule for levels in job_rules(config, name, own_process).values() for rule in levels]
    # An unnamed job may be of any class, so it gets the most lenient limit that a class has.
    classes = [job_rules(config, other, own_process) for other in ("", *config.jobs)]
    rules: list[Rule] = []
    for key in JOB_KEYS:
        choices = [rules_of_class.get(key, ()) for rules_of_class in classes]
        rules += max(choices, key=lambda levels: _leniency(levels, node.pool.memory_limit))
    return rules


def _leniency(levels: tuple[Rule, ...], memory_limit: int | None) -> float:
    acting = (Level(replace(rule, low=rule.high), "", memory_limit) for rule in levels if not rule.log_only)
    return min((level.limit or float("inf") for level in acting), default=float("inf"))


def _own_memory(rss: int | None, inherited: int | None, level: Level, worker: Node) -> float | None:
    """The job's RSS, less what its worker was over its own limit by."""
    if rss is None or inherited is None:
        return None
    soft = [lv.limit for lv in worker.levels if lv.rule.kind.key == "max_rss" and lv.limit and not lv.rule.log_only]
    fair = min([inherited, *soft])
    # A job that starts above its limit can only be blamed for what it adds.
    return rss - inherited + (0 if level.exceeded_by(fair) else fair)
