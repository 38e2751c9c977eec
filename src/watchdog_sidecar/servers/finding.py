"""Finds and measures the processes of every server that a runtime recognises."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

from watchdog_sidecar.config.load import parse
from watchdog_sidecar.config.model import Config
from watchdog_sidecar.discovery.by_runtime import NOT_REPORTED
from watchdog_sidecar.host.pod import pod_advice
from watchdog_sidecar.host.surroundings import shortcomings
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.messages.readings import CGROUP, SMAPS, Process, Smaps
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.runtimes import RUNTIMES
from watchdog_sidecar.runtimes.model import Role, Runtime
from watchdog_sidecar.servers.likely import is_launching, likely_servers
from watchdog_sidecar.snapshot import ProcessView
from watchdog_sidecar.survey import Survey

# A server older than this that has no ready worker is not about to have one.
_BOOTS_WITHIN = 120.0
_STARTS_NEXT_WITHIN = 1.5  # a master starts its workers one after another
_WITHOUT_WORKERS = (Role.MASTER, Role.UNSURE, Role.PROTECTED)  # the roles that represent a server with no workers


@dataclass(frozen=True)
class Found:
    """A worker or, for a server that shows no worker, the process that represents the server."""

    runtime: Runtime
    view: ProcessView
    processes: tuple[Process, ...]  # itself and its master: a pool's `match` may hold for either
    relatives: tuple[ProcessView, ...]  # its master, and the master's helpers
    smaps: Smaps | None
    containment: Containment | None
    descendants: tuple[ProcessView, ...] = ()

    @property
    def is_worker(self) -> bool:
        return self.view.role == Role.WORKER.value

    @property
    def helpers(self) -> list[ProcessView]:
        """What the worker has started, such as a process pool or a browser. Empty if its runtime has job processes."""
        return [] if self.runtime.job_processes else [one for one in self.descendants if one.rss]

    @property
    def cgroup(self) -> str:
        return self.containment.name if self.containment else ""

    @property
    def limited(self) -> tuple[Cgroup, ...]:
        """The cgroups with a ceiling that it is in."""
        return self.containment.limited if self.containment else ()


def every_runtime() -> Config:
    defaults = {"mode": "observe", "allow_pid1": True}
    document = {"defaults": defaults, "pools": {name: {"runtime": name} for name in RUNTIMES}}
    return parse("", json.dumps(document).encode())


def find(config: Config, wait_for_boot: float = 0) -> tuple[list[Found], list[str]]:
    """What the runtimes have found, and a line on each likely server that they have not."""
    look = Survey(config, {})
    policy, now = look.loop.policy, look.system.now
    pools = policy.pools

    def is_starting() -> bool:
        if any(_is_booting(pool, now()) for pool in pools.values()):
            return True
        return is_launching(policy.discovery, now() - wait_for_boot)

    if wait_for_boot:
        look.run_while(is_starting, wait_for_boot)
    look.look_closely(SMAPS, CGROUP)
    found: list[Found] = []
    for view in look.loop.snapshot("all").pools:
        found += _of_pool(pools[view.config.name], {one.pid: one for one in view.processes})
    return found, likely_servers(policy.discovery)


def nothing_found(config: Config, hints: list[str]) -> str:
    looked_for = (
        f"found no server. Looked for {', '.join(RUNTIMES)}, by command line, title and counter file. Start yours "
        "with `watchdog exec -- COMMAND`, which also finds a server that an app starts from code. For any other "
        "program, write a pool with `match: {cmdline: REGEX}` and `mode: observe`"
    )
    blind_spots = *shortcomings(config), *pod_advice(replace(config, listen=None))
    return "\n".join((looked_for, *hints, *blind_spots))


def _is_booting(pool: Pool, now: float) -> bool:
    """Whether a young server has workers that are not ready, or may be about to start more."""
    young = (one for one in pool.members.values() if now < one.process.started + _BOOTS_WITHIN)
    for one in young:
        if one.role is Role.MASTER:
            group = pool.groups.get(one.process.identity)
            newest = max((worker.process.started for worker in group.workers.values()), default=now) if group else now
            if now < newest + _STARTS_NEXT_WITHIN:
                return True
        elif (
            one.role is Role.UNSURE
            or one.placement.why == NOT_REPORTED
            or (one.role is Role.WORKER and not one.readiness.ready)
        ):
            return True
    return False


def _of_pool(pool: Pool, views: dict[int, ProcessView]) -> Iterator[Found]:
    below: dict[int, list[ProcessView]] = {}  # the pid of a master or worker -> the non-workers below it
    for one in pool.members.values():
        if one.role is not Role.WORKER and (above := one.placement.owner or (one.placement.master or (0,))[0]):
            below.setdefault(above, []).append(views[one.pid])
    with_workers = {master[0] for master, group in pool.groups.items() if master and group.workers}
    # The parent of a master with workers, such as uWSGI's Emperor, is not a server of its own.
    with_workers |= {pool.members[master].process.ppid for master in with_workers & pool.members.keys()}
    for one in sorted(pool.members.values(), key=lambda one: one.pid):
        master = pool.members.get(one.placement.master[0]) if one.placement.master else None
        is_bare = one.role in _WITHOUT_WORKERS and not master and one.pid not in with_workers
        if one.role is Role.WORKER or is_bare:
            processes = (one.process, *([master.process] if master else []))
            relatives = [views[master.pid], *below.get(master.pid, ())] if master else []
            figures = one.samples.value(SMAPS), one.samples.value(CGROUP)
            yield Found(
                RUNTIMES[pool.name],
                views[one.pid],
                processes,
                tuple(relatives),
                *figures,
                tuple(below.get(one.pid, ())),
            )
