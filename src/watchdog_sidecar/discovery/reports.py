"""What an adapter's report proves: that a process is a worker, and which process is its master.

A report is trusted about the worker itself, since the counter file must belong to the worker's user. What it says about
the master is checked, since a master is sent signals too.
"""

from watchdog_sidecar.discovery.supervisors import is_well_known
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes.model import Runtime
from watchdog_sidecar.runtimes.node import is_pm2
from watchdog_sidecar.runtimes.spawning import is_fork_server


def has_report_of(runtime: Runtime, process: Process, tree: Tree) -> bool:
    return bool(runtime.adapter and tree.adapters.get(process.pid) == runtime.adapter.name)


def reports_as_worker(runtime: Runtime, process: Process, tree: Tree) -> bool:
    return has_report_of(runtime, process, tree) and bool(runtime.adapter and not runtime.adapter.is_shared)


def reported_master(runtime: Runtime, worker: Process, tree: Tree) -> Process | None:
    if not runtime.adapter or not reports_as_worker(runtime, worker, tree):
        return None
    starter = tree.parent(worker)
    if starter and worker.forked and is_fork_server(starter):
        starter = tree.parent(starter)
    if not starter or (is_well_known(starter) and not is_pm2(starter)):  # pm2 is the primary of its apps' clusters
        return None
    # A fork may have switched to another user. Any other child is trusted only if it has its parent's user.
    is_its_fork = worker.forked and bool(worker.image) and worker.image == starter.image
    if not is_its_fork and starter.uid != worker.uid:
        return None
    if (named := tree.named_masters.get(worker.pid)) is not None:
        return starter if named == (starter.inner_pid or starter.pid) else None
    # An orphan's parent is whoever has adopted it.
    is_its_own = starter.session == worker.session and not tree.is_adopted(worker)
    return starter if is_its_own and runtime.adapter.implies_master(worker) else None
