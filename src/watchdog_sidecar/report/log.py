"""The log: one line an event, on standard error, written by a thread so that a full pipe stops nothing."""

import json
import os
import select
import threading
import time
from queue import SimpleQueue

from watchdog_sidecar.messages.events import Advice, Event
from watchdog_sidecar.text import printable

MAX_WAITING = 2000


class Log:
    def __init__(self, style: str, descriptor: int = 2) -> None:
        self.style = style
        self.dropped = 0
        self._told_dropped = 0
        self._descriptor = descriptor
        self._lines: SimpleQueue[str | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def take(self, event: Event) -> None:
        if not event.message:
            return
        if self._lines.qsize() >= MAX_WAITING:
            self.dropped += 1
        else:
            self._lines.put(self._format(event))

    def close(self) -> None:
        self._lines.put(None)
        self._writer.join(1)

    def _format(self, event: Event) -> str:
        if self.style == "json":
            stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            return json.dumps({"time": stamp, "level": event.level, **event.fields()})
        return printable(f"{event.pool}: {event.message}" if event.pool else event.message)

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            self._put(line)
            if self._lines.empty() and (lost := self.dropped - self._told_dropped):
                self._told_dropped += lost
                self._put(self._format(Advice("", f"{lost:,} log lines were dropped, since nothing read the log")))

    def _put(self, line: str) -> None:
        data = f"{line}\n".encode()
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another program has made the shared pipe non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                return
