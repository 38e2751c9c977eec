"""What keeps a running server from being recycled safely, and what leaves that in doubt."""

from watchdog_sidecar.runtimes import WEB_SERVERS
from watchdog_sidecar.servers.apps import App, user_name
from watchdog_sidecar.servers.finding import Found

_PID_1 = "its worker is PID 1, whose exit ends the container. If that is then restarted, add `allow_pid1: true`"


_ALONE = (
    "while its one process restarts, nothing answers on its port. "
    "Give it two workers, or run copies behind a balancer or on one systemd socket"
)
_COPIES = "each copy is one process, which serves nothing while it restarts. See that they share a socket or a balancer"


def verdict(app: App) -> str:
    if missing := obstacle(app):
        return f"to do: {missing}"
    return f"to check: {unknown}" if (unknown := doubt(app)) else "can be recycled safely"


def doubt(app: App) -> str:
    """What is not known to be safe, or ""."""
    doubts = [next((one.view.doubt for one in app.workers if one.view.doubt), "")]
    if app.runtime.name in WEB_SERVERS and _closes_its_port(app):
        doubts.insert(0, _ALONE if len(app.workers) == 1 else _COPIES)
    return ". Also, ".join(filter(None, doubts))


def _closes_its_port(app: App) -> bool:
    if any(len(one.processes) == 1 for one in app.workers):
        return True
    # The workers of a cluster share a port. Those that pm2 forks have a session and a port each.
    in_cluster = sum(one.processes[0].session == one.processes[1].session for one in app.workers)
    return bool(app.workers) and not app.runtime.master_listens and in_cluster < 2


def obstacle(app: App) -> str:
    """What the user must do before the app can be recycled, or "". Booting workers count only if none is ready."""
    ready = [one for one in app.workers if one.view.ready]
    return next(filter(None, map(_obstacle_of, ready or app.workers or app.found)), "")


def _obstacle_of(found: Found) -> str:
    view = found.view
    if view.may_signal is False:  # this comes first: it cannot be inspected either, so other findings may be wrong
        return f"it runs as {user_name(found.processes[0].uid)}. Run the watchdog as that user, or as root"
    if view.role == "protected":
        return f"its worker is {view.why}, and is never signalled. Start the watchdog apart from it"
    if not found.is_worker:
        advice = found.runtime.unsure_advice if "unsure" in (one.role for one in (view, *found.descendants)) else ""
        return f"it shows no worker. {advice or 'Run this again once it has one'}"
    if not view.ready:
        return "no worker is ready yet. Run this again once one is"
    return ". Also, ".join(filter(None, (view.unsafe, _PID_1 if view.pid == 1 else "")))
