"""Writes this process's counter file. Trouble with the file never reaches the job."""

import os
from _thread import RLock, get_ident
from collections.abc import Callable
from contextlib import suppress
from time import monotonic_ns
from typing import Any
from urllib.parse import quote
from zlib import crc32

from watchdog_sidecar import protocol
from watchdog_sidecar.adapters.counter_file import CounterFile
from watchdog_sidecar.adapters.leak_sampler import LeakSampler

_FILE_CHECK_NS = 1_000_000_000
# For this long after a real write, reports go to the file's mapping. Real writes keep the file's time current, and
# give it its size back if somebody has emptied it.
_MAPPED_NS = 10_000_000
_MAX_CACHED_NAMES = 512
_MAX_KEPT_BYTES = 1500  # the longest name fits, and the line stays within the file's limit


def encoded(name: str) -> str:
    return quote(str(name)[: protocol.MAX_NAME_CHARS], safe="/:<>{}", errors="replace")


def _kept_field(suspects: list[tuple[str, int, int]]) -> str:
    text = ",".join(f"{encoded(name)}:{kept}:{jobs}" for name, kept, jobs in suspects[: protocol.MAX_SUSPECTS])
    return text if len(text) <= _MAX_KEPT_BYTES else _kept_field(suspects[:-1])


def _start_field() -> bytes:
    try:
        with open("/proc/self/stat", "rb") as stat:
            return b" start=" + stat.read().rpartition(b")")[2].split()[19]
    except OSError:
        return b""


class Reporter:
    """The jobs of one process. Safe to call from threads, greenlets and signal handlers.

    `begin`, `end` and `_write` run for every job, and each call in them shows in benchmarks/reporter.py.
    """

    def __init__(self) -> None:
        self._file = CounterFile()
        self._name_fields: dict[str, bytes] = {}
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._file.close()
        self._lock = RLock()  # re-entrant, since a signal handler may report in the middle of a write
        self._done = self._writes = self._check_at = self._mapped_until = 0
        self._running: dict[object, tuple[int, bytes, str, int]] = {}  # oldest first: since, name field, name, thread
        self._fields: dict[str, int | str] = {}
        self._start = self._tail = b""
        self._sampler = LeakSampler()
        self.on_file_check: Callable[[], None] | None = None  # about once a second, while it reports
        self.loops: list[Any] = []  # the asyncio loops that run its jobs

    @property
    def busy(self) -> int:
        return len(self._running)

    @property
    def is_sampling(self) -> bool:
        """While the process grows, the leak sampler must hear of each job."""
        return self._sampler.watching

    def names(self) -> dict[object, str]:
        """The names of the jobs in progress, by token."""
        return {token: begun[2] for token, begun in self._running.copy().items()}

    def jobs(self) -> list[tuple[object, str, float, int]]:
        """The jobs in progress, oldest first, as (token, name, start time, thread)."""
        return [(token, name, since / 1000, thread) for token, (since, _, name, thread) in self._running.copy().items()]

    @property
    def has_reported(self) -> bool:
        return self._writes > 0

    @property
    def has_adapter(self) -> bool:
        return "adapter" in self._fields

    def announce(self, **fields: int | str) -> None:
        """Add fields, such as `ready=1`, to this report and all later ones. An empty one is left out."""
        with self._lock:
            self._fields.update(fields)
            self._check_at = self._mapped_until = 0
            self._write(monotonic_ns())

    def begin(self, name: str = "", token: object = None) -> object:
        """Report that a job has started, and return the token for `end`. The caller may bring its own."""
        now = monotonic_ns()
        if now >= self._sampler.wake_at and not self._running:
            self._sample_heap(now, name)
        if token is None:
            token = object()
        field = self._name_fields.get(name) or self._name_field(name)
        with self._lock:
            self._running[token] = now // 1_000_000, field, name, get_ident()
            self._write(now)
        return token

    def end(self, token: object) -> None:
        with self._lock:
            if not (begun := self._running.pop(token, None)):
                return
            self._done += 1
            self._write(monotonic_ns())
        if self._sampler.watching:
            self._sampler.job_ended(begun[2], self._done, len(self._running))

    def rename(self, token: object, name: str) -> None:
        with self._lock:
            if begun := self._running.get(token):
                self._running[token] = begun[0], self._name_fields.get(name) or self._name_field(name), name, begun[3]
                self._write(monotonic_ns())

    def end_several(self, token: object, jobs: int) -> None:
        """End a reported job that stood for several, and add `jobs` to the count."""
        with self._lock:
            if self._running.pop(token, None):
                self._done += jobs
                self._write(monotonic_ns())

    def tell_sampler(self, name: str) -> None:
        """Tell the leak sampler that a job has ended, when `end_several` is going to count that job."""
        self._sampler.job_ended(name, self._done, running=1)

    def _sample_heap(self, now: int, name: str) -> None:
        sampler, suspects = self._sampler, self._sampler.suspects
        sampler.between_jobs(now, self._done, name)  # not under the lock, since it takes a while
        if sampler.suspects != suspects:
            self.announce(kept=_kept_field(sampler.suspects))

    def _name_field(self, name: str) -> bytes:
        if not name:
            return b""
        if len(self._name_fields) >= _MAX_CACHED_NAMES:
            self._name_fields.clear()
        return self._name_fields.setdefault(name, f" job={encoded(name)}".encode())

    def _write(self, now: int) -> None:
        self._writes = mine = self._writes + 1
        if now >= self._check_at:
            self._check_file(now)
        running = self._running
        for since, field, _, _ in running.values():  # only the first, which is the oldest
            line = b"%d busy=%d since=%d%b%b" % (self._done, len(running), since, field, self._tail)
            break
        else:
            line = b"%d busy=0%b" % (self._done, self._tail)
        line = b"%b sum=%08x\n" % (line, crc32(line))
        memory, size = self._file.memory, len(line)
        if now < self._mapped_until and size <= len(memory):
            memory[:size] = line
        else:
            self._mapped_until = now + _MAPPED_NS
            try:
                self._file.write(line)
            except (OSError, ValueError):
                return
        if self._writes != mine:  # a signal handler reported meanwhile, and this line may have replaced its newer one
            self._check_at = 0
            self._write(now)

    def _check_file(self, now: int) -> None:
        self._check_at = now + _FILE_CHECK_NS
        fields = "".join(f" {key}={value}" for key, value in self._fields.copy().items() if value != "")
        self._start = self._start or _start_field()
        self._tail = self._start + fields.encode()
        with suppress(OSError):
            self._file.ensure_exists()
            if self.on_file_check:
                self.on_file_check()


reporter = Reporter()
