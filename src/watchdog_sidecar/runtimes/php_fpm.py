"""php-fpm."""

import re

from watchdog_sidecar.messages.inspection import PHP_FPM_MARKER
from watchdog_sidecar.runtimes.model import Evidence, Hold, Role, Runtime, StopPlan, Worker, when_booted
from watchdog_sidecar.runtimes.web import serving
from watchdog_sidecar.steps import parse_steps

_STOP = parse_steps("QUIT, idle 1h, 30s, KILL")


def _role(seen: Evidence) -> Role | None:
    title = re.match(r"php-fpm[\d.]*: (master|pool) ", seen.process.cmdline)
    if seen.forked_by_master:  # a worker sets its title only after it has set up its signal handlers
        return Role.WORKER if title and title[1] == "pool" else Role.HELPER
    return Role.MASTER if title and title[1] == "master" else None


_KEPT = Hold(
    "unsafe",
    "the web server keeps its FastCGI connections, and a worker that exits fails the next request that is sent to it. "
    "In nginx, set `fastcgi_keep_conn off`",
)


def _stop_plan(worker: Worker) -> StopPlan:
    return when_booted(worker, _STOP, _KEPT if serving(worker.seen).kept_connections else None)


RUNTIME = Runtime(
    "php-fpm",
    re.compile(r"^php-fpm[\d.]*: "),
    _role,
    _stop_plan,
    stop=_STOP,
    booted=lambda seen: True,
    marker=PHP_FPM_MARKER,
    notes=(("held", "workers whose FastCGI connections are kept, as by nginx's `fastcgi_keep_conn on`"),),
)
