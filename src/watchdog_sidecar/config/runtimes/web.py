"""Pre-fork web servers.

Where titles are missing, the signals that a process has handlers for tell what it is and whether it has booted.
"""

import re
from functools import partial

from watchdog_sidecar.config.runtimes.model import Kin, Role, Runtime, program
from watchdog_sidecar.config.steps import parse_steps

# A signalled worker of these exits as soon as it is idle, so one that is still there has a request.
_unhurried = partial(Runtime, busy_unless_told=True)


def _catches(kin: Kin, *signals: str) -> bool | None:
    return kin.inspection.caught.issuperset(signals) if kin.inspection else None


_GUNICORN = program(r"gunicorn[\d.]*", "^gunicorn: master ")
# Monotonic time counts from boot, so it stays far below any date since 2001.
_WALL_CLOCK_FROM = 1e9
_NAMES_ASGI_CLASS = re.compile(r" (?:-k ?|--worker-class[ =])(?:asgi|\S*(?:ASGI|Uvicorn)\w*Worker)(?: |$)")
# What a worker class opens, in order of descriptor. Each ends with the pipe that comes just before the app is loaded.
_FILES_OF_CLASSES_THAT_DROP = re.compile(
    r"eventpoll socket socket pipe pipe"  # asgi
    r"|eventpoll (?:io_uring )*(?:pipe ){4}eventfd pipe pipe"  # asgi on uvloop
    r"|eventpoll pipe pipe(?! pipe pipe)"  # gthread before gunicorn 24
)
_FILE_KIND = re.compile(r"(?:anon_inode:\[)?(\w+)")


def _gunicorn_role(kin: Kin) -> Role | None:
    title = kin.process.cmdline
    if kin.parent_role is Role.WORKER:
        return None
    if kin.adapter == "gunicorn":
        return Role.WORKER
    if not kin.forked_by_master:
        return Role.MASTER if _GUNICORN.search(title) else None
    if title.startswith(("gunicorn: worker ", "gunicorn: dirty")):
        return Role.WORKER if title.startswith("gunicorn: worker ") else Role.HELPER
    if not kin.inspected:
        return Role.UNSURE
    # A helper that is forked after the workers inherits their heartbeat files, but keeps a master's handlers.
    like_a_master = _catches(kin, "HUP", "CHLD", "TTIN") and not _catches(kin, "ABRT")
    return Role.HELPER if like_a_master or (kin.inspection and kin.inspection.marker_mtimes == ()) else Role.WORKER


def _gunicorn_booted(kin: Kin) -> bool | None:
    """A booted worker stamps its heartbeat file with monotonic time or, before gunicorn 22, changes its mode."""
    if not kin.inspection or not kin.inspection.marker_mtimes:
        return None
    stamped = min(kin.inspection.marker_mtimes) < _WALL_CLOCK_FROM
    return stamped or any(mode in (0, 1) for mode in kin.inspection.marker_modes)


def _gunicorn_drops_requests(kin: Kin) -> bool:
    if _NAMES_ASGI_CLASS.search(kin.process.cmdline):
        return True
    if not kin.inspection:
        return False
    kinds = (_FILE_KIND.match(target) for _, target in sorted(kin.inspection.files.items()))
    is_uvicorn = _catches(kin, "USR1") and not _catches(kin, "WINCH")  # it alone drops that handler
    return bool(is_uvicorn or _FILES_OF_CLASSES_THAT_DROP.search(" ".join(kind[1] for kind in kinds if kind)))


_UNICORN = program("unicorn(?:_rails)?")


def _unicorn_role(kin: Kin) -> Role | None:
    if kin.parent_role is Role.WORKER or not _UNICORN.search(kin.process.cmdline):
        return None
    if re.match(r"\S+ worker\[", kin.process.cmdline):  # forked or, with `worker_exec`, not
        return Role.WORKER if kin.parent_role is Role.MASTER else None
    return Role.HELPER if kin.forked_by_master else Role.MASTER


_PUMA_WORKER = re.compile(r"^puma: cluster worker \d+: (\d+)")


def _puma_role(kin: Kin) -> Role | None:
    title = kin.process.cmdline
    if not _PUMA_WORKER.match(title):
        return Role.HELPER if kin.forked_by_master else Role.MASTER if re.match(r"puma \d", title) else None
    # With `fork_worker`, worker 0 forks the others, which take titles of their own and may outlive it.
    if kin.parent_role is Role.WORKER:
        return Role.WORKER if kin.parent and kin.parent.cmdline != title else None
    return Role.WORKER if kin.parent_role is Role.MASTER or kin.adapter == "rack" else None


_UWSGI_NAME = r"(?:py)?uwsgi(?:-core|_\w+)?"
_UWSGI = program(_UWSGI_NAME, "uWSGI master$")


def _uwsgi_role(kin: Kin) -> Role | None:
    title = kin.process.cmdline
    if kin.parent_role is Role.WORKER:
        return None
    if not kin.forked_by_master:
        return _uwsgi_top_role(kin) if _UWSGI.search(title) or re.fullmatch(_UWSGI_NAME, kin.process.name) else None
    if titled := re.search(r"uWSGI (worker|http|mule|spooler)\b", title):
        return Role.WORKER if titled[1] == "worker" else Role.HELPER
    if not kin.inspection:
        return Role.UNSURE
    return Role.WORKER if _catches(kin, "TSTP", "WINCH") else Role.HELPER


def _uwsgi_top_role(kin: Kin) -> Role | None:
    """Without --master the first worker forks the others, and nothing would replace them."""
    if not kin.inspected:
        return Role.UNSURE
    if _catches(kin, "TSTP", "WINCH"):
        return None  # a daemon that a worker left behind
    loading = _catches(kin, "FPE") and not _catches(kin, "HUP")
    return Role.UNSURE if loading or _catches(kin, "PIPE", "USR2") else Role.MASTER


_UWSGI_THREADS = "before 2.0.27, a worker with --threads can deadlock when it is stopped"


def _uwsgi_unsafe(kin: Kin) -> str:
    """Each request thread has an epoll. Since 2.0.27 a worker has a pipe to itself, which stops them safely."""
    files = [target for fd, target in kin.inspection.files.items() if fd > 2] if kin.inspection else []
    threaded = files.count("anon_inode:[eventpoll]") > 1
    if not threaded or any(target.startswith("pipe:") and files.count(target) > 1 for target in files):
        return ""
    return f"in uWSGI {_UWSGI_THREADS}. Upgrade uWSGI, or use processes in place of threads"


def _php_fpm_role(kin: Kin) -> Role | None:
    title = re.match(r"php-fpm[\d.]*: (master|pool) ", kin.process.cmdline)
    if kin.forked_by_master:  # a worker takes its title after its signal handlers
        return Role.WORKER if title and title[1] == "pool" else Role.HELPER
    return Role.MASTER if title and title[1] == "master" else None


_RACK_MEND = 'Add `require "watchdog_sidecar/rack"` to config.ru'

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
        risk_without_adapter="uvicorn and asgi workers, and gthread before gunicorn 24, drop requests on TERM and are "
        "held. gthread before 27 can drop a keep-alive request. A request is cut at graceful_timeout or 30s. Code on "
        "disk that no longer imports halts the master",
        needs_adapter=_gunicorn_drops_requests,
        surges=True,
        surge_needs_adapter=True,
    ),
    _unhurried(
        "unicorn",
        _UNICORN,
        _unicorn_role,
        lambda kin: _catches(kin, "USR1"),
        inspects=True,
        stop=parse_steps("QUIT, idle 1h, 30s, KILL"),
        adapter="rack",
        adapter_mend=_RACK_MEND,
        surges=True,
    ),
    _unhurried(
        "puma",
        re.compile(r"^puma(?: \d|: cluster worker)"),
        _puma_role,
        master_title=_PUMA_WORKER,
        adapter="rack",
        adapter_mend=_RACK_MEND,
        risk_without_adapter="on TERM, puma drops clients that are about to send a request",
        holds_without_adapter=True,
        surges=True,
    ),
    _unhurried(
        "uwsgi",
        _UWSGI,
        _uwsgi_role,
        lambda kin: _catches(kin, "HUP", "USR2"),
        inspects=True,
        marker=re.compile("(?!)"),  # its files are wanted, but none of them is a heartbeat
        process_name=re.compile(f"^{_UWSGI_NAME}$"),
        unsure_mend="Unless uWSGI is still loading the app, start it with `--master --auto-procname`",
        stop=parse_steps("HUP, idle 1h, 30s, KILL"),
        unsafe=_uwsgi_unsafe,
        caveat=f"{_UWSGI_THREADS}, and is held. With --lazy-apps, a new worker that cannot load the code on disk "
        "answers 500",
    ),
    _unhurried(
        "php-fpm",
        re.compile(r"^php-fpm[\d.]*: "),
        _php_fpm_role,
        lambda kin: True,
        stop=parse_steps("QUIT, idle 1h, 30s, KILL"),
        caveat="a worker cannot warn a kept FastCGI connection that it will close. Leave fastcgi_keep_conn off",
    ),
)
