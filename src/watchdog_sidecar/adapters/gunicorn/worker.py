"""The life of a worker of any class: booting, ready, draining."""

import mmap
import signal
import sys
import time
from typing import Any

from gunicorn.workers.base import Worker

from watchdog_sidecar.adapters.drain import Drain
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.adapters.whole import stay_out

_BOOT_RETRY_SECONDS = 2


class SharedByte:
    """One byte that is shared between the process that made it and all its later forks."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)

    def __bool__(self) -> bool:
        return bool(self._memory[0])

    def get(self) -> int:
        return self._memory[0]

    def set(self, value: int = 1) -> None:
        self._memory[0] = value


class Unknown:
    """Mixed in ahead of a worker class that the adapter does not know. It says so, and changes nothing."""

    why_unknown: str

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        stay_out("gunicorn", self.why_unknown)
        reporter.announce(ready=1)
        return super().run(*arguments, **keywords)  # type: ignore[misc]


class Watched(Worker):  # type: ignore[misc]
    """Mixed in ahead of a worker class that the adapter knows."""

    pool_has_served: SharedByte  # since the master last read its config
    gc_after: float | None
    age: int
    alive: bool

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.dismissed = SharedByte()  # stopped by the master itself, not recycled
        self.draining = SharedByte()
        self.drain_signal = SharedByte()  # set once the worker listens for that signal
        self.has_served = False
        self.drain = Drain("gunicorn", self._on_leaving)

    def _on_leaving(self) -> None:
        self.draining.set()
        if self.drain.begun:
            self.max_requests = sys.maxsize  # reaching the limit would stop the worker as in a deploy

    def listen(self) -> int:
        """Makes the worker drain when the watchdog asks, and returns the signal for that."""
        raise NotImplementedError

    def handle_exit(self, sig: int, frame: object) -> None:
        if self.drain.note_stop():
            super().handle_exit(sig, frame)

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
            with self.drain.guarded():
                self.drain_signal.set(number := self.listen())
                signal.siginterrupt(number, False)  # as gunicorn does for TERM, so no request is disturbed
            reporter.announce(ready=1)
