"""Looks at an object without running any of the app's code.

`isinstance`, `len`, `getattr`, `sys.getsizeof` and even hashing a class can all run app code: lazy proxies and
metaclasses define them. So only the functions of types that are written in C are used here.
"""

import gc
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import _lru_cache_wrapper
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType, ModuleType
from typing import Any

from watchdog_sidecar.protocol import is_library

_COLLECTIONS = (dict, list, tuple, deque, set, frozenset)
_GC_HEADER = 16
_HAS_GC = 1 << 14
# A collection without an index is sampled only up to this entry, since the app cannot run while it is read.
_LONGEST_READ = 200_000
_OWN_FIELDS = 8  # a C type lists a few fields of its own, before or after its entries


def _of_class(name: str) -> Callable[[type], Any]:
    getter: Callable[[type], Any] = type.__dict__[name].__get__
    return getter


_bases, _flags, _qualname, _module = map(_of_class, ("__mro__", "__flags__", "__qualname__", "__module__"))
class_attributes: Callable[[type], Mapping[str, Any]] = _of_class("__dict__")
module_globals: Callable[[ModuleType], dict[str, Any]] = class_attributes(ModuleType)["__dict__"].__get__


class Kind:
    """What the objects of one class have in common."""

    def __init__(self, cls: type) -> None:
        self.cls = cls  # keep the class alive, so that its id is not reused
        self.refers = bool(_flags(cls) & _HAS_GC)
        self.is_class = issubclass(cls, type)
        self.collection: Any = next((base for base in _COLLECTIONS if issubclass(cls, base)), None)
        sizers = (class_attributes(base).get("__sizeof__") for base in _bases(cls))
        self._size: Any = next(one for one in sizers if type(one) is MethodDescriptorType)

    def size(self, one: Any) -> int:
        size: int = self._size(one)
        return (size + _GC_HEADER * self.refers + 15) & ~15  # allocators round up

    def sample(self, one: Any, most: int) -> tuple[list[Any], float]:
        """The objects that `one` refers to, and how many objects each of them stands for.

        A collection with more than twice `most` entries gives only a sample.
        """
        base = self.collection
        if base and (length := base.__len__(one)) > 2 * most:
            if base is list or base is tuple:
                return [base.__getitem__(one, index) for index in _spread(length, most)], length / most
            stride = min(length, _LONGEST_READ) // most | 1  # odd, since entries of two kinds often take turns
            entries = list(islice(dict.items(one) if base is dict else base.__iter__(one), 0, stride * most, stride))
            return [part for item in entries for part in item] if base is dict else entries, length / len(entries)
        referents = gc.get_referents(one)
        if base or len(referents) <= 1000:
            return referents, 1
        length = len(referents) - 2 * _OWN_FIELDS
        return [referents[_OWN_FIELDS + index] for index in _spread(length, 4 * most)], length / (4 * most)


def _spread(length: int, count: int) -> Iterator[int]:
    """Indexes that cover a range evenly, and fall in step with no pattern."""
    return (int(number * 0.6180339887 % 1 * length) for number in range(count))


def entries_in(one: Any) -> int | None:
    if type(one) is _lru_cache_wrapper:
        return one.cache_info().currsize
    base = Kind(type(one)).collection
    return base.__len__(one) if base else None


def module_name(cls: type) -> str:
    return name if type(name := _module(cls)) is str else ""


def class_name(cls: type) -> str:
    return f"{module_name(cls)}.{_qualname(cls)}".removeprefix("builtins.")


def is_the_apps(module: ModuleType) -> bool:
    return type(file := module_globals(module).get("__file__")) is str and not is_library(file)


def attribute_dict(one: Any) -> dict[str, Any]:
    for base in _bases(type(one)):
        getter: Any = class_attributes(base).get("__dict__")
        if type(getter) is GetSetDescriptorType or type(getter) is MemberDescriptorType:
            found = getter.__get__(one)
            return found if type(found) is dict else {}
    return {}


def slots(one: Any) -> Iterator[tuple[str, Any]]:
    for base in _bases(type(one)):
        for name, getter in list(class_attributes(base).items()):
            if type(getter) is MemberDescriptorType:
                with suppress(AttributeError):  # it is not set
                    yield name, getter.__get__(one)
