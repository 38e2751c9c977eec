"""Keeps the tree, and says which pool each process belongs to, and as what."""

from collections.abc import Iterable
from dataclasses import replace

from watchdog_sidecar.config.model import PoolConfig
from watchdog_sidecar.messages.readings import Identity, Observation, Process
from watchdog_sidecar.policy.roles import DAEMONISES_WITHIN, Evidence, Place, Roles
from watchdog_sidecar.policy.tree import Tree
from watchdog_sidecar.runtimes.model import Role


class Census:
    def __init__(self, own_pid: int) -> None:
        self.tree = Tree(own_pid)
        self.evidence = Evidence(self.tree)
        self.pools: dict[str, Roles] = {}
        self.places: dict[int, tuple[str, Place]] = {}
        self._own_family: dict[int, str] = {}
        self._stale = False

    def configure(self, pools: Iterable[PoolConfig]) -> None:
        known, self.pools, self._stale = self.pools, {}, True
        for config in pools:
            roles = known.get(config.name)
            if not roles or _selection(roles.config) != _selection(config):
                roles = Roles(config, self.evidence)
                for process in self.tree.processes.values():
                    roles.consider(process)
            roles.config = config
            self.pools[config.name] = roles

    def observe(self, seen: Observation) -> bool:
        """Take in what has changed. True if `places` was worked out anew."""
        tree, evidence = self.tree, self.evidence
        changed: list[Process] = []
        for pid in seen.gone:
            tree.remove(pid)
            evidence.adapters.pop(pid, None)
            evidence.inspections.pop(pid, None)
            evidence.offspring.discard(pid)
            self._stale |= pid in self.places
            for roles in self.pools.values():
                self._stale |= pid in roles.places or pid in roles.left
                roles.candidates.discard(pid)
        for process in seen.processes:
            if (old := tree.processes.get(process.pid)) and old.forked != process.forked:
                evidence.inspections.pop(process.pid, None)
                evidence.offspring.discard(process.pid)
            tree.put(process)
        for path, identity in seen.pidfiles.items():
            changed += filter(None, (tree.find(tree.pidfiles.get(path)), tree.find(identity)))
            tree.pidfiles[path] = identity
        gone = set(seen.gone)
        for pid, figure, value in seen.readings:
            if pid in gone or pid not in tree.processes:  # a process's last word says nothing of its pid's next owner
                continue
            if figure == "report" and value:
                if evidence.adapters.get(pid) != value.adapter:
                    evidence.adapters[pid] = value.adapter
                    changed.append(tree.processes[pid])
            elif figure == "inspection":
                evidence.inspections[pid] = value
                self._stale = True
        # A `parent` match makes a process depend on its ancestors.
        for process in {p.pid: p for top in (*seen.processes, *changed) for p in tree.subtree(top)}.values():
            self._stale |= process.pid in self.places or process.ppid in self.places
            for roles in self.pools.values():
                self._stale |= roles.consider(process)
        if not self._stale:
            return False
        self._place_all(seen.now)
        return True

    def protection(self, process: Process, config: PoolConfig) -> str | None:
        """Why this process is never signalled, if so."""
        if process.pid == 1 and not config.allow_pid1:
            return "PID 1, without `allow_pid1: true`"
        return self._own_family.get(process.pid)

    def _place_all(self, now: float) -> None:
        self._stale = False
        self._own_family = self.tree.own_family()
        before, self.places = self.places, {}
        for name, roles in self.pools.items():
            for pid, place in roles.assign(now).items():
                if pid in self.places or place.role is Role.CHILD:
                    continue
                if place.role is not Role.MASTER and (why := self.protection(place.process, roles.config)):
                    place = Place(place.process, Role.PROTECTED, why)
                self.places[pid] = name, place
        self._place_descendants(before, now)

    def _place_descendants(self, before: dict[int, tuple[str, Place]], now: float) -> None:
        """Charge each worker with its descendants, also with those that have lost their parent since."""
        strays: dict[Identity, list[Process]] = {}
        for _, place in before.values():
            if place.owner and (process := self.tree.find(place.process.identity)):
                strays.setdefault(before[place.owner][1].process.identity, []).append(process)
        offspring = self.evidence.offspring
        for name, top in [entry for entry in self.places.values() if entry[1].role is Role.WORKER]:
            worker = top.process
            offspring.discard(worker.pid)
            settled = top.ruled or worker.pid in self.evidence.adapters or now - worker.started > DAEMONISES_WITHIN
            pending = self.tree.children(worker) + strays.get(worker.identity, [])
            for process in pending:
                pool, place = self.places.get(process.pid) or (name, Place(process, Role.CHILD))
                if process.pid in self._own_family or place.owner or pool != name:
                    continue
                if place.role in (Role.CHILD, Role.JOB, Role.HELPER):
                    why = place.why or f"belongs to worker {worker.pid}"
                    self.places[process.pid] = name, replace(place, owner=worker.pid, why=why)
                    pending += self.tree.children(process)
                    # One that starts a session of its own may be a daemon, taking over from its parent.
                    stays = settled and process.forked and (top.ruled or process.session == worker.session)
                    (offspring.add if stays else offspring.discard)(process.pid)


def _selection(config: PoolConfig) -> object:
    return config.runtime, config.match, config.select
