"""Keeps a node for each process that the census places in a pool, and follows workers as they come and go."""

from watchdog_sidecar.messages.actions import KeepNote, RemoveCounterFile, Unwatch
from watchdog_sidecar.messages.events import Advice, Event, Problem
from watchdog_sidecar.messages.readings import Identity, SurgeNote
from watchdog_sidecar.policy.levels import Level
from watchdog_sidecar.policy.roles import Place
from watchdog_sidecar.policy.state import Group, Node, Pool, Turn
from watchdog_sidecar.policy.surge import Surge
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import counted


class Roster:
    def __init__(self, notes: list[SurgeNote]) -> None:
        self.nodes: dict[int, Node] = {}
        self._notes = {note.master: note for note in notes}

    def exited(self, pid: int, turn: Turn) -> Node | None:
        """Returns the worker that it belonged to, if any."""
        if not (node := self.nodes.get(pid)):
            return None
        if node.stop:
            node.stop.finish(turn)
        if (node.report or node.figures.get("report")) and not turn.dry_run:
            turn.actions.append(RemoveCounterFile(node.process))
        if node.owner and node.role is Role.JOB:
            node.owner.job_process_at = turn.now
        self._drop(node, turn, exited=True)
        return node.owner

    def update(self, pools: dict[str, Pool], turn: Turn) -> list[Node]:
        """Bring the nodes in line with the census. Returns those that are new or changed."""
        places, changed = turn.census.places, []
        for node in list(self.nodes.values()):
            name, place = places.get(node.pid) or ("", None)
            if place and pools[name] is node.pool and place.role is node.role and place.master == node.place.master:
                if place.orphan and not node.place.orphan:
                    self._tell_orphan(node, turn)
                changed += [node] * (place.process is not node.process)
                node.place = place
            elif not node.stop or not node.stop.announced:  # a stop is seen through, whatever else changes
                self._drop(node, turn)
        for pid, (name, place) in places.items():
            if pid not in self.nodes:
                changed.append(self._add(place, pools[name], turn))
        changed += self._link()
        for pool in pools.values():
            self._prune_groups(pool, turn)
        for master in [master for master in self._notes if not turn.census.tree.find(master)]:
            turn.actions.append(KeepNote(self._notes.pop(master).master, None))
        return changed

    def _add(self, place: Place, pool: Pool, turn: Turn) -> Node:
        node = self.nodes[place.process.pid] = pool.nodes[place.process.pid] = Node(place, pool, turn.now)
        if place.role is Role.WORKER:
            set_levels(node, turn)
            node.group = group = pool.groups.get(place.master) or self._open_group(place.master, pool, turn)
            group.workers[node.pid] = node
            _fill_slots(group, turn)
            pool.memory_limit_due = min(pool.memory_limit_due, turn.now + (5 if pool.memory_limit else 0))
        return node

    def _open_group(self, master: Identity | None, pool: Pool, turn: Turn) -> Group:
        group = pool.groups[master] = Group(master)
        if master in self._notes and not turn.dry_run:
            group.surge = Surge(self._notes.pop(master), turn.now)
        return group

    def _drop(self, node: Node, turn: Turn, exited: bool = False) -> None:
        pid, pool = node.pid, node.pool
        del self.nodes[pid], pool.nodes[pid]
        turn.timers.pop(pid, None)
        turn.actions.append(Unwatch(pid))
        pool.spared.pop(pid, None)
        pool.unsure.discard(pid)
        pool.budget.rss_total -= node.rss or 0
        pool.budget.void()
        if group := node.group:
            del group.workers[pid]
            group.offenders.pop(pid, None)
            for slot in list(group.slots):
                if slot.worker is node and not exited:
                    group.slots.remove(slot)  # it lives on, as something else
                elif slot.worker is node:
                    slot.exited_at = turn.now
                elif slot.replacement is node:
                    slot.replacement = None
            _fill_slots(group, turn)
        node.stop = None

    def _link(self) -> list[Node]:
        members: dict[int, list[Node]] = {}
        for node in self.nodes.values():
            node.owner = self.nodes.get(node.place.owner or 0)
            if node.owner:
                members.setdefault(node.owner.pid, []).append(node)
        changed = [node for node in self.nodes.values() if node.members != tuple(members.get(node.pid, ()))]
        for node in changed:
            node.members = tuple(members.get(node.pid, ()))
        return changed

    def _prune_groups(self, pool: Pool, turn: Turn) -> None:
        for master, group in list(pool.groups.items()):
            if master and not turn.census.tree.find(master):
                if group.surge:
                    turn.actions.append(KeepNote(master, None))
                    group.surge = None
                if not group.workers:
                    del pool.groups[master]

    def _tell_orphan(self, node: Node, turn: Turn) -> None:
        if (parent := node.place.parent) and node.group:
            told = any(other.place.orphan and other.place.parent == parent for other in node.group.workers.values())
            message = f"master {parent.pid} is gone. Its workers live on as orphans, and are still watched"
            turn.events.append(Problem(node.pool.name, "" if told else message, "orphan"))


def _fill_slots(group: Group, turn: Turn) -> None:
    """Any worker that came after a stop began can take the place: a reload starts new ones before the old exit."""
    for slot in group.slots:
        if slot.exited_at is not None and not slot.replacement:
            newcomers = (w for w in group.workers.values() if w.seen_at > slot.opened_at)
            if new := next((w for w in newcomers if not w.replaces and not w.leaving), None):
                slot.replacement, new.replaces = new, True
                slot.first_filled_at = slot.first_filled_at or turn.now


def set_levels(worker: Node, turn: Turn) -> None:
    """Draw the worker's limits. A level whose rule is unchanged keeps its verdicts."""
    pool, known = worker.pool, {level.rule: level for level in worker.levels}
    rules = [rule for rule in pool.config.rules if rule.kind.scope == "worker"]
    worker.levels = tuple(known.get(rule) or Level(rule, worker.seed(turn), pool.memory_limit) for rule in rules)


def tell_presence(pool: Pool, turn: Turn) -> None:
    """Say when a pool has no workers, and when it has them again."""
    config = pool.config
    if any(group.workers or group.slots for group in pool.groups.values()):
        if "empty" in pool.said or pool.empty_since == float("-inf"):
            turn.events.append(Event(pool.name, f"watching {counted(len(pool.workers()), 'worker')}"))
        pool.said.discard("empty")
        pool.empty_since = None
        return
    if pool.empty_since is None:
        pool.empty_since = turn.now
    starting = any(node.role is Role.UNSURE for node in pool.nodes.values())
    if not starting and turn.passed(pool.name, pool.empty_since + config.boot_time) and pool.first_time("empty"):
        message = (
            "no worker matches yet. If they are running, see `watchdog ps` for why; "
            "in a pod, set `shareProcessNamespace: true`"
        )
        turn.events.append(Advice(pool.name, message))
