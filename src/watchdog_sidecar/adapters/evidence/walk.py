"""Walks the heap from everything that has a name, and estimates how much memory hangs below each object.

Large collections are sampled, so the time that it takes depends on the size of the app's code, not of its leak.
"""

import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from time import monotonic, sleep
from types import CoroutineType, FunctionType, ModuleType
from typing import Any

from watchdog_sidecar.adapters.evidence import stacks
from watchdog_sidecar.adapters.evidence.objects import Kind, class_attributes, class_name, is_the_apps, module_globals

_SAMPLE, _SAMPLE_IN_A_SAMPLE = 64, 16
_MOST_NODES = 120_000
_TURN_SECONDS = 0.002  # yield the GIL this often; otherwise the app would wait 5 ms for it
_NODES_PER_LOOK = 50  # nodes visited between two checks of the clock
_MANY_TASKS = 50
_LARGE = 2**20
# What `sys.getrefcount` returns in `_add` for an object with one referrer, and for an object with a few.
_ALONE, _FEW = 4, 8


class Node:
    __slots__ = ("name", "parent", "size", "thing", "weight")

    def __init__(self, thing: Any, parent: "Node | None", weight: float, size: float, name: str = "") -> None:
        self.thing, self.parent = thing, parent
        self.weight = weight  # how many objects this node stands for: more than 1 in a sample
        self.size = size  # bytes in those objects. After the walk, it includes all that was first reached from here
        self.name = name  # only roots have a name


class Tasks(list[Any]):
    """The asyncio tasks that run one function."""


class Walk:
    def __init__(self, must_stop: Callable[[], bool], enough: float) -> None:
        """The walk ends early once it has found `enough` bytes in large collections."""
        self.nodes: list[Node] = []  # each after its parent
        self._must_stop, self._still_to_find = must_stop, enough
        self._turn_ends_at = 0.0
        self._kinds: dict[int, Kind] = {}
        self._seen = {id(self), id(sys.modules)}
        self._queue: deque[Node] = deque()
        self._later: deque[Node] = deque()  # libraries are walked last, in case time runs out

    def run(self) -> bool:
        """Walk the heap. Returns False if the walk stopped early."""
        self._add_roots()
        for number in count():
            queue = self._queue or self._later
            if not queue or (self._still_to_find < 0 and queue[0].weight == 1):
                break
            if not number % _NODES_PER_LOOK and not self._may_go_on():
                break
            with suppress(RuntimeError, IndexError, ZeroDivisionError):  # the app changed the object meanwhile
                self._visit(queue.popleft(), queue)
        for node in reversed(self.nodes):
            if node.parent:
                node.parent.size += node.size
        return not (self._queue or self._later)

    def _may_go_on(self) -> bool:
        if monotonic() > self._turn_ends_at:
            sleep(0)
            self._turn_ends_at = monotonic() + _TURN_SECONDS
        return len(self.nodes) < _MOST_NODES and not self._must_stop()

    def _add_roots(self) -> None:
        """Add each module as a root.

        A module comes after those it imports, so an object that several modules name is credited to the one that
        defines it.
        """
        loaded = (one for one in sys.modules.copy().values() if issubclass(type(one), ModuleType))
        modules = {id(module): module for module in loaded}
        self._seen.update(modules, (id(module_globals(module)) for module in modules.values()))
        for title, tasks in self._tasks():
            self._add_root(tasks, title, self._queue, [tasks])
        for module in modules.values():
            names = module_globals(module)
            if type(name := names.get("__name__")) is str and not name.startswith("watchdog_sidecar"):
                self._add_root(module, name, self._queue if is_the_apps(module) else self._later, list(names.values()))
            if not self._may_go_on():
                return
        # The signal handlers lead to the server, and so to an app that a factory has made.
        self._add_root(None, "the server", self._later, list(map(signal.getsignal, (signal.SIGTERM, signal.SIGINT))))

    def _tasks(self) -> Iterator[tuple[str, Tasks]]:
        """Groups of tasks that pile up.

        Other tasks are skipped, since the memory of a running request is not a leak.
        """
        by_function: dict[str, Tasks] = {}
        for task in stacks.tasks():
            self._seen.add(id(task))
            if type(coroutine := task.get_coro()) is CoroutineType and (frame := coroutine.cr_frame):
                name = f"the pile of tasks in {frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
                by_function.setdefault(name, Tasks()).append(task)
        return ((name, tasks) for name, tasks in by_function.items() if len(tasks) >= _MANY_TASKS)

    def _add_root(self, thing: Any, name: str, queue: deque[Node], attributes: list[Any]) -> None:
        self.nodes.append(root := Node(thing, None, 1, 0, name))
        self._add(attributes, root, 1, queue)

    def _visit(self, node: Node, queue: deque[Node]) -> None:
        thing, kind = node.thing, self._kinds[id(type(node.thing))]
        if kind.is_class:
            self._add_root(thing, class_name(thing), queue, list(class_attributes(thing).values()))
            return
        referents, each = kind.sample(thing, _SAMPLE if node.weight == 1 else _SAMPLE_IN_A_SAMPLE)
        if kind.cls is Tasks:
            self._seen.difference_update(map(id, referents))
        self._add(referents, node, node.weight * each, queue)

    def _add(self, referents: list[Any], parent: Node, weight: float, queue: deque[Node]) -> None:
        seen, kinds = self._seen, self._kinds
        for one in referents:
            if (key := id(one)) in seen:
                continue
            kind = kinds.get(id(type(one))) or kinds.setdefault(id(type(one)), Kind(type(one)))
            referrers = sys.getrefcount(one)
            # An object that many entries of a sampled collection share must not be counted once for each entry.
            own_weight = weight if referrers <= _FEW else max(weight / referrers, 1)
            size = kind.size(one) * own_weight
            if own_weight > 1 or size >= _LARGE:
                self._still_to_find -= size
            # Most objects of libraries are plain functions, which lead to nothing that grows.
            is_plain = kind.cls is FunctionType and not (one.__closure__ or one.__defaults__ or one.__kwdefaults__)
            if (kind.refers and not (is_plain and queue is self._later)) or size >= _LARGE:
                seen.add(key)
                self.nodes.append(node := Node(one, parent, own_weight, size))
                # Visit sampled objects first: they are few, and stand for the most memory.
                queue.appendleft(node) if own_weight > 1 else queue.append(node)
            else:
                parent.size += size
                if referrers > _ALONE:
                    seen.add(key)
