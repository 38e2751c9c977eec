"""Workers' parents: those that may not be signalled, and those that a recycle takes down with the worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from watchdog_sidecar.discovery.supervisors import is_wrapper
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.events import Problem
from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.starters import runs_other_servers
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Hold

# A parent that exits because of a recycle may first wait this long for its other workers to finish.
_FOLLOWS_WITHIN = 60.0


@dataclass(slots=True)
class _Watch:
    parent: Process
    signalled_at: float
    holds: bool  # whether later recycles are held if the parent exits
    exited_at: float = inf


def parent_of(member: Member, step: Step) -> Process | None:
    """The process that a `parent:` step signals: the master, or else the parent as first seen."""
    first = member.placement.parent
    return step.discovery.tree.find(member.placement.master or (first.identity if first else None))


class Parents:
    def __init__(self, pool: str, members: Mapping[int, Member]) -> None:
        self._pool, self._members = pool, members
        self._watches: dict[Process, _Watch] = {}  # by worker
        self._lost: tuple[float, str] = -inf, ""
        self._refused: set[Identity] = set()

    def note_refusal(self, parent: Process, step: Step) -> None:
        self._refused = {parent.identity, *filter(step.discovery.tree.find, self._refused)}

    def why_refused(self, parent: Process | None) -> str:
        """The advice to give if a signal to this parent was refused, or "".

        This is common: many masters run as root, while the watchdog runs as the workers' user.
        """
        if not parent or parent.identity not in self._refused:
            return ""
        return (
            f"may not signal process {parent.pid}, which a `parent:` step of `stop` is for. "
            "Run the watchdog as its user, or as root with CAP_KILL"
        )

    def note_signal(self, worker: Member, is_kill: bool, step: Step) -> None:
        """Start watching whether a signalled worker takes its parent down with it.

        Only a master or a parent of several programs is watched. A wrapper is meant to exit with its one program.
        """
        is_known_to_survive = bool(worker.runtime and worker.placement.supervised)
        if is_known_to_survive and not is_kill:
            return
        tree, child, parent = step.discovery.tree, worker.process, worker.placement.parent
        while parent and is_wrapper(parent) and len(tree.pids_below(parent.pid)) == 1:
            child, parent = parent, tree.parent(parent)
        if not parent:
            return
        if (
            worker.placement.master
            or len(self._workers_of(parent, tree)) > 1
            or runs_other_servers(parent, child, step.discovery)
        ):
            self._watches[worker.process] = _Watch(parent, step.now, holds=not is_known_to_survive)

    def check(self, step: Step) -> None:
        tree = step.discovery.tree
        for worker, watch in list(self._watches.items()):
            if not (worker_lives := tree.find(worker.identity)):
                watch.exited_at = min(watch.exited_at, step.now)
            if tree.find(watch.parent.identity):
                workers = self._workers_of(watch.parent, tree)
                replaced = any(one.process.started_since(watch.signalled_at) for one in workers)
                if worker_lives or not (replaced or step.passed(self._pool, watch.exited_at + _FOLLOWS_WITHIN)):
                    continue
            elif not worker_lives:
                message = f"the recycle of worker {worker.pid} took its parent {watch.parent.pid} down with it"
                step.events.append(Problem(self._pool, message, "orphan"))
                if watch.holds:
                    self._lost = step.now, message
            del self._watches[worker]

    def hold(self, config_loaded_at: float) -> Hold | None:
        lost_at, message = self._lost
        advice = "Have the parent replace its workers, or set a `stop` that asks it to, and then reload the config"
        return Hold("unsafe", f"{message}. {advice}") if lost_at > config_loaded_at else None

    def _workers_of(self, parent: Process, tree: Tree) -> list[Member]:
        wrappers = {child.pid for child in tree.children(parent) if is_wrapper(child)}
        members = (one for one in self._members.values() if one.placement.parent and not one.placement.owner)
        return [one for one in members if one.process.ppid == parent.pid or one.process.ppid in wrappers]
