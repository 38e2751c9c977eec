"""Gives RQ's adapter to a worker of any class, when it starts to work.

Every process that enqueues a job imports RQ too, so until then nothing more is loaded.
"""

from functools import wraps
from typing import Any

import rq.worker


def attach() -> None:
    base: Any = next(cls for cls in rq.worker.Worker.__mro__ if "work" in vars(cls))
    original = base.work

    @wraps(original)
    def work(worker: Any, *args: Any, **kwargs: Any) -> Any:
        from watchdog_sidecar.adapters.rq import Watched

        if not isinstance(worker, Watched):
            own = type(worker)
            worker.__class__ = type(own.__name__, (Watched, own), {"__module__": own.__module__})
        return original(worker, *args, **kwargs)

    base.work = work
