"""The versions and worker classes that the adapter knows. It relies on their insides, so it leaves others alone."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.versions import is_known, unknown_version
from watchdog_sidecar.adapters.whole import lacking

# Maps a worker class, or one of its bases, to its mixin and to its key in relied_on.py. Classes are given by name,
# since importing gevent or asyncio can harm a master that does not use them.
_MIXINS = {
    "uvicorn_worker.UvicornWorker": ("loops.WatchedUvicorn", "uvicorn"),
    "uvicorn.UvicornWorker": ("loops.WatchedUvicorn", "uvicorn"),
    "gunicorn.ASGIWorker": ("loops.WatchedAsgi", "asgi"),
    "gunicorn.TornadoWorker": ("tornado.WatchedTornado", "tornado"),
    "aiohttp.GunicornWebWorker": ("aiohttp.WatchedAiohttp", "aiohttp"),
    "gunicorn.GeventWorker": ("green.WatchedGevent", "gevent"),
    "gunicorn.EventletWorker": ("green.WatchedEventlet", "eventlet"),
    "gunicorn.ThreadWorker": ("wsgi.WatchedThreads", "gthread"),
    "gunicorn.SyncWorker": ("wsgi.WatchedSync", "sync"),
}
# The oldest version of each package, and the first that is too new.
_VERSIONS = {
    "gunicorn": ((20, 1), (28, 0)),
    "uvicorn": ((0, 15), (1, 0)),
    "tornado": ((6, 1), (7, 0)),
    "aiohttp": ((3, 9), (4, 0)),
}


def _version(package: str) -> str:
    module = sys.modules[package]
    return str(getattr(module, "__version__", None) or getattr(module, "version", ""))


def _unknown_version(package: str) -> str:
    return unknown_version(package, _version(package), *_VERSIONS[package])


@cache
def why_out() -> str:
    """Why the adapter stays out of this gunicorn, whatever its worker class. "" if it can attach."""
    return _unknown_version("gunicorn") or lacking(RELIED_ON["gunicorn"])


def speaks_http2(config: Any) -> bool:
    return "h2" in getattr(config, "http_protocols", ())


def can_pause_accepting() -> bool:
    """Whether this gunicorn's gthread worker can pause accepting, as it can from version 24 on."""
    return is_known(_version("gunicorn"), (24, 0), _VERSIONS["gunicorn"][1])


def _relied_on(kind: str, config: Any) -> list[str]:
    keys = [f"gunicorn {kind}"]
    if kind == "gthread" and can_pause_accepting():
        keys.append("gunicorn gthread 24")
    if speaks_http2(config):
        keys.append(f"gunicorn {kind} http2")
    return [name for key in keys for name in RELIED_ON.get(key, ())]


def mixin_for(worker_class: type, config: Any) -> type:
    """Raises LookupError with the reason why the adapter stays out."""
    if why := why_out():
        raise LookupError(why)
    lineage = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in worker_class.__mro__)
    if not (found := next((_MIXINS[name] for name in lineage if name in _MIXINS), None)):
        raise LookupError(f"it does not know the worker class {worker_class.__name__}")
    path, kind = found
    if why := (kind in _VERSIONS and _unknown_version(kind)) or lacking(_relied_on(kind, config)):
        raise LookupError(why)
    module, mixin = path.split(".")
    return getattr(import_module(f"{__package__}.{module}"), mixin)  # type: ignore[no-any-return]
