"""Where a process stands in a pool."""

from typing import NamedTuple

from watchdog_sidecar.messages.readings import Identity, Process
from watchdog_sidecar.runtimes.model import Role, Runtime


class Placement(NamedTuple):
    pool: str
    process: Process
    role: Role
    why: str = ""  # why it is not a worker
    master: Identity | None = None  # its master; the workers of one master are paced together
    supervised: bool = False  # its parent is, or was, a master
    owner: int | None = None  # the worker that it descends from
    left_out: str = ""  # why the pool's `match` rules it out, though it has a role
    runtime: Runtime | None = None  # the pool's runtime, or the one that recognised it under a plain `match`
    # History, which a fresh survey cannot know. An exec wipes it.
    parent: Process | None = None  # as first seen
    orphan: bool = False  # a worker whose parent has died
    offspring: bool = False  # a fork of a worker that has exited. It looks like a worker, but must not count as one
    topmost: bool = False  # it had no matched parent
    keeps_children: bool = False  # it is not a worker only because it seems to supervise children
    had_peers: bool = False  # its parent has run others like it
