"""Picks the objects that hold much memory out of a finished walk, and names them as the app's code would."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import _lru_cache_wrapper
from types import FunctionType, ModuleType
from typing import Any

from watchdog_sidecar.adapters.evidence import objects
from watchdog_sidecar.adapters.evidence.walk import Node, Tasks, Walk

_LEAST = 2**20
_MOST_HOLDERS = 12
_LONGEST_PATH = 60
_MOST_STEPS = 3  # attributes in a row, before a name starts again at a class
# An object with more attributes than this is used as a table, and their names may be user data.
_MOST_ATTRIBUTES = 200


def largest_holders(walk: Walk) -> list[dict[str, Any]]:
    below: dict[Node | None, list[Node]] = defaultdict(list)
    for node in walk.nodes:
        if node.size >= _LEAST and node.weight == 1:
            below[node.parent].append(node)
    holders: dict[str, dict[str, Any]] = {}
    for path in (path for root in below[None] for path in _paths_to_holders([root], below)):
        name, named = _name(path)
        holder = holders.setdefault(name, {"name": name, "size": 0, "entries": None})
        holder["size"] += round(path[-1].size)
        if (entries := objects.entries_in(path[-1].thing) or objects.entries_in(named)) is not None:
            holder["entries"] = (holder["entries"] or 0) + entries
    return sorted(holders.values(), key=lambda holder: -holder["size"])[:_MOST_HOLDERS]


def _paths_to_holders(path: list[Node], below: dict[Node | None, list[Node]]) -> Iterator[list[Node]]:
    """Go down for as long as the memory is in one place. The holder is where it spreads out."""
    node = path[-1]
    large = below.get(node, [])
    if not _has_attributes(path):
        large = [one for one in large if one.size >= 0.8 * node.size]
    if node.parent and (sum(one.size for one in large) < node.size / 2 or len(path) > _LONGEST_PATH):
        yield path
    else:
        yield from (found for one in large for found in _paths_to_holders([*path, one], below))


def _has_attributes(path: list[Node]) -> bool:
    """Whether the last node's children are attributes, not the entries of a collection."""
    thing = path[-1].thing
    if len(path) == 1 or objects.entries_in(thing) is None:
        return True
    owner = path[-2].thing
    return thing is objects.attribute_dict(owner) or (type(owner) is FunctionType and thing is owner.__closure__)


def _name(path: list[Node]) -> tuple[str, Any]:
    """A name for the last attribute on the path, and that attribute's value. Names never include an entry's key."""
    name, named, steps = path[0].name, path[0].thing, 0
    for index, node in enumerate(path[1:], 1):
        if type(node.thing) is Tasks:
            return name, node.thing
        for owner in _possible_owners(path[:index]):
            if attribute := _attribute(owner, node.thing):
                if type(owner) is FunctionType:
                    function = getattr(owner.__code__, "co_qualname", owner.__qualname__)
                    name, steps = f"{owner.__globals__.get('__name__')}.{function}", 1
                elif owner is not named or (steps > 1 and _is_the_apps(type(owner))):
                    name, steps = objects.class_name(type(owner)), 1
                elif steps >= _MOST_STEPS:
                    name = objects.class_name(type(owner))
                name, named, steps = f"{name}.{attribute}", node.thing, steps + 1
                break
        if type(node.thing) is _lru_cache_wrapper:
            wrapped = objects.attribute_dict(node.thing)
            return f"the lru_cache of {wrapped.get('__module__')}.{wrapped.get('__qualname__')}", node.thing
    return name, named


def _possible_owners(path: list[Node]) -> Iterator[Any]:
    """A dict of attributes, or a closure and its cell, may stand between an owner and its attribute."""
    for owner in (node.thing for node in reversed(path[-3:])):
        if type(owner) is FunctionType:  # `functools.wraps` copies the attributes of what it wraps
            yield objects.attribute_dict(owner).get("__wrapped__")
        yield owner


def _is_the_apps(cls: type) -> bool:
    module = sys.modules.get(objects.module_name(cls))
    return module is not None and issubclass(type(module), ModuleType) and objects.is_the_apps(module)


def _attribute(owner: Any, thing: Any) -> str:
    if issubclass(type(owner), ModuleType):
        pairs = list(objects.module_globals(owner).items())
    elif issubclass(type(owner), type):
        pairs = list(objects.class_attributes(owner).items())
    else:
        attributes = objects.attribute_dict(owner)
        pairs = list(attributes.items()) if len(attributes) <= _MOST_ATTRIBUTES else []
        pairs += _variables(owner) if type(owner) is FunctionType else objects.slots(owner)
    return next((name for name, value in pairs if value is thing and type(name) is str and name.isidentifier()), "")


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The function's variables that outlive a call: its closure, and the defaults of its arguments."""
    code = function.__code__
    yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is empty
            yield name, cell.cell_contents
