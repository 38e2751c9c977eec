"""One dry look at the machine, by the very code that acts, for `watchdog ps`."""

import os
from time import monotonic

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.source import default_source
from watchdog_sidecar.host.surroundings import prepare
from watchdog_sidecar.host.system import Host
from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.policy.engine import Policy

_LONGEST = 5.0


def survey(config: Config) -> tuple[Policy, list[str], float]:
    """The policy once all that it asked for is in, the problems met, and the time."""
    prepare()
    events: list[Event] = []
    host = Host(config, default_source(), events.append)
    policy = Policy(config, os.getpid(), host.source.boot_id(), [], dry_run=True)
    # CPU use is the difference of two readings.
    needs_two = any(rule.kind.gauge == "cpu" for pool in config.pools for rule in pool.rules)
    began = monotonic()
    earliest = began + min(2 * config.interval, _LONGEST) * needs_two
    while (host.busy or not policy.pools or monotonic() < earliest) and monotonic() < began + _LONGEST:
        host.wait(monotonic() + 0.05, eager=False)
        seen = host.observe(policy.due(monotonic()))
        if host.complete:
            turn = policy.step(seen)
            events += turn.events
            for action in turn.actions:
                host.perform(action)
    problems = [event.message for event in events if isinstance(event, Problem) and event.message]
    return policy, problems, monotonic()
