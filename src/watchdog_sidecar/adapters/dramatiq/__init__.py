"""Makes Dramatiq's workers report their messages, and lets its master replace one of them (docs/runtimes/jobs.md)."""

from typing import Any

import dramatiq

from watchdog_sidecar.adapters.dramatiq.master import Master
from watchdog_sidecar.adapters.dramatiq.worker import Watching
from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.whole import lacking, or_stay_out, say_why, stay_out


def attach() -> None:
    why_not = lacking(RELIED_ON["dramatiq"])
    stock_start = dramatiq.Worker.start

    def start(worker: Any) -> None:
        if why_not:
            stay_out("dramatiq", why_not)
        else:
            with or_stay_out("dramatiq"):
                worker.broker.add_middleware(Watching())
        stock_start(worker)

    dramatiq.Worker.start = start  # type: ignore[method-assign, assignment]
    if why_not:
        say_why("dramatiq", why_not)
    else:
        Master().attach()
