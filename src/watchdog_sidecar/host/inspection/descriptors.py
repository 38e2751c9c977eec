"""A process's open files, and which of its sockets are the server's."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from watchdog_sidecar.host.source import GONE

_TCP_LISTENING = "0A"
_UNIX_LISTENING = "00010000"


class Socket(NamedTuple):
    file: str  # as a descriptor's link names it
    address: str  # a TCP port in hex, a Unix path, or "" for a Unix socket without one
    listens: bool


def open_files(folder: str) -> dict[int, str] | None:
    """The target of each of the process's descriptors. None if they may not be read."""
    files = {}
    try:
        for name in os.listdir(f"{folder}/fd"):
            with suppress(*GONE):
                files[int(name)] = os.readlink(f"{folder}/fd/{name}")
    except PermissionError:
        return None
    return files


def parent_folder(folder: str) -> str:
    with open(f"{folder}/stat", "rb") as stat:
        return f"{os.path.dirname(folder)}/{int(stat.read().rpartition(b')')[2].split()[1])}"


def _rows(path: str) -> Iterator[list[str]]:
    with suppress(OSError), open(path, errors="replace") as table:
        next(table, None)
        yield from map(str.split, table)


def tcp_sockets(folder: str, *, only_listening: bool = False) -> Iterator[Socket]:
    """The TCP sockets in the process's network namespace. A table can be long, but its listeners come first."""
    for table in ("tcp", "tcp6"):
        # 0: 0100007F:1F40 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 70435 ...
        sockets = (
            Socket(f"socket:[{row[9]}]", row[1].partition(":")[2], row[3] == _TCP_LISTENING)
            for row in _rows(f"{folder}/net/{table}")
        )
        yield from takewhile(lambda socket: socket.listens or not only_listening, sockets)


def unix_sockets(folder: str) -> Iterator[Socket]:
    # 0000000000000000: 00000002 00000000 00010000 0001 01 77147 /run/php/fpm.sock
    for row in _rows(f"{folder}/net/unix"):
        if len(row) > 6:  # a path may have a line break
            yield Socket(f"socket:[{row[6]}]", " ".join(row[7:]), row[3] == _UNIX_LISTENING)


def listening(folder: str, files: dict[int, str]) -> tuple[tuple[frozenset[str], ...], bool]:
    """`Serving.pollers` and `Serving.own_listener`."""
    tcp, unix = list(tcp_sockets(folder, only_listening=True)), list(unix_sockets(folder))
    held = set(files.values())
    listeners = {socket.file for socket in tcp + unix if socket.listens} & held
    master, masters = parent_folder(folder), None
    with suppress(*GONE):
        masters = open_files(master)
    # The app may listen too, for its metrics or a debugger. The server's listeners are those that the master has.
    servers = listeners if masters is None else listeners & set(masters.values())
    on_port = Counter(socket.address for socket in tcp)
    own_listener = bool(listeners and not servers) or any(
        on_port[socket.address] > 1 and socket.file in listeners - servers for socket in tcp
    )

    unnamed = {socket.file for socket in unix if not socket.address}
    pollers = []
    for descriptor, target in files.items():
        watched = _watched(folder, descriptor, files) if target == "anon_inode:[eventpoll]" else set()
        # An epoll that was inherited from the master belongs to a preloaded app, and so does the listener in it.
        if watched & servers and watched != _watched(master, descriptor, masters or {}):
            pollers.append(frozenset(kind for file in watched if (kind := _kind(file, unnamed))))
    return tuple(pollers), own_listener


def _watched(folder: str, epoll: int, files: dict[int, str]) -> set[str]:
    with suppress(OSError), open(f"{folder}/fdinfo/{epoll}") as info:
        return {files.get(int(descriptor), "") for descriptor in re.findall(r"tfd: +(\d+)", info.read())}
    return set()


def _kind(file: str, unnamed_sockets: set[str]) -> str | None:
    if file in unnamed_sockets:
        return "socketpair"
    if file == "anon_inode:[eventfd]":
        return "eventfd"
    return "pipe" if file.startswith("pipe:") else None
