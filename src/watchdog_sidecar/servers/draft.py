"""The text of the config that `watchdog init` prints."""

import sys
import textwrap
from collections.abc import Iterator

import yaml

from watchdog_sidecar import protocol
from watchdog_sidecar.config.model import DEFAULT_LISTEN, Config
from watchdog_sidecar.servers.apps import App
from watchdog_sidecar.servers.obstacles import doubt, obstacle
from watchdog_sidecar.servers.sizing import Memory, limits_for
from watchdog_sidecar.text import printable

_HEAD = (
    "Written by `watchdog init`, from one look at what ran. To try it without a signal being sent, and to get closer "
    "limits from `watchdog status`, take the # from the next line."
)


def draft(apps: list[App], surroundings: Config, machine: Memory) -> Iterator[str]:
    yield from _comment(_HEAD)
    yield "# defaults: {mode: observe}"
    if surroundings.pod:
        yield f"listen: 0.0.0.0:{DEFAULT_LISTEN[1]}  # in a pod, for probes and Prometheus"
    if surroundings.counter_dir != protocol.DEFAULT_COUNTER_DIR:
        yield f"counter_dir: {_flow([surroundings.counter_dir])[1:-1]}  # from WATCHDOG_COUNTER_DIR"
    yield "pools:"
    for app in apps:
        yield f"  {app.name}:"
        yield from (f"    {line}" for line in _pool(app, machine))


def _pool(app: App, machine: Memory) -> Iterator[str]:
    if missing := obstacle(app):
        yield from _comment(f"TO DO: {missing}.")
    if unknown := doubt(app):
        yield from _comment(f"TO CHECK: {unknown}.")
    yield f"runtime: {app.runtime.name}"
    if app.match:
        yield f"match: {_flow(app.match)}"
    for setting in limits_for(app, machine):
        yield from _comment(setting.reason)
        if isinstance(setting.value, str):
            yield f"{setting.key}: {setting.value}"
        else:
            yield f"{setting.key}:"
            yield from (f"  {key}: {value}" for key, value in setting.value.items())


def _flow(collection: object) -> str:
    return yaml.safe_dump(collection, default_flow_style=True, width=sys.maxsize).strip()


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), 100, break_on_hyphens=False)]
