"""Predicts whether a worker without a master is restarted when it exits, going by its ancestors."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from watchdog_sidecar.discovery.pools import Discovery
from watchdog_sidecar.discovery.supervisors import (
    DAEMON_WATCHERS,
    FILE_WATCHERS,
    RESTARTERS,
    RUNNERS,
    SUPERVISORD,
    is_well_known,
    is_wrapper,
)
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import CGROUP, RESTART, STARTERS, Figure, Process, Restarts
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.runtimes import QUEUE_WORKERS, RUNTIMES, WEB_SERVERS
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.runtimes.node import is_pm2
from watchdog_sidecar.runtimes.spawning import is_tracker

OR_NOTHING = "or set `max_unavailable: 100%` if nothing should"
_OWN_SUPERVISOR = "Run it by itself under systemd, supervisord or in its own container"
_MOST_ANCESTORS = 8
_IDLERS = ("tail", "sleep", "pause")
# uWSGI (with `attach-daemon`) and Node (with pm2) are left out, since they can restart other programs.
_SERVERS = [RUNTIMES[name] for name in (*WEB_SERVERS, *QUEUE_WORKERS) if name not in ("uwsgi", "node")]


class Outlook(NamedTuple):
    advice: str
    is_replaced: bool | None = None  # True only if nothing else goes down with the worker; None if unknown


def readings_for(worker: Member, tree: Tree) -> Iterator[Figure[Any]]:
    """The figures that `outlook` needs for this worker."""
    ancestors = _ancestors(worker, tree)
    yield STARTERS
    if _is_below_systemd(ancestors):
        yield CGROUP
        if _unit(worker):
            yield RESTART


def outlook(worker: Member, discovery: Discovery, in_pod: bool) -> Outlook:
    if worker.report and worker.report.replaced == "yes":
        return Outlook("Its adapter reports that something restarts it", True)
    if below := _server_below(worker, discovery):
        risk = f"Another server, {below.name} ({below.pid}), runs below it, and may go down with it"
        return Outlook(f"{risk}. {_OWN_SUPERVISOR}", False)
    ancestors, child = _ancestors(worker, discovery.tree), worker.process
    for ancestor in ancestors:
        restarts = (worker.samples.value(STARTERS) or {}).get(ancestor.pid)
        if found := _under(ancestor, child, worker, restarts, discovery):
            return found
        if not (is_wrapper(ancestor) or RUNNERS.search(ancestor.cmdline)):
            break
        child = ancestor  # a wrapper exits with its one program, so ask what restarts the wrapper
    if in_pod:
        return Outlook(
            "The kubelet restarts its container, with a back-off that grows to five minutes (CrashLoopBackOff). "
            "Set `evict: true` to have the pod replaced at once, in turn with its replicas"
        )
    if (unit := _unit(worker)) and _is_below_systemd(ancestors):
        return _under_systemd(unit, worker.samples.value(RESTART))
    return Outlook(f"Have its parent or systemd (Restart=always) restart it, {OR_NOTHING}")


def runs_other_servers(parent: Process, child: Process, discovery: Discovery) -> bool:
    tree = discovery.tree
    others = (one for sibling in tree.children(parent) if sibling.pid != child.pid for one in tree.subtree(sibling))
    return any(_is_server(one, discovery) or is_well_known(one) for one in others)


def _under(
    parent: Process, child: Process, worker: Member, restarts: Restarts | None, discovery: Discovery
) -> Outlook | None:
    named = f"{parent.name} ({parent.pid})"
    if found := _under_well_known(parent, worker, restarts):
        return found
    if parent.pid == 1 and parent.session != child.session and restarts is not Restarts.PERHAPS:
        return _as_a_daemon(parent, child, discovery)
    if RUNNERS.search(parent.cmdline) and sum(not is_tracker(one) for one in discovery.tree.children(parent)) > 1:
        risk = f"It runs under {named}, which would leave it down, or stop all its programs"
        return Outlook(f"{risk}. {_OWN_SUPERVISOR}", False)
    if restarts is Restarts.PERHAPS:
        return Outlook(f"See that the loop in {named} starts it again, also after it exits with 0")
    if restarts is Restarts.NEVER_NOTICES:
        return Outlook(f"The script {named} starts it once, in the background. {_OWN_SUPERVISOR}", False)
    if restarts is Restarts.NEVER and runs_other_servers(parent, child, discovery):
        risk = f"Its parent {named} starts it once, beside other servers. It would stay down, or take them with it"
        return Outlook(f"{risk}. {_OWN_SUPERVISOR}", False)
    if worker.runtime and _is_server(parent, discovery):
        return Outlook(f"It runs below another server, {named}, which would not restart it. {_OWN_SUPERVISOR}", False)
    return None


def _under_well_known(parent: Process, worker: Member, restarts: Restarts | None) -> Outlook | None:
    named = f"{parent.name} ({parent.pid})"
    if RESTARTERS.search(parent.cmdline):
        return Outlook(f"{named} restarts it", True)
    if FILE_WATCHERS.search(parent.cmdline):
        return Outlook(f"It runs under {named}, which restarts it only when a file changes. {_OWN_SUPERVISOR}", False)
    if SUPERVISORD.search(parent.cmdline):
        return _under_supervisord(worker, restarts)
    if is_pm2(parent) and restarts is Restarts.ALWAYS:
        return Outlook("pm2 restarts it", True)
    if is_pm2(parent) and restarts:
        return Outlook("pm2 would leave it down. Turn `autorestart` on, and take 0 out of `stop_exit_codes`", False)
    return None


def _as_a_daemon(first: Process, daemon: Process, discovery: Discovery) -> Outlook | None:
    """The outlook for a daemon whose parent `first` is PID 1.

    In a container, PID 1 has often only adopted the daemon, and would not restart it.
    """
    tree = discovery.tree
    is_its_own_command = is_wrapper(first) and daemon.start == min(one.start for one in tree.children(first))
    only_adopts = is_wrapper(first) or first.name in _IDLERS or _is_server(first, discovery)
    if is_its_own_command or not only_adopts:
        return None
    if any(DAEMON_WATCHERS.search(one.cmdline) for one in tree.processes.values()):
        return None
    return Outlook(f"It runs as a daemon, and nothing here watches daemons. {_OWN_SUPERVISOR}", False)


def _under_supervisord(worker: Member, restarts: Restarts | None) -> Outlook:
    if restarts is Restarts.ALWAYS:
        return Outlook("supervisord restarts it", True)
    exits_with_0 = worker.runtime is not None and worker.runtime.name in QUEUE_WORKERS
    stays_down = restarts is Restarts.NEVER or (restarts is Restarts.ON_FAILURE and exits_with_0)
    advice = "supervisord restarts a program that exits with 0 only with `autorestart=true`"
    return Outlook(f"{advice}. Set that for this one", False) if stays_down else Outlook(advice)


def _under_systemd(unit: str, restart: str | None) -> Outlook:
    """A unit without Restart= may still come back, through its socket or a timer."""
    if restart in ("always", "on-success"):
        return Outlook(f"systemd restarts {unit} up to its start limit, which StartLimitIntervalSec=0 lifts", True)
    if restart:
        return Outlook(f"A graceful stop exits with 0, so {unit} needs Restart=always, and StartLimitIntervalSec=0")
    return Outlook(f"See that {unit} has Restart=always, and StartLimitIntervalSec=0 to lift its start limit")


def _server_below(worker: Member, discovery: Discovery) -> Process | None:
    """Another server that is a child of this worker, as after `gunicorn & exec huey_consumer`."""
    if not worker.runtime:
        return None
    others = [runtime for runtime in _SERVERS if runtime is not worker.runtime]
    for one in discovery.tree.children(worker.process):
        placement = discovery.placements.get(one.pid)
        is_a_master = placement is not None and placement.role is Role.MASTER
        if is_a_master or (not one.forked and any(runtime.finds(one) for runtime in others)):
            return one
    return None


def _is_server(process: Process, discovery: Discovery) -> bool:
    placement = discovery.placements.get(process.pid)
    if process.pid in discovery.tree.adapters or (placement and placement.runtime in _SERVERS):
        return True
    return any(runtime.finds(process) for runtime in _SERVERS)


def _ancestors(worker: Member, tree: Tree) -> list[Process]:
    return list(islice(tree.ancestors(worker.process), _MOST_ANCESTORS))


def _is_below_systemd(ancestors: list[Process]) -> bool:
    return any(one.name == "systemd" for one in ancestors[:2])


def _unit(worker: Member) -> str:
    containment = worker.samples.value(CGROUP)
    return containment.name.rpartition("/")[2] if containment and containment.name.endswith(".service") else ""
