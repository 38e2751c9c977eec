"""Reads /proc directly, at a fraction of psutil's cost."""

import os
import re
import resource
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from watchdog_sidecar.host.cgroups import Cgroups
from watchdog_sidecar.host.files import may_keep
from watchdog_sidecar.host.holdings import read_held
from watchdog_sidecar.host.inspection import inspect
from watchdog_sidecar.host.inspection.activity import read_activity
from watchdog_sidecar.host.inspection.starters import read_starters
from watchdog_sidecar.host.pod_memory import PodMemory
from watchdog_sidecar.host.source import GONE, RssProbe
from watchdog_sidecar.host.systemd import restart_setting
from watchdog_sidecar.messages import readings
from watchdog_sidecar.messages.memory import Neighbour, OomKills
from watchdog_sidecar.messages.readings import Figure, Process, Smaps
from watchdog_sidecar.written_files import has_written_files

T = TypeVar("T")
TICKS = os.sysconf("SC_CLK_TCK")
PAGE = resource.getpagesize()
MAX_CMDLINE = 64 * 1024
_EXITING, _FORKED, _KERNEL_THREAD = 0x4, 0x40, 0x200000
_CPU_CLOCK = 2  # with a pid, the id that clock_getcpuclockid(3) gives; Python has no call for that

# 4127 (gunicorn: worke) S 4120 4120 4120 0 -1 4194368 ...
# The name may hold anything, so fields are counted from the last ")". These are proc(5)'s numbers, less 3.
_STATE, _PPID, _PGID, _SESSION, _FLAGS, _UTIME, _STIME = 0, 1, 2, 3, 6, 11, 12
_THREADS, _START, _RSS, _STACK, _IGNORED, _CAUGHT, _EXIT_SIGNAL = 17, 19, 21, 25, 30, 31, 35


def _read(path: str, limit: int = 4096) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, limit)
    finally:
        os.close(descriptor)


@lru_cache(maxsize=32, typed=True)
def _shared(value: T) -> T:
    """Return one shared copy of equal values, to save memory. Siblings have the same name, command line and more."""
    return value


def _cmdline(folder: str) -> str:
    return _read(f"{folder}/cmdline", MAX_CMDLINE).replace(b"\0", b" ").strip().decode(errors="replace")


def _cgroup(folder: str) -> str:
    return os.fsdecode(_read(f"{folder}/cgroup", 16384))


def _fields(folder: str) -> tuple[bytes, list[bytes]]:
    head, _, tail = _read(f"{folder}/stat").rpartition(b")")
    if not tail:
        raise ProcessLookupError
    return head.partition(b"(")[2], tail.split(None, _EXIT_SIGNAL + 1)


def _has_ended(fields: list[bytes]) -> bool:
    return fields[_STATE] in b"ZX" or bool(int(fields[_FLAGS]) & (_EXITING | _KERNEL_THREAD))


def _kilobytes(key: bytes, text: bytes) -> int:
    return 1024 * sum(map(int, re.findall(rb"^%b:\s+(\d+)" % key, text, re.M)))


class Procfs:
    def __init__(self, root: str = "/proc") -> None:
        self.root = root
        self._cgroups = Cgroups(root)
        self._pod = PodMemory(root, self._cgroups)
        self._loadavg = -1
        # Where a stack starts tells one exec from another only if the kernel draws it at random.
        self._stacks_differ = False
        with suppress(OSError):
            self._stacks_differ = _read(f"{root}/sys/kernel/randomize_va_space").strip() != b"0"
        with suppress(OSError, ValueError):
            self._trust_loadavg(os.open(f"{root}/loadavg", os.O_RDONLY))

    def _trust_loadavg(self, descriptor: int) -> None:
        # Sandboxes and lxcfs fake loadavg's last field, the newest pid. To test it, start a thread, which takes a pid,
        # and see whether the field follows.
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

    def _stat(self, pid: int) -> tuple[str, bytes, list[bytes]]:
        """The folder that shows the process's memory, its name, and the fields of its `stat`."""
        folder = f"{self.root}/{pid}"
        name, fields = _fields(folder)
        if fields[_EXIT_SIGNAL] == b"-1":  # a thread
            raise ProcessLookupError
        if not _has_ended(fields):
            return folder, name, fields
        # A process whose main thread has exited looks like a zombie, while its other threads run and hold memory.
        for thread in os.listdir(f"{folder}/task") if int(fields[_THREADS]) > 1 else ():
            with suppress(*GONE):
                if not _has_ended(own := _fields(task := f"{folder}/task/{thread}")[1]):
                    fields[_STACK] = own[_STACK]
                    return task, name, fields
        raise ProcessLookupError

    def start_of(self, pid: int) -> int | None:
        try:
            return int(self._stat(pid)[2][_START])
        except (*GONE, PermissionError):
            return None

    def cpu_time(self, pid: int) -> int | None:
        # Sandboxes that fake loadavg also count CPU time in whole ticks, which is too coarse to show an exec.
        try:
            return time.clock_gettime_ns(~pid << 3 | _CPU_CLOCK) if self._loadavg >= 0 else None
        except OSError:
            return None

    def glimpse(self, pid: int) -> tuple[int, bool, float, int] | None:
        try:
            stat = self._stat(pid)[2]
        except (*GONE, PermissionError):
            return None
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(stat[_START]) / TICKS
        return int(stat[_PPID]), bool(int(stat[_FLAGS]) & _FORKED), age, int(stat[_RSS]) * PAGE

    def image_of(self, pid: int) -> int:
        with suppress(OSError):
            return self._kinship(self._stat(pid)[2])[-1]
        return 0

    def describe(self, pid: int, details: Collection[str]) -> Process | None:
        folder = f"{self.root}/{pid}"
        try:
            # `stat` comes last, since the command line can take long, and the process may exec or exit meanwhile.
            cmdline = _cmdline(folder)
            status = _read(f"{folder}/status", 16384)
            living, name, stat = self._stat(pid)
            cmdline = cmdline or _cmdline(living)
            cgroup = _cgroup(living) if "cgroup" in details else ""
        except (*GONE, PermissionError):
            return None
        # Uid:    1000    1000    1000    1000
        # NSpid:  4127    7
        uid = status.partition(b"\nUid:")[2].split(maxsplit=2)[1]
        nested = status.partition(b"\nNSpid:")[2].partition(b"\n")[0].split()[1:]
        start, now = int(stat[_START]), time.monotonic()
        # Not /proc/uptime, which lxcfs fakes. Some sandboxes give every process a start of 0.
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - start / TICKS if start else 0
        ppid, pgid, session, forked, image = self._kinship(stat)
        title, inner_pid = name.decode(errors="replace"), int(nested[-1]) if nested else 0
        ppid, pgid, session, user = map(_shared, (ppid, pgid, session, int(uid)))
        title, cmdline, cgroup = map(_shared, (title, cmdline, cgroup))
        return Process(
            pid, start, now - age, ppid, pgid, session, user, title, cmdline, forked, image, inner_pid, cgroup
        )

    def _kinship(self, stat: list[bytes]) -> tuple[int, int, int, bool, int]:
        image = int(stat[_STACK]) if self._stacks_differ else 0
        return int(stat[_PPID]), int(stat[_PGID]), int(stat[_SESSION]), bool(int(stat[_FLAGS]) & _FORKED), image

    def has_changed(self, process: Process, details: Collection[str]) -> bool:
        folder = f"{self.root}/{process.pid}"
        if _cmdline(folder) != process.cmdline:
            return True
        if not details:
            return False
        if "kinship" in details or "name" in details:
            _, name, stat = self._stat(process.pid)
            known = process.ppid, process.pgid, process.session, process.forked, process.image
            if (int(stat[_START]), name.decode(errors="replace")) != (process.start, process.name):
                return True
            if self._kinship(stat) != known:
                return True
        if "cgroup" in details and _cgroup(folder) != process.cgroup:
            return True
        return "user" in details and os.stat(folder).st_uid != process.uid

    def rss_probe(self, process: Process) -> RssProbe:
        def read_anew() -> bytes:
            folder, _, stat = self._stat(process.pid)
            if int(stat[_START]) != process.start:
                raise ProcessLookupError
            return _read(f"{folder}/statm")

        # An open statm belongs to one process: after exit, and after its pid is reused, it gives ESRCH.
        folder = f"{self.root}/{process.pid}"
        descriptor = os.open(f"{folder}/statm", os.O_RDONLY)
        with suppress(OSError):
            living, _, stat = self._stat(process.pid)
            if living == folder and int(stat[_START]) == process.start and may_keep(descriptor):
                return RssProbe(partial(os.pread, descriptor, 128, 0), partial(os.close, descriptor))
        os.close(descriptor)
        return RssProbe(read_anew)

    def sizes_of(self, value: bytes) -> tuple[int, int]:
        # 9412 6120 2310 1 0 4180 0: size, resident, mapped and so on, in pages. All zeros once it has exited.
        size, resident, mapped, _ = value.split(maxsplit=3)
        return max(int(resident) * PAGE, 1) if int(size) else 0, int(mapped) * PAGE

    def measure(self, process: Process, figure: Figure[Any], marker: re.Pattern[str] | None) -> Any:
        if figure is readings.CGROUP:
            return self._pod.containment(process.pid)
        if figure is readings.NEIGHBOURS:
            return self._neighbours(process.pid)
        if figure is readings.RESTART:
            return restart_setting(self._cgroups.containment(process.pid).name.rpartition("/")[2])
        folder, _, stat = self._stat(process.pid)
        if figure is readings.STARTERS:
            return read_starters(folder, process)
        if figure is readings.UNDROPPABLE:
            return self._undroppable(folder)
        if figure is readings.HELD:
            return read_held(folder)
        if figure is readings.WRITES_FILES:
            return has_written_files(folder, process.inner_pid or process.pid)
        if figure is readings.SMAPS:
            return self._smaps(folder)
        if figure is readings.SWAP:
            return _kilobytes(b"VmSwap", _read(f"{folder}/status", 16384))
        if figure is readings.FDS:
            return len(os.listdir(f"{folder}/fd"))
        if figure is readings.THREADS:
            return int(stat[_THREADS])
        cpu_time = (int(stat[_UTIME]) + int(stat[_STIME])) / TICKS
        if figure is readings.CPU_TIME:
            return cpu_time
        if figure is readings.ACTIVITY:
            return read_activity(folder, cpu_time, int(stat[_RSS]) * PAGE)
        return inspect(folder, marker, int(stat[_CAUGHT]), int(stat[_IGNORED]), int(stat[_THREADS]))

    def _smaps(self, folder: str) -> Smaps:
        rollup = f"{folder}/smaps_rollup"
        with open(rollup if os.path.exists(rollup) else f"{folder}/smaps", "rb") as file:
            text = file.read()
        if not text:
            raise ProcessLookupError
        private = _kilobytes(b"Private_(?:Clean|Dirty|Hugetlb)", text)
        pss, swap_pss, rss, clean = (_kilobytes(key, text) for key in (b"Pss", b"SwapPss", b"Rss", b"Private_Clean"))
        mapped = rss - _kilobytes(b"Anonymous", text)
        return Smaps(pss, private, swap_pss, rss, clean, _kilobytes(b"Shared_Dirty", text), mapped)

    def _undroppable(self, folder: str) -> int:
        status = _read(f"{folder}/status", 16384)
        return _kilobytes(b"VmRSS", status) - _kilobytes(b"RssFile", status)

    def _neighbours(self, pid: int) -> tuple[Neighbour, ...]:
        found = []
        for other in self._cgroups.neighbours(pid):
            with suppress(OSError):
                folder, name, _ = self._stat(other)
                found.append(Neighbour(other, name.decode(errors="replace"), self._undroppable(folder)))
        return tuple(sorted(found, key=lambda neighbour: -neighbour.size)[:100])

    def new_oom_kills(self) -> dict[str, OomKills]:
        return self._cgroups.new_oom_kills()
