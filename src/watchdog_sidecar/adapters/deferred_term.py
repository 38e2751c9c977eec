"""In a program that has no handler for TERM, makes TERM wait until no job is running."""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

# After TERM, a thread that finishes a job waits this long before its next. The wait is limited because a running job
# may depend on that thread.
_PAUSE_SECONDS = 10


def _term_is_unhandled() -> bool:
    # `signal.getsignal` misses a handler that C code, such as uWSGI, set after Python started. /proc shows it.
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        caught = int(status.read().partition(b"SigCgt:")[2].split()[0], 16)
        if caught >> (signal.SIGTERM - 1) & 1:
            return False
    return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


class DeferredTerm:
    def __init__(self, on_wait: Callable[[], None]) -> None:
        self._on_wait = on_wait
        self._threads: dict[object, int] = {}  # the thread of each running job, by token
        self._first_job = [True]  # a list, since `pop` is atomic: only one thread gets the item
        self._catching = self._received = False
        os.register_at_fork(after_in_child=self._reset)

    def job_began(self, token: object) -> None:
        self._threads[token] = threading.get_ident()
        if self._first_job:
            with suppress(IndexError, OSError, RuntimeError):  # another thread won, or no descriptor or thread is free
                self._catching = self._first_job.pop() and _term_is_unhandled()
                if self._catching:
                    self._catch()

    def job_ended(self, token: object) -> None:
        self._threads.pop(token, None)
        if not self._received:
            return
        if not self._threads:
            self._die()
        elif threading.get_ident() not in self._threads.copy().values():
            time.sleep(_PAUSE_SECONDS)

    def _catch(self) -> None:
        try:
            signal.signal(signal.SIGTERM, self._on_term)
        except ValueError:
            # Only the main thread may set a handler. But any thread may have faulthandler write to a pipe on a signal.
            reader, writer = os.pipe()
            threading.Thread(target=self._wait_for_term, args=(reader,), name="watchdog-sidecar", daemon=True).start()
            faulthandler.register(signal.SIGTERM, writer, all_threads=True)

    def _wait_for_term(self, reader: int) -> None:
        with suppress(OSError):
            while os.read(reader, 2**16):
                self._on_term()
        self._uncatch()  # the app has closed the pipe, and may reuse its number

    def _on_term(self, *_: object) -> None:
        if signal.getsignal(signal.SIGTERM) not in (self._on_term, signal.SIG_DFL):
            return  # the app has since set its own handler, which has chained to ours
        self._received = True
        if self._threads:
            self._on_wait()
        else:
            self._die()

    def _die(self) -> None:
        """Die of TERM, as the program would without us. Some supervisors do not restart a program that exits 0."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if not self._uncatch():
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)  # the main thread runs `_on_term`
            time.sleep(_PAUSE_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)
        os._exit(128 + signal.SIGTERM)  # PID 1 gets no signal that it does not catch

    def _uncatch(self) -> bool:
        """Remove our TERM handler. Returns False if only the main thread may do so, and this is another thread."""
        try:
            if signal.getsignal(signal.SIGTERM) == self._on_term:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            elif signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                faulthandler.unregister(signal.SIGTERM)
        except ValueError:
            return False
        return True

    def _reset(self) -> None:
        if self._catching:
            self._uncatch()
        self._threads, self._first_job = {}, [True]
        self._catching = self._received = False
