"""Reads typed records from JSON that another release, or a damaged disk, may have written.

A record is a dataclass, which is stored as an object, or a named tuple, which is stored as a list. Its annotations are
its schema. Unknown fields are ignored, and a missing or odd field takes its default. If it has no default, the record
is left out of the list or dict that holds it, and the rest is kept. A tuple is read whole or not at all.
"""

from contextlib import suppress
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")
# No size, count or time is negative or past this. NaN and the infinities are outside too.
_LARGEST = 2**53


def read(kind: type[T], stored: object) -> T:
    """Raises TypeError if nothing of that kind can be made of it."""
    value: T = _read(kind, stored)
    return value


def _read(kind: Any, stored: object) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        for alternative in parts:
            with suppress(TypeError):
                return _read(alternative, stored)
    elif origin is list and isinstance(stored, list | tuple):
        return list(_readable({index: (parts[0], item) for index, item in enumerate(stored)}).values())
    elif origin is tuple and isinstance(stored, list | tuple):  # its items only make sense together
        return tuple(_read(parts[0], item) for item in stored)
    elif origin is dict and isinstance(stored, dict):
        return _readable({key: (parts[1], item) for key, item in stored.items()})
    elif is_dataclass(kind) and isinstance(stored, dict):
        return _record(kind, stored)
    elif hasattr(kind, "_fields") and isinstance(stored, list | tuple):
        return _record(kind, dict(zip(kind._fields, stored, strict=False)))
    elif _is_plain(kind, stored):
        return stored
    raise TypeError(f"not a {kind}")


def _record(kind: Any, stored: dict[str, object]) -> Any:
    known = {name: (field, stored[name]) for name, field in get_type_hints(kind).items() if name in stored}
    return kind(**_readable(known))


def _readable(entries: dict[T, tuple[Any, object]]) -> dict[T, Any]:
    values = {}
    for key, (kind, stored) in entries.items():
        with suppress(TypeError):
            values[key] = _read(kind, stored)
    return values


def _is_plain(kind: Any, stored: Any) -> bool:
    if get_origin(kind) is Literal:
        return stored in get_args(kind)
    if type(stored) in (int, float):
        return kind in (type(stored), float) and 0 <= stored < _LARGEST
    return type(stored) is kind
