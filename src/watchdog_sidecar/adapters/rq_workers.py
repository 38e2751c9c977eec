"""Gives RQ's adapter to a worker of any class, when it starts to work.

Every process that enqueues a job imports RQ too, so until then nothing more is loaded.
"""

import copyreg
from functools import wraps
from inspect import unwrap
from operator import getitem
from typing import Any

import rq.worker

# A class of the app's that overrides one of these must call RQ's.
_KEPT = ("_install_signal_handlers", "request_stop", "_shutdown", "dequeue_job_and_maintain_ttl")


def attach() -> None:
    base: Any = next(cls for cls in rq.worker.Worker.__mro__ if "work" in vars(cls))
    original = base.work

    @wraps(original)
    def work(worker: Any, *args: Any, **kwargs: Any) -> Any:
        _watch(worker)
        return original(worker, *args, **kwargs)

    base.work = work


def _watch(worker: Any) -> None:
    from watchdog_sidecar.adapters.rq_check import WHY_NOT
    from watchdog_sidecar.adapters.whole import or_stay_out, stay_out

    own = type(worker)
    if any(base.__module__ == "watchdog_sidecar.adapters.rq" for base in own.__mro__):
        return
    with or_stay_out("rq"):
        replaced = next((name for name in _KEPT if _replaces(own, name)), None)
        if WHY_NOT or replaced:
            stay_out("rq", WHY_NOT or f"{own.__name__} has a {replaced} of its own")
        else:
            worker.__class__ = _with_adapter(own)


def _replaces(worker_class: type, name: str) -> bool:
    """Whether one of the app's classes overrides this method without calling RQ's."""
    apps = [base for base in worker_class.__mro__ if not base.__module__.startswith("rq.")]
    codes = [getattr(unwrap(vars(base)[name]), "__code__", None) for base in apps if name in vars(base)]
    return any(not code or name not in code.co_names for code in codes)


def _with_adapter(own: type) -> Any:
    from watchdog_sidecar.adapters.rq import Watched

    # SpawnWorker pickles its class for the job's process. A metaclass lets this one be pickled as the app's own.
    metaclass = type("WatchedType", (type(own),), {})
    copyreg.pickle(metaclass, lambda _: (getitem, ([own], 0)))
    return metaclass(own.__name__, (Watched, own), {"__module__": own.__module__})
