"""An adapter relies on the insides of its server. So it checks them all first, and attaches whole or not at all."""

import dis
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import CodeType
from typing import Any

from watchdog_sidecar.adapters.reporter import encoded, reporter

# Holds the line last printed. Workers inherit it from their master, so that they do not print it again.
_SAID = "WATCHDOG_STAYS_OUT"


def lacking(names: Iterable[str]) -> str:
    """Why the adapter cannot attach, or "". `names` come from relied_on.py. Call it before anything is patched."""
    return next((f"it finds no {name.replace(':', '.')}" for name in names if not _exists(name)), "")


def say_why(adapter: str, why: str) -> None:
    """Print why the adapter stays out, unless this process or its master has just printed the same line."""
    line = f"watchdog-sidecar: the {adapter} adapter stays out: {' '.join(why.split())}"
    if os.environ.get(_SAID) != line:
        with suppress(OSError, ValueError):  # stderr may be closed
            os.environ[_SAID] = line
            print(line, file=sys.stderr, flush=True)


def stay_out(adapter: str, why: str) -> None:
    """Print and report why the adapter stays out.

    Never call this in a master: a process that reports is taken for a worker.
    """
    say_why(adapter, why)
    reporter.announce(adapter=adapter, drains=0, asks="", why=encoded(why))


@contextmanager
def or_stay_out(adapter: str) -> Iterator[None]:
    """Catch an error in the adapter's own code in a worker, and stay out. Never wrap the server's or app's code."""
    try:
        yield
    except Exception as error:
        stay_out(adapter, f"it ran into {error!r}")


def _exists(name: str) -> bool:
    module, _, path = name.partition(":")
    *owners, last = path.split(".")
    try:
        owner = import_module(module)
        for part in owners:
            owner = getattr(owner, part)
        return hasattr(owner, last) or _has_inside(owner, last)
    except Exception:  # an import can raise anything
        return False


def _has_inside(owner: Any, name: str) -> bool:
    """Whether `name` is a parameter of the function `owner`, or an attribute that the class `owner` gives instances."""
    if inspect.isclass(owner):
        methods = (inspect.unwrap(one) for base in owner.__mro__ for one in vars(base).values() if callable(one))
        # An adapter's own method may be in the class already, and proves nothing about the server.
        stock = (one for one in methods if inspect.isfunction(one) and not one.__module__.startswith(__package__))
        return any(_assigns(method.__code__, name) for method in stock)
    return callable(owner) and name in inspect.signature(owner).parameters


def _assigns(code: CodeType, attribute: str) -> bool:
    steps = dis.get_instructions(code) if attribute in code.co_names else ()
    return any(step.opname == "STORE_ATTR" and step.argval == attribute for step in steps)
