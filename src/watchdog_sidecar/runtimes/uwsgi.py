"""uWSGI."""

import re

from watchdog_sidecar.messages.inspection import UWSGI_MARKER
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
from watchdog_sidecar.runtimes.web import changed_code, is_on, number, serving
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


# From this version on, a pipe tells the request threads to stop. Before, HUP could deadlock them.
_SAFE_THREADS = (2, 0, 27)


def _is_async(seen: Evidence) -> bool:
    """The gevent loop is async too, but has a graceful handler of its own."""
    facts = serving(seen)
    if is_on(seen, "gevent") or (facts.options or {}).get("loop") == "gevent":
        return False
    if any(number(seen, option, 0) > 1 for option in ("async", "asyncio", "tornado", "coroae")):
        return True
    # A title may hide the options, so go by the epolls. In a recent version the usual loop waits on the stop pipe, and
    # gevent's on an eventfd.
    is_recent = (facts.version or ()) >= _SAFE_THREADS
    return is_recent and any(not wakers & {"pipe", "eventfd"} for wakers in facts.pollers or ())


def _risk(seen: Evidence) -> str | None:
    facts = serving(seen)
    if _is_async(seen):
        return "with --async, uWSGI exits on HUP at once and cuts its requests. Use processes in place of --async"
    # Each request thread waits for the listener in an epoll of its own.
    threads = max(len(facts.pollers or ()), number(seen, "threads", 1))
    if threads > 1 and (facts.version or ()) < _SAFE_THREADS:
        risk = "before uWSGI 2.0.27, HUP can deadlock a worker with --threads"
        if not facts.version:
            return f"{risk}, and the version cannot be read. To be safe, use processes in place of threads"
        return f"{risk}. Upgrade uWSGI, or use processes in place of threads"
    if (file := changed_code(seen)) and (facts.options is None or is_on(seen, "lazy_apps", "lazy")):
        return (
            f"{file!r} has changed since the worker started, and with --lazy-apps a new worker that cannot import it "
            "answers 500. Reload uWSGI"
        )
    return None


def _stop_plan(worker: Worker) -> StopPlan:
    risk = _risk(worker.seen) if worker.ready else None
    return when_booted(worker, _STOP, Hold("unsafe", risk) if risk else None)


_HELD = "workers with --async, with --threads before 2.0.27, and with --lazy-apps once the code on disk has changed"

RUNTIME = Runtime(
    "uwsgi",
    _UWSGI,
    _role,
    _stop_plan,
    stop=_STOP,
    booted=lambda seen: seen.catches("HUP", "USR2"),
    inspects=True,
    marker=UWSGI_MARKER,
    process_name=re.compile(f"^{_UWSGI_NAME}$"),
    unsure_advice="Unless uWSGI is still loading the app, start it with `--master --auto-procname`",
    notes=(("held", _HELD),),
)
