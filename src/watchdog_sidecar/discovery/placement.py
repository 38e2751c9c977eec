"""Where a process stands in a pool."""

from typing import NamedTuple

from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.runtimes.model import Role, Runtime


class Placement(NamedTuple):
    pool: str
    process: Process
    role: Role
    why: str = ""  # it is no worker
    master: Identity | None = None  # whose workers are paced together
    supervised: bool = False  # its parent is, or was, a master
    owner: int | None = None  # the worker that it descends from
    left_out: str = ""  # why the pool's `match` rules it out, though it has a role
    runtime: Runtime | None = None  # that gave it its role: the pool's, or one that recognised it under a plain `match`
    # History, which a fresh survey cannot know. An exec wipes it.
    parent: Process | None = None  # as first seen
    orphan: bool = False  # a worker whose parent has died
    offspring: bool = False  # a fork of a worker that has gone: it looks just like one, and must not pass for one
    topmost: bool = False  # it had no matched parent
    keeps_children: bool = False  # and for that alone it is no worker
    had_peers: bool = False  # its parent has run others like it
