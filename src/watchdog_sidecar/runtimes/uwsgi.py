"""uWSGI."""

import re

from watchdog_sidecar.runtimes.model import (
    Evidence,
    Hold,
    Role,
    Runtime,
    StopPlan,
    Worker,
    program,
    when_booted,
)
from watchdog_sidecar.steps import parse_steps

_STOP = parse_steps("HUP, idle 1h, 30s, KILL")
_UWSGI_NAME = r"(?:py)?uwsgi(?:-core|_\w+)?"
_UWSGI = program(_UWSGI_NAME, "uWSGI master$")


def _role(seen: Evidence) -> Role | None:
    title = seen.process.cmdline
    if seen.parent_role is Role.WORKER:
        return None
    if not seen.forked_by_master:
        return _top_role(seen) if _UWSGI.search(title) or re.fullmatch(_UWSGI_NAME, seen.process.name) else None
    if titled := re.search(r"uWSGI (worker|http|mule|spooler)\b", title):
        return Role.WORKER if titled[1] == "worker" else Role.HELPER
    if not seen.inspection:
        return Role.UNSURE
    return Role.WORKER if seen.catches("TSTP", "WINCH") else Role.HELPER


def _top_role(seen: Evidence) -> Role | None:
    """Without --master the first worker forks the others, and nothing would replace them."""
    if not seen.inspected:
        return Role.UNSURE
    if seen.catches("TSTP", "WINCH"):
        return None  # a daemon that a worker left behind
    loading = seen.catches("FPE") and not seen.catches("HUP")
    return Role.UNSURE if loading or seen.catches("PIPE", "USR2") else Role.MASTER


_UWSGI_THREADS = "before 2.0.27, a worker with --threads can deadlock when it is stopped"


def _unsafe(seen: Evidence) -> str:
    """Each request thread has an epoll. Since 2.0.27 a worker has a pipe to itself, which stops them safely."""
    files = [target for fd, target in seen.inspection.files.items() if fd > 2] if seen.inspection else []
    threaded = files.count("anon_inode:[eventpoll]") > 1
    if not threaded or any(target.startswith("pipe:") and files.count(target) > 1 for target in files):
        return ""
    return f"in uWSGI {_UWSGI_THREADS}. Upgrade uWSGI, or use processes in place of threads"


def _stop_plan(worker: Worker) -> StopPlan:
    why = _unsafe(worker.seen) if worker.ready else ""
    return when_booted(worker, _STOP, Hold("unsafe", why) if why else None)


RUNTIME = Runtime(
    "uwsgi",
    _UWSGI,
    _role,
    _stop_plan,
    stop=_STOP,
    booted=lambda seen: seen.catches("HUP", "USR2"),
    inspects=True,
    marker=re.compile("(?!)"),  # its files are wanted, but none of them is a heartbeat
    process_name=re.compile(f"^{_UWSGI_NAME}$"),
    unsure_advice="Unless uWSGI is still loading the app, start it with `--master --auto-procname`",
    notes=(
        (
            "caveat",
            f"{_UWSGI_THREADS}, and is held. With --lazy-apps, a new worker that cannot load the code on disk "
            "answers 500",
        ),
    ),
)
