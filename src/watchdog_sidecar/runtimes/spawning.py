"""The processes of Python's multiprocessing, whose command lines say nothing of the program that started them."""

import re

from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes.model import Evidence, Role

# python -c from multiprocessing.spawn import spawn_main; spawn_main(...) --multiprocessing-fork
_SPAWNED = re.compile(r" --multiprocessing-fork\b")
# python -c from multiprocessing.resource_tracker import main;main(5). joblib and billiard have copies of it.
_TRACKER = re.compile(r" -c (?:import sys; )?from [\w.]+\.(?:resource|semaphore)_tracker import main\b")
_FORK_SERVER = re.compile(r" -c (?:import sys; )?from [\w.]+\.forkserver import main\b")


def is_spawned(process: Process) -> bool:
    return not process.forked and bool(_SPAWNED.search(process.cmdline))


def is_fork_server(process: Process) -> bool:
    """A fork server's forks have its command line, and are workers of the fork server's parent."""
    return not process.forked and bool(_FORK_SERVER.search(process.cmdline))


def is_tracker(process: Process) -> bool:
    return bool(_TRACKER.search(process.cmdline))


def role_below_master(seen: Evidence) -> Role | None:
    """For a child of a master that starts its workers through multiprocessing."""
    if is_tracker(seen.process) or is_fork_server(seen.process):
        return Role.HELPER
    return Role.WORKER if is_spawned(seen.process) or seen.forked_by_master else None
