"""Where facts about processes come from: `procfs` on Linux, `portable` elsewhere."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from watchdog_sidecar.messages.memory import OomKills
from watchdog_sidecar.messages.readings import Figure, Process

GONE = (FileNotFoundError, ProcessLookupError)


@dataclass(slots=True)
class RssProbe:
    read: Callable[[], Any]  # a value that changes when RSS does; raises one of GONE
    close: Callable[[], None] = lambda: None


class Source(Protocol):
    """`describe`, `has_changed` and `measure` can hang on a stuck process. The others cannot."""

    def boot_id(self) -> str: ...

    def pids(self) -> set[int]: ...

    def last_pid(self) -> int | None:
        """The pid most recently given out, where that is known."""

    def start_of(self, pid: int) -> int | None:
        """None for no process, a zombie, a thread or a kernel thread. OSError if out of descriptors or memory."""

    def cpu_time(self, pid: int) -> int | None:
        """A figure that changes whenever the process runs, however briefly. None if the system has no such figure."""

    def glimpse(self, pid: int) -> tuple[int, bool, float, int] | None:
        """A process's parent, whether it is forked, its age and its RSS.

        None and OSError mean what they do in `start_of`.
        """

    def image_of(self, pid: int) -> int:
        """The value of `Process.image` for this pid."""

    def describe(self, pid: int, details: Collection[str]) -> Process | None: ...

    def has_changed(self, process: Process, details: Collection[str]) -> bool:
        """Far cheaper than `describe`. It compares the command line, and the `details` asked for.

        Those are name, user, cgroup and kinship (parent, group, session and program).
        """

    def rss_probe(self, process: Process) -> RssProbe: ...

    def sizes_of(self, value: Any) -> tuple[int, int]:
        """RSS and MAPPED, from what a probe read. RSS is 0 once the process has exited."""

    def measure(self, process: Process, figure: Figure[Any], marker: re.Pattern[str] | None) -> Any: ...

    def new_oom_kills(self) -> dict[str, OomKills]:
        """The OOM kills since the last call, in the form of `Observation.oom_kills`."""


def lives_on(source: Source, process: Process) -> bool:
    """Whether the process still runs. If it cannot be read for lack of descriptors or memory, assume that it does."""
    try:
        return source.start_of(process.pid) == process.start
    except OSError:
        return True
