"""Sends signals to exactly the process meant, and notices at once when it has exited."""

import os
import selectors
import signal
from typing import Literal

from watchdog_sidecar.host.asking import listens
from watchdog_sidecar.host.source import GONE, Source
from watchdog_sidecar.messages.readings import Process

POLL_WITHOUT_PIDFD = 0.05
Refusal = Literal["gone", "denied"]


def has_pidfd() -> bool:
    try:
        descriptor = os.pidfd_open(os.getpid())
        try:
            signal.pidfd_send_signal(descriptor, 0)
        finally:
            os.close(descriptor)
    except (AttributeError, OSError):
        return False
    return True


class Signaller:
    def __init__(self, source: Source, selector: selectors.BaseSelector) -> None:
        self.polled: set[int] = set()  # signalled pids that have no pidfd to tell of their exit
        self._source, self._selector = source, selector
        self._use_pidfd = has_pidfd()
        self._pidfds: dict[int, int] = {}

    def send(self, process: Process, name: str | None, *, await_exit: bool, ask: int | None = None) -> Refusal | None:
        """Send the signal `name`, or `ask` in its place if the process has a handler for `ask`.

        `ask` is the signal that the process's adapter wants. With neither, nothing is sent.
        """
        pid, pidfd = process.pid, None
        try:
            number = ask if ask and listens(pid, ask) else signal.Signals[f"SIG{name}"] if name else 0
            pidfd = self._open(pid)
            # Check the start time after opening the pidfd. If it still matches, the pidfd is for the right process.
            if self._source.start_of(pid) != process.start:
                return "gone"
            if pidfd is None:
                os.kill(pid, number)
            else:
                signal.pidfd_send_signal(pidfd, number)
            if await_exit and pidfd is None:
                self.polled.add(pid)
            elif await_exit and pidfd is not None and pid not in self._pidfds:
                try:
                    self._selector.register(pidfd, selectors.EVENT_READ, pid)
                    self._pidfds[pid], pidfd = pidfd, None
                except OSError:  # the signal was sent, and an error would make the caller send it again
                    self.polled.add(pid)
        except GONE:
            return "gone"
        except PermissionError:
            return "denied"
        finally:
            if pidfd is not None:
                os.close(pidfd)
        return None

    def probe(self, pid: int) -> Refusal | None:
        """Why a signal to this pid would fail, or None. This also finds the processes that `hidepid` hides."""
        try:
            os.kill(pid, 0)
        except (OSError, OverflowError) as error:
            return "denied" if isinstance(error, PermissionError) else "gone"
        return None

    def release(self, pid: int) -> None:
        self.polled.discard(pid)
        if (pidfd := self._pidfds.pop(pid, None)) is not None:
            self._selector.unregister(pidfd)
            os.close(pidfd)

    def _open(self, pid: int) -> int | None:
        if len(self._pidfds) >= 16:  # so that a mass stop cannot use up the descriptors
            self.polled.add(oldest := next(iter(self._pidfds)))
            self._selector.unregister(self._pidfds[oldest])
            os.close(self._pidfds.pop(oldest))
        try:
            return os.pidfd_open(pid) if self._use_pidfd else None
        except ProcessLookupError:
            raise
        except OSError:
            return None
