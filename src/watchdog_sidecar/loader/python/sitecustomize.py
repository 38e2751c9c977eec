"""Attaches an adapter when its server is imported, then runs the `sitecustomize` that this file hides.

Every Python under the launcher runs this at its start. So it is short, imports nothing new, and even Python 2 can
parse it.
"""

# Annotations would stop Python 2.
# mypy: ignore-errors

import os
import sys

# When the module on the left has been imported, `attach()` of the one on the right is called.
ADAPTERS = {
    "celery.apps.worker": "watchdog_sidecar.adapters.celery",
    "celery.concurrency.prefork": "watchdog_sidecar.adapters.celery",
    "dramatiq.cli": "watchdog_sidecar.adapters.dramatiq",
    "granian": "watchdog_sidecar.adapters.granian",
    "gunicorn.arbiter": "watchdog_sidecar.adapters.gunicorn",
    "huey.consumer": "watchdog_sidecar.adapters.huey",
    "hypercorn.asyncio": "watchdog_sidecar.adapters.hypercorn",
    "opentelemetry.instrumentation.auto_instrumentation": "watchdog_sidecar.loader.opentelemetry",
    "rq": "watchdog_sidecar.adapters.rq_workers",
    "uvicorn": "watchdog_sidecar.adapters.uvicorn",
}
OLDEST_PYTHON = (3, 10)
HERE = os.path.dirname(__file__)


class WatchdogFinder:
    """Finds the launcher's own `watchdog_sidecar`, and sees the servers being imported."""

    def find_spec(self, name, path=None, target=None):
        if name == "watchdog_sidecar":
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [HERE.rsplit("/", 3)[0] or "/"])
        if name in ADAPTERS:
            from watchdog_sidecar.loader.attaching import attaching_spec

            return attaching_spec(name, ADAPTERS[name])
        return None


def run_hidden_sitecustomize():
    """Also takes this folder off `sys.path`."""
    before = sys.path[: sys.path.index(HERE)] if HERE in sys.path else []
    # One that comes before this file, such as an APM's, is what called it, and must not run twice.
    callers = [folder for folder in before if os.path.exists(folder + "/sitecustomize.py")]
    sys.path[:] = [folder for folder in sys.path if folder != HERE and folder not in callers]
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


def put_first_for_children():
    """OpenTelemetry's `sitecustomize` moves itself to the front. It runs no other, so it would hide this one."""
    others = [folder for folder in os.environ.get("PYTHONPATH", "").split(":") if folder and folder != HERE]
    os.environ["PYTHONPATH"] = ":".join([HERE] + others)  # noqa: RUF005 (Python 2 cannot parse the star)


# Of two launchers, one inside the other, the inner one comes first and is enough.
if sys.version_info >= OLDEST_PYTHON and "WatchdogFinder" not in repr(sys.meta_path):
    sys.meta_path.insert(0, WatchdogFinder())
    for server in set(ADAPTERS) & set(sys.modules):  # an APM was quicker
        from watchdog_sidecar.loader.attaching import attach

        attach(ADAPTERS[server])
given_path = os.environ.get("PYTHONPATH", "")
run_hidden_sitecustomize()
if given_path.split(":")[0] == HERE and os.environ.get("PYTHONPATH", "") != given_path:
    put_first_for_children()
