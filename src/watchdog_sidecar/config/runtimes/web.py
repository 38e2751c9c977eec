"""Pre-fork web servers."""

import re
from collections.abc import Callable

from watchdog_sidecar.config.runtimes.model import Kin, Role, Runtime, program
from watchdog_sidecar.config.steps import parse_steps

# Monotonic time counts from boot, so it stays far below any date since 2001.
_WALL_CLOCK_FROM = 1e9


def _titled(master: str, worker: str) -> Callable[[Kin], Role | None]:
    """For servers that always put each process's role in its title."""

    def role(kin: Kin) -> Role | None:
        if re.match(worker, kin.process.cmdline):
            return Role.WORKER if kin.parent_role is not Role.WORKER else None
        if kin.forked_by_master:
            return Role.HELPER
        return Role.MASTER if re.match(master, kin.process.cmdline) else None

    return role


_GUNICORN = program(r"gunicorn[\d.]*", "^gunicorn: ")


def _gunicorn_role(kin: Kin) -> Role | None:
    title = kin.process.cmdline
    if kin.parent_role is Role.WORKER:
        return None
    if kin.adapter == "gunicorn" or title.startswith("gunicorn: worker "):
        return Role.WORKER
    if not kin.forked_by_master:
        return Role.MASTER if _GUNICORN.search(title) else None
    if title.startswith("gunicorn: dirty"):
        return Role.HELPER
    if not kin.inspected:
        return Role.UNSURE
    heartbeats = kin.inspection and kin.inspection.marker_mtimes
    return Role.HELPER if heartbeats == () else Role.WORKER


def _gunicorn_booted(kin: Kin) -> bool | None:
    """A booted worker stamps its heartbeat file with monotonic time."""
    if not kin.inspection or not kin.inspection.marker_mtimes:
        return None
    return min(kin.inspection.marker_mtimes) < _WALL_CLOCK_FROM


_UWSGI = program(r"uwsgi[\w.-]*", r"uWSGI (?:master|worker|http|mule|spooler)")


def _uwsgi_role(kin: Kin) -> Role | None:
    if kin.parent_role is Role.WORKER:
        return None
    if "uWSGI worker" in kin.process.cmdline:
        return Role.WORKER
    if kin.forked_by_master:
        return Role.HELPER if "uWSGI " in kin.process.cmdline else Role.UNSURE
    return Role.MASTER if _UWSGI.search(kin.process.cmdline) else None


_RACK_MEND = 'Add `require "watchdog_sidecar/rack"` and `use WatchdogSidecar::Rack` to config.ru'

WEB_RUNTIMES = (
    Runtime(
        "gunicorn",
        _GUNICORN,
        _gunicorn_role,
        _gunicorn_booted,
        inspects=True,
        marker=re.compile(r"/wgunicorn-"),
        adapter="gunicorn",
        adapter_mend="Start gunicorn with `-c python:watchdog_sidecar.adapters.gunicorn`",
        risk_without_adapter="uvicorn and asgi workers can drop a request, a long request is cut at "
        "graceful_timeout, and code on disk that no longer imports halts the master",
        surges=True,
        surge_needs_adapter=True,
    ),
    Runtime(
        "unicorn",
        re.compile(r"^unicorn(?:_rails)? (?:master|worker)"),
        _titled(r"unicorn(?:_rails)? master", r"unicorn(?:_rails)? worker\["),
        stop=parse_steps("QUIT, idle 1h, 30s, KILL"),
        adapter="rack",
        adapter_mend=_RACK_MEND,
        surges=True,
    ),
    Runtime(
        "puma",
        re.compile(r"^puma(?: \d|: cluster worker)"),
        _titled(r"puma \d", r"puma: cluster worker"),
        adapter="rack",
        adapter_mend=_RACK_MEND,
        surges=True,
    ),
    Runtime(
        "uwsgi",
        _UWSGI,
        _uwsgi_role,
        unsure_mend="Start uWSGI with `--auto-procname`",
        stop=parse_steps("HUP, idle 1h, 30s, KILL"),
    ),
    Runtime(
        "php-fpm",
        re.compile(r"^php-fpm[\d.]*: "),
        _titled(r"php-fpm[\d.]*: master", r"php-fpm[\d.]*: pool "),
        lambda kin: True,
        stop=parse_steps("QUIT, idle 1h, 30s, KILL"),
    ),
)
