"""The part of `sitecustomize` that is needed only once a server is imported."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_searching: set[str] = set()


def attach(adapter: str) -> None:
    try:
        # If the app is importing the adapter itself, which turns it on, `attach` is not defined yet.
        if adapter not in sys.modules or hasattr(sys.modules[adapter], "attach"):
            import_module(adapter).attach()
    except Exception as error:  # the server must start all the same
        print(f"watchdog-sidecar: going on without {adapter}: {error!r}", file=sys.stderr)


def attaching_spec(server: str, adapter: str) -> Any:
    """How to import `server` as usual, and then attach its adapter."""
    if server in _searching or server in sys.modules:  # the latter is a reload
        return None
    _searching.add(server)  # the search asks every finder, so it comes here again
    try:
        spec: Any = find_spec(server)
    finally:
        _searching.discard(server)
    if spec and hasattr(spec.loader, "exec_module"):
        spec.loader = _AttachingLoader(spec.loader, adapter)
    return spec


class _AttachingLoader:
    """Stands in for a module's loader, until the module runs."""

    def __init__(self, loader: Any, adapter: str) -> None:
        self._loader, self._adapter = loader, adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        if module.__spec__.loader is self:  # not if an APM has wrapped it in turn
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        attach(self._adapter)
