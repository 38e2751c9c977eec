"""Joins the host and the policy. The daemon, `watchdog ps` and the simulator all go round this one loop."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf
from typing import Any

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.host import Host
from watchdog_sidecar.host.notes import load_notes
from watchdog_sidecar.host.system import System
from watchdog_sidecar.messages.actions import Save
from watchdog_sidecar.messages.commands import Answer, Command
from watchdog_sidecar.messages.events import Event
from watchdog_sidecar.policy.engine import Policy
from watchdog_sidecar.policy.saved import Saved
from watchdog_sidecar.policy.snapshots import Detail, take_snapshot
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.snapshot import PoolView, ProcessView, Snapshot


class Loop:
    def __init__(
        self,
        config: Config,
        system: System,
        tell: Callable[[Event], None],
        saved: dict[str, Any],
        save: Callable[[dict[str, Any]], None] | None,
    ) -> None:
        """Without `save` it is a dry run, which changes nothing on the machine."""
        dry_run, boot_id = save is None, system.source.boot_id()
        notes = [] if dry_run else load_notes(config.counter_dir)
        self.host = Host(config, system, tell, dry_run)
        self.policy = Policy(config, system.own_pid, boot_id, Saved(saved, notes, boot_id, system.now()), dry_run)
        self._system, self._tell, self._save = system, tell, save

    def reconfigure(self, config: Config) -> None:
        self.host.configure(config)
        self.policy.reconfigure(config)

    def go_round(self, until: float = inf) -> None:
        """Wait for a change, a deadline or `until`, and act on it."""
        host, policy = self.host, self.policy
        host.wait(min(policy.wake_at if host.complete else inf, until), self._system.now() < policy.eager_until)
        seen = host.observe(policy.due(self._system.now()))
        if not host.complete or (seen.is_empty and seen.now < policy.wake_at):
            return
        self._carry_out(policy.step(seen))

    def obey(self, command: Command) -> Answer:
        answer, step = self.policy.obey(command, self._system.now())
        self._carry_out(step)
        return answer

    def _carry_out(self, step: Step) -> None:
        for event in step.events:
            self._tell(event)
        for action in step.actions:
            if not isinstance(action, Save):
                self.host.perform(action)
            elif self._save:
                self._save(action.state)

    def snapshot(self, detail: Detail) -> Snapshot:
        snapshot = take_snapshot(self.policy, self._system.now(), detail)
        if not (small := self.host.small_jobs.rss_by_worker()):
            return snapshot
        pools = (_with_small_jobs(view, self.policy.pools[view.config.name].members, small) for view in snapshot.pools)
        return replace(snapshot, pools=tuple(pools))


def _with_small_jobs(pool: PoolView, members: Iterable[int], small: dict[int, int]) -> PoolView:
    """The policy has not been told of these, but they are part of a pool's RSS, and of a size with descendants."""

    def with_its_jobs(worker: ProcessView) -> ProcessView:
        limits = (
            replace(one, value=one.value + small[worker.pid]) if one.rule.descendants and one.value else one
            for one in worker.limits
        )
        return replace(worker, limits=tuple(limits))

    processes = (with_its_jobs(one) if one.pid in small else one for one in pool.processes)
    return replace(pool, rss=pool.rss + sum(small.get(pid, 0) for pid in members), processes=tuple(processes))
