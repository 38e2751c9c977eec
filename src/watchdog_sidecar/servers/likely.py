"""Programs that look like servers or queue workers, but that no runtime has recognised."""

import re
from collections.abc import Iterator
from contextlib import suppress

import psutil

from watchdog_sidecar.discovery.pools import Discovery
from watchdog_sidecar.discovery.supervisors import is_well_known
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.text import printable

_INTERPRETER = re.compile(r"/(?:python|pypy|ruby|node)[^/]*$", re.IGNORECASE)
_WATCHDOG = re.compile(r"(?:^|[/ ])watchdog(?:[-_]sidecar)?(?: |$)")
_BROKERS = {6379: "Redis", 5672: "RabbitMQ"}
_MOST_HINTS = 10
_NEEDS_LAUNCHER = "If it is a server or a queue worker, start it with `watchdog exec -- COMMAND`"
_HAS_LAUNCHER = (
    "It has the launcher, but no adapter has reported. If it is still starting, run this again. "
    "If not, write a pool with a `match` for it"
)


def likely_servers(discovery: Discovery) -> list[str]:
    """A hint for each likely server. Its descendants get no hints of their own."""
    lines: dict[int, str] = {}
    for process in sorted(_unrecognised(discovery), key=lambda one: one.start):
        if len(lines) < _MOST_HINTS and not any(above.pid in lines for above in discovery.tree.ancestors(process)):
            with suppress(psutil.Error):
                if sign := _sign_of_serving(live := psutil.Process(process.pid)):
                    advice = _HAS_LAUNCHER if _has_launcher(live) else _NEEDS_LAUNCHER
                    lines[process.pid] = (
                        f"process {process.pid} ({process.name}) {sign}, and is not recognised. {advice}"
                    )
    return [printable(line) for line in lines.values()]


def is_launching(discovery: Discovery, since: float) -> bool:
    """Whether a program that was started through the launcher after that time has yet to show a server."""
    for process in _unrecognised(discovery):
        with suppress(psutil.Error):
            if process.started > since and _has_launcher(psutil.Process(process.pid)):
                return True
    return False


def _unrecognised(discovery: Discovery) -> Iterator[Process]:
    tree = discovery.tree
    known = {*discovery.placements, *tree.own_family()}
    known.update(above.pid for one in discovery.placements.values() for above in tree.ancestors(one.process))
    for process in tree.processes.values():
        if process.pid not in known and not is_well_known(process) and not _WATCHDOG.search(process.cmdline):
            yield process


def _sign_of_serving(live: psutil.Process) -> str:
    if not _INTERPRETER.search(live.exe()):
        return ""
    connections = live.net_connections("tcp")
    if ports := [one.laddr.port for one in connections if one.laddr and one.status == psutil.CONN_LISTEN]:
        return f"listens on port {min(ports)}"
    brokers = (_BROKERS.get(one.raddr.port) for one in connections if one.raddr)
    return next((f"is connected to {name}" for name in brokers if name), "")


def _has_launcher(live: psutil.Process) -> bool:
    return "/watchdog_sidecar/loader/" in live.environ().get("PYTHONPATH", "")
