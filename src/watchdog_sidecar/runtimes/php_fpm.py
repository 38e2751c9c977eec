"""php-fpm."""

import re

from watchdog_sidecar.runtimes.model import (
    Evidence,
    Role,
    Runtime,
    when_booted,
)
from watchdog_sidecar.steps import parse_steps

_STOP = parse_steps("QUIT, idle 1h, 30s, KILL")


def _role(seen: Evidence) -> Role | None:
    title = re.match(r"php-fpm[\d.]*: (master|pool) ", seen.process.cmdline)
    if seen.forked_by_master:  # a worker takes its title after its signal handlers
        return Role.WORKER if title and title[1] == "pool" else Role.HELPER
    return Role.MASTER if title and title[1] == "master" else None


RUNTIME = Runtime(
    "php-fpm",
    re.compile(r"^php-fpm[\d.]*: "),
    _role,
    lambda worker: when_booted(worker, _STOP),
    stop=_STOP,
    booted=lambda seen: True,
    notes=(
        ("caveat", "a worker cannot warn a kept FastCGI connection that it will close. Leave fastcgi_keep_conn off"),
    ),
)
