"""Whether the web server in front of a php-fpm pool keeps its connections.

A worker has its script open for as long as a request runs. One that has a client's connection and no script is
between two requests, or else at the very start or end of one. Only a kept connection is still there a while later.
"""

import os
import time
from contextlib import suppress

from watchdog_sidecar.host.inspection.descriptors import open_files, parent_folder, tcp_sockets, unix_sockets
from watchdog_sidecar.host.source import GONE
from watchdog_sidecar.messages.inspection import PHP_FPM_MARKER

_WATCH_SECONDS = 0.1
_PAUSE_SECONDS = 0.002
_MOST_WORKERS = 8


def pool_keeps_connections(folder: str, files: dict[int, str]) -> bool:
    """The worker itself may be idle or in a long request, which shows nothing. So its siblings are watched too."""
    sockets = [*tcp_sockets(folder), *unix_sockets(folder)]
    held = set(files.values())
    addresses = {socket.address for socket in sockets if socket.state == "listening" and socket.file in held}
    clients = {socket.file for socket in sockets if socket.state == "connected" and socket.address in addresses}

    watched: dict[str, str] = {}  # a worker's folder -> its connection
    for worker in (folder, *_siblings(folder)) if clients else ():
        if len(watched) < _MOST_WORKERS and (connections := _files(worker) & clients):
            watched[worker] = connections.pop()

    seen_idle = set()
    deadline = time.monotonic() + _WATCH_SECONDS
    while watched and time.monotonic() < deadline:
        for worker, connection in list(watched.items()):
            if connection not in (now_open := _files(worker)):
                del watched[worker]
            elif not any(map(PHP_FPM_MARKER.search, now_open)):
                seen_idle.add(worker)
        time.sleep(_PAUSE_SECONDS)
    return any(connection in _files(worker) for worker, connection in watched.items() if worker in seen_idle)


def _files(folder: str) -> set[str]:
    with suppress(*GONE):
        return set((open_files(folder) or {}).values())
    return set()


def _siblings(folder: str) -> list[str]:
    with suppress(OSError):
        root, master = os.path.split(parent_folder(folder))
        with open(f"{root}/{master}/task/{master}/children") as children:
            return [f"{root}/{pid}" for pid in children.read().split()]
    return []
