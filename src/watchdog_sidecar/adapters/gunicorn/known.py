"""The versions and worker classes that the adapter knows. It relies on their insides, so it leaves others alone."""

import sys
from importlib import import_module

from watchdog_sidecar.adapters.versions import is_known

# By the package and name of a worker class, or of one of its bases. By name, since importing
# gevent or asyncio into a master that does not use them is not harmless.
_MIXINS = {
    "uvicorn_worker.UvicornWorker": "loops.WatchedUvicorn",
    "uvicorn.UvicornWorker": "loops.WatchedUvicorn",
    "gunicorn.ASGIWorker": "loops.WatchedAsgi",
    "gunicorn.TornadoWorker": "tornado.WatchedTornado",
    "aiohttp.GunicornWebWorker": "aiohttp.WatchedAiohttp",
    "gunicorn.GeventWorker": "green.WatchedGevent",
    "gunicorn.EventletWorker": "green.WatchedEventlet",
    "gunicorn.ThreadWorker": "wsgi.WatchedThreads",
    "gunicorn.SyncWorker": "wsgi.WatchedSync",
}
# The oldest version of each package, and the first that is too new.
_VERSIONS = {
    "gunicorn": ((20, 1), (28, 0)),
    "uvicorn": ((0, 15), (1, 0)),
    "tornado": ((6, 1), (7, 0)),
    "aiohttp": ((3, 9), (4, 0)),
}
# The package, besides gunicorn, whose version matters to a mixin.
_RELIES_ON = {"WatchedUvicorn": "uvicorn", "WatchedTornado": "tornado", "WatchedAiohttp": "aiohttp"}


def _version(package: str) -> str:
    module = sys.modules[package]
    return str(getattr(module, "__version__", None) or getattr(module, "version", ""))


def _is_known(package: str) -> bool:
    return is_known(_version(package), *_VERSIONS[package])


def knows_gunicorn() -> bool:
    return _is_known("gunicorn")


def mixin_for(worker_class: type) -> type:
    """Raises LookupError with the name of what is not known."""
    lineage = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in worker_class.__mro__)
    if not (found := next((_MIXINS[name] for name in lineage if name in _MIXINS), None)):
        raise LookupError(f"the worker class {worker_class.__name__}")
    module, mixin = found.split(".")
    for package in ("gunicorn", _RELIES_ON.get(mixin)):
        if package and not _is_known(package):
            raise LookupError(f"{package} {_version(package)}")
    return getattr(import_module(f"{__package__}.{module}"), mixin)  # type: ignore[no-any-return]
