"""Tells systemd that the watchdog is ready, and that its loop still goes round."""

import os
import socket
from contextlib import suppress
from math import inf


class Notifier:
    def __init__(self) -> None:
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._every = int(os.environ.pop("WATCHDOG_USEC", 0)) / 2e6
        self.feed_at = 0.0 if self._address and self._every else inf

    def ready(self) -> None:
        self._send("READY=1")

    def alive(self, now: float) -> None:
        if now >= self.feed_at:
            self.feed_at = now + self._every
            self._send("WATCHDOG=1")

    def reloading(self) -> None:
        self._send("RELOADING=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address.replace("@", "\0", 1))
