"""Talks to systemd: tells it that the watchdog is ready and alive (sd_notify(3)), and asks it about a unit."""

import os
import socket
import subprocess
from math import inf

_RETRY_AFTER = 0.1


def restart_setting(unit: str) -> str:
    """The unit's `Restart=` setting. This blocks, so it runs off the loop."""
    command = ["systemctl", "show", "--property=Restart", "--value", "--", unit]
    return subprocess.run(command, capture_output=True, text=True, timeout=1.5, check=True).stdout.strip()


class Notifier:
    """`alive` is to be called by `feed_at`, a monotonic time. Nothing here blocks or fails."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no hook speaks for the service.
        address, timeout, owner = (os.environ.pop(k, "") for k in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        # Opened now, since descriptors may run out. Not connected, since systemd binds anew at daemon-reexec.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None
        self._every = int(timeout) / 2e6 if timeout.isdecimal() and owner in ("", str(os.getpid())) else 0
        self._unsent = ""
        self.feed_at = 0.0 if address and self._every else inf

    def ready(self) -> None:
        self._announce("READY=1")

    def reloading(self) -> None:
        self._announce("RELOADING=1")

    def stopping(self) -> None:
        self._announce("STOPPING=1")

    def alive(self, now: float) -> None:
        if self._unsent:
            self._announce(self._unsent)
        if now >= self.feed_at:
            self.feed_at = now + (self._every if self._send("WATCHDOG=1") else _RETRY_AFTER)

    def _announce(self, state: str) -> None:
        """Send the state, or keep it for a retry.

        systemd's queue can be full at boot, and a lost READY fails the start.
        """
        self._unsent = "" if self._send(state) else state

    def _send(self, message: str) -> bool:
        """Send the message. Returns False if the queue was full, so that it is worth trying again soon."""
        try:
            if self._socket:
                self._socket.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True
