"""One dry look at the machine, by the very code that acts, for `watchdog ps`."""

from typing import Any

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.control import running_watchdogs
from watchdog_sidecar.host.surroundings import prepare
from watchdog_sidecar.host.system import System, default_source
from watchdog_sidecar.loop import Loop
from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.snapshot import Snapshot

_LONGEST = 5.0


def survey(config: Config, path: str | None) -> tuple[Snapshot, list[str]]:
    """The state once all that the policy asked for is in, and the problems met.

    It starts from the state of a watchdog that runs the config at `path`, so that both see the same holds.
    """
    prepare()
    events: list[Event] = []
    running = running_watchdogs(config.counter_dir, path).values() if path else ()
    saved: dict[str, Any] = next((about["state"].get("policy", {}) for about in running), {})
    system = System(default_source())
    loop = Loop(config, system, events.append, saved, save=None)
    # CPU use is the difference of two readings.
    needs_two = any(rule.kind.gauge == "cpu" for pool in config.pools for rule in pool.rules)
    began = system.now()
    earliest = began + (min(2 * config.interval, _LONGEST) if needs_two else 0)
    while (loop.host.busy or not loop.policy.pools or system.now() < earliest) and system.now() < began + _LONGEST:
        loop.go_round(until=system.now() + 0.05)
    return loop.snapshot("all"), [event.message for event in events if isinstance(event, Problem) and event.message]
