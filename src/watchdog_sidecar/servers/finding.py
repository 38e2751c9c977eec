"""Finds and measures the processes of every server that a runtime recognises."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

from watchdog_sidecar.config.load import parse
from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.pod import pod_advice
from watchdog_sidecar.host.surroundings import shortcomings
from watchdog_sidecar.messages.actions import Measure
from watchdog_sidecar.messages.readings import SMAPS, Process, Smaps
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.runtimes import RUNTIMES
from watchdog_sidecar.runtimes.model import Role, Runtime
from watchdog_sidecar.snapshot import ProcessView
from watchdog_sidecar.survey import Survey

# A server older than this that has no ready worker is not about to have one.
_BOOTS_WITHIN = 120.0


@dataclass(frozen=True)
class Found:
    """A worker; or, of a server that shows no worker, what there is of it."""

    runtime: Runtime
    view: ProcessView
    processes: tuple[Process, ...]  # itself and its master: a pool's `match` may hold for either
    relatives: tuple[ProcessView, ...]  # its master, that one's helpers, and its own descendants
    smaps: Smaps | None

    @property
    def is_worker(self) -> bool:
        return self.view.role == Role.WORKER.value


def every_runtime() -> Config:
    # The percentage has the ceilings read.
    defaults = {"mode": "observe", "allow_pid1": True, "max_pool_memory": "100%"}
    document = {"defaults": defaults, "pools": {name: {"runtime": name} for name in RUNTIMES}}
    return parse("", json.dumps(document).encode())


def find(config: Config, wait_for_boot: float = 0) -> list[Found]:
    look = Survey(config, {})
    pools = look.loop.policy.pools
    look.run_while(lambda: any(_is_booting(pool, look.system.now()) for pool in pools.values()), wait_for_boot)
    for worker in look.workers():
        look.loop.host.perform(Measure(worker.process, SMAPS, None))
    look.inspect()
    found: list[Found] = []
    for view in look.loop.snapshot("all").pools:
        found += _of_pool(pools[view.config.name], {one.pid: one for one in view.processes}, look)
    return found


def nothing_found(config: Config) -> str:
    looked_for = (
        f"found no server. Looked for {', '.join(RUNTIMES)}, by command line, title and counter file. Start yours "
        "first. For any other program, write a pool with `match: {cmdline: REGEX}` and `mode: observe`"
    )
    blind_spots = *shortcomings(config), *pod_advice(replace(config, listen=None))
    return "\n".join((looked_for, *blind_spots))


def _is_booting(pool: Pool, now: float) -> bool:
    """Whether a young server has no ready worker, or has no master and is not ready itself."""
    served = {one.placement.master[0] for one in pool.workers() if one.placement.master and one.readiness.ready}
    for one in pool.members.values():
        stands_alone = one.role in (Role.WORKER, Role.UNSURE) and not one.placement.master
        waits = one.pid not in served if one.role is Role.MASTER else stands_alone and not one.readiness.ready
        if waits and now < one.process.started + _BOOTS_WITHIN:
            return True
    return False


def _of_pool(pool: Pool, views: dict[int, ProcessView], look: Survey) -> Iterator[Found]:
    below: dict[int, list[ProcessView]] = {}  # by master or worker, all that is no worker
    for one in pool.members.values():
        if one.role is not Role.WORKER and (above := one.placement.owner or (one.placement.master or (0,))[0]):
            below.setdefault(above, []).append(views[one.pid])
    with_workers = {master[0] for master, group in pool.groups.items() if master and group.workers}
    for one in sorted(pool.members.values(), key=lambda one: one.pid):
        master = pool.members.get(one.placement.master[0]) if one.placement.master else None
        is_bare = one.role in (Role.MASTER, Role.UNSURE) and not master and one.pid not in with_workers
        if one.role is Role.WORKER or is_bare:
            processes = (_with_cgroup(one.process, look), *([master.process] if master else []))
            relatives = [views[master.pid], *below.get(master.pid, ())] if master else []
            relatives += below.get(one.pid, ())
            yield Found(RUNTIMES[pool.name], views[one.pid], processes, tuple(relatives), one.samples.value(SMAPS))


def _with_cgroup(process: Process, look: Survey) -> Process:
    """The survey does not read it, since it would do so for every process on the machine."""
    again = look.system.source.describe(process.pid, {"cgroup"})
    return replace(process, cgroup=again.cgroup) if again else process
