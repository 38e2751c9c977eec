"""Reads processes through psutil, for systems without /proc."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from watchdog_sidecar.host.source import GONE, RssProbe
from watchdog_sidecar.messages import readings
from watchdog_sidecar.messages.memory import Containment, OomKills
from watchdog_sidecar.messages.readings import Figure, Process, Smaps

_TICKS = os.sysconf("SC_CLK_TCK")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except psutil.NoSuchProcess:
        raise ProcessLookupError from None
    except psutil.AccessDenied:
        raise PermissionError from None


def _forked(process: psutil.Process) -> bool:
    """Guess whether the process is a fork that has not exec'd: it has its parent's program and environment."""
    with suppress(psutil.Error):
        parent = process.parent()
        return bool(parent and (parent.exe(), parent.environ()) == (process.exe(), process.environ()))
    return False


class Portable:
    def __init__(self) -> None:
        self._boot_time = psutil.boot_time()

    def boot_id(self) -> str:
        return f"{os.uname().nodename} {self._boot_time // 60}"

    def pids(self) -> set[int]:
        return set(psutil.pids()) - {0}

    def last_pid(self) -> None:
        return None

    def _live(self, pid: int) -> tuple[psutil.Process, int]:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            raise ProcessLookupError
        return process, round((process.create_time() - self._boot_time) * _TICKS)

    def start_of(self, pid: int) -> int | None:
        with suppress(*GONE, psutil.Error):
            return self._live(pid)[1]
        return None

    def cpu_time(self, pid: int) -> None:
        return None

    def glimpse(self, pid: int) -> tuple[int, bool, float, int] | None:
        with suppress(psutil.Error):
            live = psutil.Process(pid)
            return live.ppid(), _forked(live), time.time() - live.create_time(), live.memory_info().rss
        return None

    def image_of(self, pid: int) -> int:
        return 0

    def describe(self, pid: int, details: Collection[str]) -> Process | None:
        with suppress(*GONE, PermissionError, psutil.Error):
            process, start = self._live(pid)
            return Process(
                pid=pid,
                start=start,
                started=time.monotonic() - (time.time() - process.create_time()),
                ppid=process.ppid(),
                pgid=os.getpgid(pid),
                session=os.getsid(pid),
                uid=process.uids().effective,
                name=process.name(),
                cmdline=" ".join(process.cmdline()).strip(),
                forked=_forked(process),
            )
        return None

    def has_changed(self, process: Process, details: Collection[str]) -> bool:
        with _as_os_errors():
            live, start = self._live(process.pid)
            now = start, live.ppid(), live.name(), live.uids().effective, " ".join(live.cmdline()).strip()
        return now != (process.start, process.ppid, process.name, process.uid, process.cmdline)

    def rss_probe(self, process: Process) -> RssProbe:
        def read() -> int:
            with _as_os_errors():
                live, start = self._live(process.pid)
                return live.memory_info().rss if start == process.start else 0

        return RssProbe(read)

    def sizes_of(self, value: int) -> tuple[int, int]:
        return value, 0

    def measure(self, process: Process, figure: Figure[Any], marker: re.Pattern[str] | None) -> Any:
        with _as_os_errors():
            live = psutil.Process(process.pid)
            if figure is readings.FDS:
                return live.num_fds()
            if figure is readings.THREADS:
                return live.num_threads()
            if figure is readings.CPU_TIME:
                return sum(live.cpu_times()[:2])
            if figure is readings.CGROUP:
                machine = psutil.virtual_memory()
                return Containment("/", (), machine.total, machine.available)
            if figure is readings.UNDROPPABLE:
                return live.memory_info().rss
            if figure not in (readings.SWAP, readings.SMAPS):
                return None
            memory: dict[str, int] = live.memory_full_info()._asdict()
        if figure is readings.SWAP:
            return memory.get("swap")
        # macOS has no PSS. USS is a lower bound of it, so it never breaks a limit that PSS would keep.
        return Smaps(memory.get("pss", memory["uss"]), memory["uss"], memory.get("swap", 0), memory["rss"])

    def new_oom_kills(self) -> dict[str, OomKills]:
        return {}
