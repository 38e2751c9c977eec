"""The life of a worker of any class: booting, ready, draining."""

import mmap
import signal
import sys
import time
from typing import Any

from gunicorn.workers.base import Worker

from watchdog_sidecar.adapters.drain import Drain
from watchdog_sidecar.adapters.reporter import reporter

_BOOT_RETRY_SECONDS = 2


class SharedFlag:
    """Seen by the process that made it and by all that it forks afterwards."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)

    def __bool__(self) -> bool:
        return bool(self._memory[0])

    def set(self) -> None:
        self._memory[0] = 1


class Unknown:
    """Mixed in ahead of a worker class that the adapter does not know. It says so, and changes nothing."""

    _has_reported = False

    def notify(self, *arguments: Any, **keywords: Any) -> Any:
        if not self._has_reported:
            self._has_reported = True
            reporter.announce(adapter="gunicorn", ready=1, drains=0)
        return super().notify(*arguments, **keywords)  # type: ignore[misc]


class Watched(Worker):  # type: ignore[misc]
    """Mixed in ahead of a worker class that the adapter knows."""

    pool_has_served: SharedFlag  # since the master last read its config
    gc_after: float | None
    age: int
    alive: bool

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.dismissed = SharedFlag()  # stopped by the master itself, not recycled
        self.draining = SharedFlag()
        self.has_served = False
        self.drain = Drain(self.cfg.graceful_timeout, lambda: not self.dismissed, self.draining.set)

    def init_process(self) -> None:
        try:
            super().init_process()
        except (Exception, SystemExit) as error:
            asked_to_stop = isinstance(error, SystemExit) and not error.code
            if self.has_served or asked_to_stop or not self.pool_has_served:
                raise
            # The exit status for a failed boot would halt the master, and the healthy workers with it.
            self.log.exception("Worker failed to boot; trying again in %ss", _BOOT_RETRY_SECONDS)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            time.sleep(_BOOT_RETRY_SECONDS)
            sys.exit(1)

    def init_signals(self) -> None:
        super().init_signals()
        # No sooner: the worker has only now become the user who must own the counter file.
        reporter.announce(adapter="gunicorn", ready=0)

    def notify(self) -> None:
        """The heartbeat. Every class sends its first when it starts to accept."""
        super().notify()
        if not self.has_served:
            self.has_served = True
            self.pool_has_served.set()
            reporter.announce(ready=1)
