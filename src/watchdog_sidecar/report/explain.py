"""A config in plain words, for `watchdog check`."""

from collections.abc import Iterator
from dataclasses import replace

from watchdog_sidecar.config.model import Config, Match, PoolConfig, show_address
from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.steps import show_steps
from watchdog_sidecar.text import printable
from watchdog_sidecar.units import FACTOR, counted, show_duration


def explain(config: Config) -> Iterator[str]:
    yield f"ok: {counted(len(config.pools), 'pool')}"
    settings = {
        "listen": show_address(config.listen) if config.listen else "off",
        "interval": show_duration(config.interval),
        "counter_dir": config.counter_dir,
        "log_format": config.log_format,
        "state_dir": config.state_dir or "$STATE_DIRECTORY, else in counter_dir",
        "statsd": show_address(config.statsd) if config.statsd else "off",
    }
    yield from (printable(f"  {key:<21} {value}") for key, value in settings.items())
    for pool in config.pools:
        yield f"\n{pool.name}"
        yield from (printable(f"  {key:<21} {value}") for key, value in _pool_rows(pool))


def _pool_rows(pool: PoolConfig) -> Iterator[tuple[str, str]]:
    runtime = pool.runtime
    yield ("runtime", runtime.name) if runtime else ("select", pool.select)
    if pool.match != Match():
        yield "match", _show_match(pool.match)
    if pool.observes:
        yield "mode", "observe: nothing is signalled"
    if pool.evict:
        yield "evict", "a graceful recycle evicts the pod"
    if not pool.trim:
        yield "trim", "false: a worker is recycled without first giving back freed memory"
    if not pool.explain:
        yield "explain", "false: no stacks, verdicts or leak suspects"
    if pool.allow_pid1:
        yield "allow_pid1", "true"
    for rule in pool.rules:
        yield rule.kind.key, str(rule)
        graceful = rule.kind.urgency is not Urgency.NOW and not rule.log_only
        if pool.runaway and rule.kind.is_memory and graceful:
            ran_away = replace(rule, low=rule.low * pool.runaway, high=rule.high * pool.runaway)
            if not rule.percent or ran_away.high <= 100:
                yield f"  runaway ({FACTOR.show(pool.runaway)})", str(ran_away)
    if pool.has_backstop:
        yield "backstop", "KILL for a worker that is growing, just before the kernel would kill in its cgroup"
    job_rows = [
        (key, f"{' and '.join(map(str, levels)) or 'off'}{f', for {name}' if name else ''}")
        for name in pool.jobs
        for key, levels in pool.job_rules(name, pool.forks_jobs).items()
        if (levels and not name) or key in pool.jobs[name]
    ]
    yield from job_rows
    yield "stop", show_steps(pool.usual_stop)
    if job_rows and pool.forks_jobs:
        yield "job_stop", show_steps(pool.job_stop)
    yield "max_unavailable", f"{pool.max_unavailable}{', with a spare started first' if pool.surge else ''}"
    if pool.may_surge and not pool.surge:
        yield (
            "surge",
            "auto: a spare is started for a slow drain, and first where a drain would leave no worker",
        )
    yield "max_defer", show_duration(pool.max_defer)
    yield "boot_time", show_duration(pool.boot_time)
    for when, hook in (("before", pool.before), ("after", pool.after)):
        if hook:
            veto = ", veto" if hook.veto else ""
            yield f"{when} hook", f"{hook.command[0]}, for {show_duration(hook.timeout)} at most{veto}"
    if runtime:
        yield from runtime.notes


def _show_match(match: Match) -> str:
    keys = {
        "cmdline": match.cmdline and match.cmdline.pattern,
        "name": match.name,
        "user": match.user,
        "pidfile": match.pidfile,
        "cgroup": match.cgroup and match.cgroup.pattern,
        "parent": match.parent and _show_match(match.parent),
        "exclude": match.exclude and _show_match(match.exclude),
    }
    return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items() if value is not None) + "}"
