"""Attaches an adapter when its server is imported, then runs the `sitecustomize` that this file hides.

Every Python under the launcher runs this at its start. So it imports nothing new, and even Python 2 can parse it.
"""

# Annotations would stop Python 2.
# mypy: ignore-errors

import os
import sys

# When the module on the left has been imported, `attach()` of the one on the right is called.
ADAPTERS = {
    "celery.apps.worker": "watchdog_sidecar.adapters.celery",
    "celery.concurrency.prefork": "watchdog_sidecar.adapters.celery",
    "gunicorn.arbiter": "watchdog_sidecar.adapters.gunicorn",
    "opentelemetry.instrumentation.auto_instrumentation": "watchdog_sidecar.loader.opentelemetry",
    "rq": "watchdog_sidecar.adapters.rq_workers",
}
OLDEST_PYTHON = (3, 10)
HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE_PARENT = os.path.normpath(os.path.join(HERE, "..", "..", ".."))


def attach(adapter):
    try:
        # If the app is importing the adapter itself, which turns it on, `attach` is not defined yet.
        if adapter not in sys.modules or hasattr(sys.modules[adapter], "attach"):
            __import__(adapter, fromlist=["attach"]).attach()
    except Exception as error:  # the server must start all the same
        sys.stderr.write("watchdog-sidecar: going on without " + adapter + ": " + repr(error) + "\n")


class AttachingLoader:
    """Stands in for a module's loader, until the module runs."""

    def __init__(self, loader, adapter):
        self._loader, self._adapter = loader, adapter

    def __getattr__(self, name):
        return getattr(self._loader, name)

    def exec_module(self, module):
        if module.__spec__.loader is self:
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        attach(self._adapter)


class Finder:
    """Finds the launcher's own `watchdog_sidecar`, and sees the servers being imported."""

    def __init__(self):
        self._searching = set()

    def find_spec(self, name, path=None, target=None):
        if name == "watchdog_sidecar":
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [PACKAGE_PARENT])
        if name not in ADAPTERS or name in self._searching:
            return None
        from importlib.util import find_spec

        self._searching.add(name)  # the search asks every finder, this one included
        try:
            spec = find_spec(name) if name not in sys.modules else None
        finally:
            self._searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = AttachingLoader(spec.loader, ADAPTERS[name])
        return spec


def run_hidden_sitecustomize():
    """Also takes this folder off `sys.path`."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    before = folders[: folders.index(HERE)] if HERE in folders else []
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
    # One that comes before this file, such as an APM's, is what called it, and must not run twice.
    callers = [path for path in before if path in sys.path and os.path.exists(path + "/sitecustomize.py")]
    for path in callers:
        sys.path.remove(path)
    running = sys.modules.pop("sitecustomize", None)
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.path[:0] = callers
        if running:
            sys.modules.setdefault("sitecustomize", running)


# Of two launchers, one inside the other, the inner one comes first and is enough.
if sys.version_info >= OLDEST_PYTHON and not any(hasattr(finder, "watchdog_sidecar") for finder in sys.meta_path):
    Finder.watchdog_sidecar = True
    sys.meta_path.insert(0, Finder())
    for server in ADAPTERS:
        if server in sys.modules:  # an APM was quicker
            attach(ADAPTERS[server])
run_hidden_sitecustomize()
