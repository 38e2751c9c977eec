"""Reads the keys of a pool."""

import os
import pwd
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from watchdog_sidecar.config.document import Mistakes, Value
from watchdog_sidecar.config.model import Match, PoolConfig, Share
from watchdog_sidecar.config.patterns import Pattern
from watchdog_sidecar.config.rules import JOB_KEYS, KINDS, Rule, parse_period, read_rule
from watchdog_sidecar.messages.actions import Hook
from watchdog_sidecar.runtimes import RUNTIMES
from watchdog_sidecar.runtimes.model import JobProcesses
from watchdog_sidecar.steps import Signal, Steps, parse_steps
from watchdog_sidecar.units import parse_count, parse_duration, parse_factor, parse_percent

Readers = dict[str, Callable[[Value], Any]]


def read_keys(value: Value, readers: Readers) -> dict[str, Any]:
    """Read each key of a mapping with its reader, and report every mistake, not only the first."""
    mistakes, found = Mistakes(), {}
    with mistakes.noted():
        value.mapping(readers)
    for key, entry in value.mapping().items():
        if key in readers:
            with mistakes.noted():
                found[key] = readers[key](entry)
    mistakes.raise_any()
    return found


def read_path(value: Value) -> str:
    """A relative path starts at the config file, since a service's working directory is anyone's guess."""
    return os.path.abspath(os.path.join(os.path.dirname(value.file), os.path.expanduser(value.text.strip())))


def _read_regex(value: Value) -> Pattern:
    try:
        return Pattern(value.text.rstrip("\n"))
    except ValueError as error:
        value.refuse(str(error))


def _parse_user(text: str) -> int:
    try:
        return int(text) if text.isdecimal() else pwd.getpwnam(text).pw_uid
    except KeyError:
        raise ValueError(f"there is no user {text!r} here. Write the numeric uid") from None


def _read_match(value: Value) -> Match:
    readers: Readers = {
        "cmdline": _read_regex,
        "name": lambda entry: entry.text,
        "user": lambda entry: entry.parsed(_parse_user),
        "pidfile": read_path,
        "cgroup": _read_regex,
        "parent": _read_match,
        "exclude": _read_match,
    }
    return Match(**read_keys(value, readers) or value.refuse(f"is empty. Add one of: {', '.join(readers)}"))


def _read_steps(value: Value) -> Steps:
    steps = tuple(step for item in value.items() for step in _unfolded(item).parsed(parse_steps))
    if not any(isinstance(step, Signal) for step in steps):
        value.refuse("sends no signal. Write it like [TERM, 30s, KILL]")
    return steps


def _unfolded(step: Value) -> Value:
    """YAML reads `parent: USR1`, with a space, as a mapping."""
    if isinstance(step.content, dict) and list(step.content) == ["parent"]:
        return replace(step, content=f"parent:{step.content['parent'].text}")
    return step


def _parse_share(text: str) -> Share:
    share = Share(parse_percent(text), percent=True) if "%" in text else Share(parse_count(text))
    if share.amount <= 0 or (share.percent and share.amount > 100):
        raise ValueError(f"{text} is out of range. Write 1 or more, or a percentage up to 100%")
    return share


def _read_command(value: Value) -> tuple[str, ...]:
    if not isinstance(value.content, list) or not value.content:
        value.refuse("expected a list of arguments, since no shell is used. Write it like [notify, '{pid}']")
    return tuple("" if word.content == "" else word.text for word in value.content)


def _read_hook(value: Value, **extra: Callable[[Value], Any]) -> Hook | None:
    if value.is_off:
        return None
    if not isinstance(value.content, dict):
        return Hook(_read_command(value))
    keys = read_keys(value, {"run": _read_command, "timeout": lambda v: v.parsed(parse_period), **extra})
    if "run" not in keys:
        value.refuse("has no command. Add `run: [program, argument]`")
    return Hook(keys.pop("run"), **keys)


def _read_hooks(value: Value) -> dict[str, Hook | None]:
    readers: Readers = {"before": lambda v: _read_hook(v, veto=Value.boolean), "after": _read_hook}
    return {} if value.is_off else read_keys(value, readers)


def _rule_readers(keys: tuple[str, ...]) -> Readers:
    def reader(key: str) -> Callable[[Value], tuple[Rule, ...]]:
        return lambda value: read_rule(KINDS[key], value)

    return {key: reader(key) for key in keys}


def _read_jobs(value: Value) -> dict[str, dict[str, tuple[Rule, ...]]]:
    entries = {} if value.is_off else value.mapping()
    return {name: read_keys(entry, _rule_readers(JOB_KEYS)) for name, entry in entries.items()}


POOL_READERS: Readers = {
    "runtime": lambda value: None if value.is_off else RUNTIMES[value.choice(RUNTIMES)],
    "match": _read_match,
    "select": lambda value: value.choice(("auto", "children", "top")),
    "allow_pid1": Value.boolean,
    **_rule_readers(tuple(KINDS)),
    "jobs": _read_jobs,
    "runaway": lambda value: None if value.is_off else value.parsed(parse_factor),
    "stop": _read_steps,
    "job_stop": _read_steps,
    "max_unavailable": lambda value: value.parsed(_parse_share),
    "max_defer": lambda value: value.parsed(parse_duration),
    "boot_time": lambda value: value.parsed(parse_duration),
    "surge": lambda value: None if value.text.strip().lower() == "auto" else value.boolean(),
    "mode": lambda value: value.choice(("enforce", "observe")),
    "evict": Value.boolean,
    "trim": Value.boolean,
    "explain": Value.boolean,
    "hooks": _read_hooks,
}


def read_pool(name: str, value: Value, defaults: dict[str, Value]) -> PoolConfig:
    if not name.isprintable() or len(name) > 100:
        value.refuse("is no name for a pool. Use up to 100 printable characters")
    own = {} if value.content is None else value.mapping()
    entries = defaults | own
    keys = read_keys(replace(value, content=entries), POOL_READERS)
    jobs = {"": {key: keys.pop(key) for key in JOB_KEYS if key in keys}, **keys.pop("jobs", {})}
    rules = tuple(rule for key in KINDS for rule in keys.pop(key, ()))
    hooks = keys.pop("hooks", {})
    if runtime := keys.get("runtime"):
        keys.setdefault("job_stop", (runtime.job_processes or JobProcesses()).stop)
    pool = PoolConfig(name, rules=rules, jobs=jobs, observes=keys.pop("mode", "") == "observe", **hooks, **keys)

    if not runtime and replace(pool.match, exclude=None) == Match():
        value.refuse("has nothing to match on. Add `runtime: gunicorn`, or `match: {cmdline: REGEX}`")
    if not (rules or pool.written_job_rules or pool.observes):
        value.refuse("has no rule. Add one, like `max_rss: 512MiB`, or `mode: observe` to learn which")
    if runtime and "select" in own:
        entries["select"].refuse(f"runtime {runtime.name} finds its own workers. Remove `select`")
    if pool.surge and not (runtime and runtime.spare):
        able = ", ".join(name for name, runtime in RUNTIMES.items() if runtime.spare)
        entries["surge"].refuse(f"needs a master that can add a worker. Use it with runtime {able}")
    return pool
