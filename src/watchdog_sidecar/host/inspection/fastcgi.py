"""Whether the web server in front of a php-fpm pool keeps its connections.

A worker has its script open for as long as a request runs. So a connection counts as kept if it lasts through two runs
of a script, or stays open for a while with no script. One worker may show neither, so its siblings are watched too.
"""

import os
import time
from contextlib import suppress
from itertools import chain
from math import inf

from watchdog_sidecar.host.inspection.descriptors import open_files, parent_folder, tcp_sockets, unix_sockets
from watchdog_sidecar.host.source import GONE
from watchdog_sidecar.messages.inspection import PHP_FPM_MARKER

_IDLE_SECONDS = 0.1
_LONGEST_WATCH_SECONDS = 0.6
_PAUSE_SECONDS = 0.001
_MOST_WORKERS = 8
# A look can miss the reuse in a busy pool, and one miss would end a hold.
_REMEMBER_SECONDS = 10
# Each held worker is inspected, and one look answers for all of them.
_SHARED_SECONDS = 2
# By the pool's listeners: when it was last watched, and until when it counts as keeping connections.
_known: dict[frozenset[str], tuple[float, float]] = {}


class _Watch:
    """What one worker has had open."""

    def __init__(self, folder: str, listeners: frozenset[str]) -> None:
        self._folder, self._listeners = folder, listeners
        self._request: tuple[str, str] | None = None  # the connection and the script of the last request
        self._idle_since: dict[str, float] = {}  # since when each socket has been open with no script
        self._was_idle = False
        self.first_client: str | None = None  # the first client's socket; "" once that client has gone

    def sees_reuse(self, now: float) -> bool:
        files = _files(self._folder)
        sockets = {fd: file for fd, file in files.items() if file.startswith("socket:") and file not in self._listeners}
        script = min((fd for fd, file in files.items() if PHP_FPM_MARKER.search(file)), default=None)
        if self.first_client and self.first_client not in sockets.values():
            self.first_client = ""
        if script is None:
            self._was_idle = True
            self._idle_since = {socket: self._idle_since.get(socket, now) for socket in sockets.values()}
            return False
        # Descriptors are given out lowest first: the client's, then the script's, then those that the script opens.
        client = sockets.get(max((fd for fd in sockets if fd < script), default=-1), "")
        reused = bool(client) and self._was_idle and self._request == (client, files[script])
        self._request, self._was_idle, self._idle_since = (client, files[script]), False, {}
        if self.first_client is None:
            self.first_client = client
        return reused

    def idle_sockets(self, now: float) -> list[str]:
        return [socket for socket, since in self._idle_since.items() if now - since >= _IDLE_SECONDS]


def pool_keeps_connections(folder: str, files: dict[int, str]) -> bool:
    sockets, held = [*tcp_sockets(folder, only_listening=True), *unix_sockets(folder)], set(files.values())
    addresses = {socket.file: socket.address for socket in sockets if socket.listens and socket.file in held}
    if not (listeners := frozenset(addresses)):
        return False
    watched_at, kept_until = _known.get(listeners, (-inf, -inf))
    if time.monotonic() >= min(watched_at + _SHARED_SECONDS, kept_until):
        kept_for = _watch_pool(folder, listeners, set(addresses.values()))
        kept_until = max(kept_until, time.monotonic() + kept_for)
        _known[listeners] = time.monotonic(), kept_until
    return time.monotonic() < kept_until


def _watch_pool(folder: str, listeners: frozenset[str], addresses: set[str]) -> float:
    """For how long from now the pool counts as keeping connections."""
    watches = [_Watch(worker, listeners) for worker in _workers_to_watch(folder, listeners)]
    start = now = time.monotonic()
    while now - start < _LONGEST_WATCH_SECONDS:
        now = time.monotonic()
        if any(watch.sees_reuse(now) for watch in watches):
            return _REMEMBER_SECONDS
        is_undecided = any(watch.first_client and not watch.idle_sockets(now) for watch in watches)
        if now - start > 1.5 * _IDLE_SECONDS and not is_undecided:
            break
        time.sleep(_PAUSE_SECONDS)
    # An idle socket may as well be a persistent connection to a database. A client's has the pool's address.
    idle = {socket for watch in watches for socket in watch.idle_sockets(now)}
    sockets = chain(unix_sockets(folder), tcp_sockets(folder)) if idle else ()
    return _SHARED_SECONDS if any(socket.file in idle and socket.address in addresses for socket in sockets) else 0


def _workers_to_watch(folder: str, listeners: frozenset[str]) -> list[str]:
    """The pool's workers with the most open files, since those are the likeliest to have a client."""
    held = {worker: set(_files(worker).values()) for worker in (folder, *_siblings(folder))}
    pool = [worker for worker in held if listeners <= held[worker]]
    return sorted(pool, key=lambda worker: len(held[worker]), reverse=True)[:_MOST_WORKERS]


def _files(folder: str) -> dict[int, str]:
    with suppress(*GONE):
        return open_files(folder) or {}
    return {}


def _siblings(folder: str) -> list[str]:
    with suppress(OSError):
        root, master = os.path.split(parent_folder(folder))
        with open(f"{root}/{master}/task/{master}/children") as children:
            return [f"{root}/{pid}" for pid in children.read().split()]
    return []
