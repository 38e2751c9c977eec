"""One dry look at the machine, by the very code that acts, for `watchdog ps` and `watchdog init`."""

from collections.abc import Callable, Iterator
from typing import Any

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.control import running_watchdogs
from watchdog_sidecar.host.surroundings import prepare
from watchdog_sidecar.host.system import System, default_source
from watchdog_sidecar.loop import Loop
from watchdog_sidecar.messages.actions import Measure
from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.messages.readings import INSPECTION, Figure
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.starters import readings_for
from watchdog_sidecar.snapshot import Snapshot

_LONGEST = 5.0
_LONGEST_FIRST_SCAN = 60.0


class Survey:
    def __init__(self, config: Config, saved: dict[str, Any]) -> None:
        prepare()
        self.system = System(default_source())
        self.events: list[Event] = []
        self.loop = Loop(config, self.system, self.events.append, saved, save=None)
        self.run_while(lambda: not self.loop.policy.pools, _LONGEST_FIRST_SCAN)
        self.run_while(lambda: self.loop.host.busy, _LONGEST)

    def run_while(self, condition: Callable[[], bool], longest: float) -> None:
        deadline = self.system.now() + longest
        while condition() and self.system.now() < deadline:
            self.loop.go_round(until=self.system.now() + 0.05)

    def workers(self) -> list[Member]:
        return [worker for pool in self.loop.policy.pools.values() for worker in pool.workers()]

    def look_closely(self, *figures: Figure[Any]) -> None:
        """Read these of each worker. And inspect it as before a first signal, since that can end in a hold."""

        def unread() -> Iterator[Measure]:
            for worker in self.workers():
                marker = worker.runtime.marker if worker.runtime else None
                wanted = [*figures, INSPECTION] if marker else [*figures]
                if not worker.placement.supervised:
                    wanted += readings_for(worker, self.loop.policy.discovery.tree)
                yield from (Measure(worker.process, one, marker) for one in wanted if not worker.samples.has(one))

        def read() -> None:
            for order in (asked := set(unread())):
                self.loop.host.perform(order)
            self.run_while(lambda: not asked.isdisjoint(unread()), _LONGEST)

        read()
        read()  # a worker's cgroup names the unit to ask systemd about


def survey(config: Config, path: str) -> tuple[Snapshot, list[str]]:
    """What a watchdog would see now, and the problems met.

    It starts from the state of a watchdog that runs the config at `path`, so that both see the same holds.
    """
    running = running_watchdogs(config.counter_dir, path).values()
    look = Survey(config, next((about["state"].get("policy", {}) for about in running), {}))
    if any(rule.kind.gauge == "cpu" for pool in config.pools for rule in pool.rules):
        look.run_while(lambda: True, min(2 * config.interval, _LONGEST))  # CPU use is the difference of two readings
    look.look_closely()
    problems = [event.message for event in look.events if isinstance(event, Problem) and event.message]
    return look.loop.snapshot("all"), problems
