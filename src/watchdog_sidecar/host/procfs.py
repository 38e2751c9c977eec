"""Reads /proc directly, at a fraction of psutil's cost."""

import os
import re
import resource
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from watchdog_sidecar.host import cgroups
from watchdog_sidecar.host.files import may_keep
from watchdog_sidecar.host.inspection import inspect
from watchdog_sidecar.host.source import GONE, RssProbe
from watchdog_sidecar.messages.readings import Figure, Process, Smaps

TICKS = os.sysconf("SC_CLK_TCK")
PAGE = resource.getpagesize()
MAX_CMDLINE = 64 * 1024
_FORKED, _KERNEL_THREAD = 0x40, 0x200000

# 4127 (gunicorn: worke) S 4120 4120 4120 0 -1 4194368 ...
# The name may hold anything, so fields are counted from the last ")". These are proc(5)'s numbers, less 3.
_STATE, _PPID, _PGID, _SESSION, _FLAGS, _UTIME, _STIME = 0, 1, 2, 3, 6, 11, 12
_THREADS, _START, _STACK, _IGNORED, _CAUGHT, _EXIT_SIGNAL = 17, 19, 25, 30, 31, 35


def _read(path: str, limit: int = 4096) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, limit)
    finally:
        os.close(descriptor)


def _kilobytes(key: bytes, text: bytes) -> int:
    return 1024 * sum(map(int, re.findall(rb"^%b:\s+(\d+)" % key, text, re.M)))


class Procfs:
    def __init__(self, root: str = "/proc") -> None:
        self.root = root
        self._loadavg = -1
        with suppress(OSError, ValueError):
            self._trust_loadavg(os.open(f"{root}/loadavg", os.O_RDONLY))

    def _trust_loadavg(self, descriptor: int) -> None:
        # Sandboxes and lxcfs make its last field up. A new thread takes a pid, so a real one moves to it.
        thread = threading.Thread()
        thread.start()
        thread.join()
        if 0 <= int(os.pread(descriptor, 128, 0).split()[-1]) - (thread.native_id or 0) < 1000:
            self._loadavg = descriptor
        else:
            os.close(descriptor)

    def boot_id(self) -> str:
        try:
            return _read(f"{self.root}/sys/kernel/random/boot_id").decode().strip()
        except OSError:
            return os.uname().nodename

    def pids(self) -> set[int]:
        return set(map(int, filter(str.isdigit, os.listdir(self.root))))

    def last_pid(self) -> int | None:
        # 0.08 0.03 0.01 1/130 4410
        return int(os.pread(self._loadavg, 128, 0).split()[-1]) if self._loadavg >= 0 else None

    def _stat(self, pid: int) -> tuple[bytes, list[bytes]]:
        head, _, tail = _read(f"{self.root}/{pid}/stat").rpartition(b")")
        fields = tail.split()
        if not fields or fields[_STATE] in b"ZX" or int(fields[_FLAGS]) & _KERNEL_THREAD:
            raise ProcessLookupError
        if fields[_EXIT_SIGNAL] == b"-1":  # a thread
            raise ProcessLookupError
        return head.partition(b"(")[2], fields

    def start_of(self, pid: int) -> int | None:
        try:
            return int(self._stat(pid)[1][_START])
        except (*GONE, PermissionError):
            return None

    def describe(self, pid: int, details: Collection[str]) -> Process | None:
        folder = f"{self.root}/{pid}"
        try:
            cmdline = _read(f"{folder}/cmdline", MAX_CMDLINE)
            status = _read(f"{folder}/status", 16384)
            cgroup = os.fsdecode(_read(f"{folder}/cgroup", 16384)) if "cgroup" in details else ""
            name, stat = self._stat(pid)
        except (*GONE, PermissionError):
            return None
        # Uid:    1000    1000    1000    1000
        # NSpid:  4127    7
        uid = status.partition(b"\nUid:")[2].split(maxsplit=2)[1]
        nested = status.partition(b"\nNSpid:")[2].partition(b"\n")[0].split()[1:]
        start, now = int(stat[_START]), time.monotonic()
        # Not /proc/uptime, which lxcfs fakes. Some sandboxes give every process a start of 0.
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - start / TICKS if start else 0
        return Process(
            pid=pid,
            start=start,
            started=now - age,
            ppid=int(stat[_PPID]),
            pgid=int(stat[_PGID]),
            session=int(stat[_SESSION]),
            uid=int(uid),
            name=name.decode(errors="replace"),
            cmdline=cmdline.replace(b"\0", b" ").strip().decode(errors="replace"),
            forked=bool(int(stat[_FLAGS]) & _FORKED),
            image=int(stat[_STACK]),
            inner_pid=int(nested[-1]) if nested else 0,
            cgroup=cgroup,
        )

    def mark(self, pid: int, details: Collection[str]) -> int:
        cmdline = _read(f"{self.root}/{pid}/cmdline", MAX_CMDLINE)
        if not details:
            return hash(cmdline)
        name = "name" in details and _read(f"{self.root}/{pid}/comm")
        cgroup = "cgroup" in details and _read(f"{self.root}/{pid}/cgroup")
        return hash((cmdline, name, cgroup, "user" in details and os.stat(f"{self.root}/{pid}").st_uid))

    def rss_probe(self, process: Process) -> RssProbe:
        path = f"{self.root}/{process.pid}/statm"

        def read_anew() -> bytes:
            content = _read(path)
            if self.start_of(process.pid) != process.start:
                raise ProcessLookupError
            return content

        # An open statm belongs to one process: after exit, and after its pid is reused, it gives ESRCH.
        descriptor = os.open(path, os.O_RDONLY)
        if may_keep(descriptor) and self.start_of(process.pid) == process.start:
            return RssProbe(partial(os.pread, descriptor, 128, 0), partial(os.close, descriptor))
        os.close(descriptor)
        return RssProbe(read_anew)

    def rss_of(self, value: bytes) -> int:
        # 9412 6120 2310 1 0 4180 0: size, resident and so on, in pages. All zeros once it has exited.
        size, resident, _ = value.split(maxsplit=2)
        return max(int(resident) * PAGE, 1) if int(size) else 0

    def measure(self, process: Process, figure: Figure, marker: re.Pattern[str] | None) -> Any:
        folder = f"{self.root}/{process.pid}"
        if figure == "smaps":
            return self._smaps(folder)
        if figure == "swap":
            return _kilobytes(b"VmSwap", _read(f"{folder}/status", 16384))
        if figure == "fds":
            return len(os.listdir(f"{folder}/fd"))
        stat = self._stat(process.pid)[1]
        if figure == "threads":
            return int(stat[_THREADS])
        if figure == "cpu_time":
            return (int(stat[_UTIME]) + int(stat[_STIME])) / TICKS
        return inspect(folder, marker, int(stat[_CAUGHT]), int(stat[_IGNORED]), int(stat[_THREADS]))

    def _smaps(self, folder: str) -> Smaps:
        rollup = f"{folder}/smaps_rollup"
        with open(rollup if os.path.exists(rollup) else f"{folder}/smaps", "rb") as file:
            text = file.read()
        if not text:
            raise ProcessLookupError
        private = _kilobytes(b"Private_(?:Clean|Dirty|Hugetlb)", text)
        return Smaps(_kilobytes(b"Pss", text), private, _kilobytes(b"SwapPss", text), _kilobytes(b"Rss", text))

    def memory_limit(self, pids: Collection[int]) -> int | None:
        limit = cgroups.memory_limit(self.root, pids)
        return limit and min(limit, _kilobytes(b"MemTotal", _read(f"{self.root}/meminfo")))
