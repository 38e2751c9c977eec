"""Where facts about processes come from: `procfs` on Linux, `portable` elsewhere."""

import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from watchdog_sidecar.messages.readings import Figure, Process

GONE = (FileNotFoundError, ProcessLookupError)


@dataclass(slots=True)
class RssProbe:
    read: Callable[[], Any]  # a value that changes when RSS does; raises one of GONE
    close: Callable[[], None] = lambda: None


class Source(Protocol):
    """`describe`, `mark` and `measure` can hang on a stuck process. The others cannot."""

    def boot_id(self) -> str: ...

    def pids(self) -> set[int]: ...

    def last_pid(self) -> int | None:
        """The pid most recently given out, where that is known."""

    def start_of(self, pid: int) -> int | None:
        """None for no process, a zombie, a thread or a kernel thread."""

    def describe(self, pid: int, details: Collection[str]) -> Process | None: ...

    def mark(self, pid: int, details: Collection[str]) -> int:
        """A cheap hash of the command line and of the `details` that matches ask for."""

    def rss_probe(self, process: Process) -> RssProbe: ...

    def rss_of(self, value: Any) -> int:
        """Bytes, from what a probe read. 0 once the process has exited."""

    def measure(self, process: Process, figure: Figure, marker: re.Pattern[str] | None) -> Any: ...

    def memory_limit(self, pids: Collection[int]) -> int | None: ...


def default_source() -> Source:
    if sys.platform == "linux":
        from watchdog_sidecar.host.procfs import Procfs

        return Procfs()
    from watchdog_sidecar.host.portable import Portable

    return Portable()
