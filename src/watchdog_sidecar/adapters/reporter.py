"""Writes this process's counter file. Trouble with the file never reaches the job."""

import os
from _thread import RLock
from contextlib import suppress
from time import monotonic_ns
from urllib.parse import quote
from zlib import crc32

from watchdog_sidecar import protocol
from watchdog_sidecar.adapters.detective import Detective

_FILE_CHECK_NS = 1_000_000_000
_MAX_CACHED_NAMES = 512
_MAX_KEPT_BYTES = 1500  # the longest name fits, and the line stays within the file's limit


def _encoded(name: str) -> str:
    return quote(str(name)[: protocol.MAX_NAME_CHARS], safe="/:<>{}", errors="replace")


def _kept_field(suspects: list[tuple[str, int, int]]) -> str:
    text = ",".join(f"{_encoded(name)}:{kept}:{jobs}" for name, kept, jobs in suspects[: protocol.MAX_SUSPECTS])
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
        self._fd = -1
        self._name_fields: dict[str, bytes] = {}
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._close()
        self._lock = RLock()  # re-entrant, since a signal handler may report in the middle of a write
        self._done = self._writes = self._check_at = 0
        self._running: dict[object, tuple[int, bytes, str]] = {}  # oldest first: since, name field, name
        self._fields: dict[str, int | str] = {}
        self._start = self._tail = b""
        self._detective = Detective()

    @property
    def busy(self) -> int:
        return len(self._running)

    def announce(self, **fields: int | str) -> None:
        """Add fields, such as `ready=1`, to this report and all later ones. An empty one is left out."""
        with self._lock:
            self._fields.update(fields)
            self._check_at = 0
            self._write(monotonic_ns())

    def begin(self, name: str = "") -> object:
        """Report that a job has started, and return the token for `end`."""
        now = monotonic_ns()
        if now >= self._detective.wake_at and not self._running:
            self._investigate(now, name)
        token, field = object(), self._name_fields.get(name) or self._name_field(name)
        with self._lock:
            self._running[token] = now // 1_000_000, field, name
            self._write(now)
        return token

    def end(self, token: object, name: str | None = None) -> None:
        """Report that a job is over. `name` is for jobs, such as routed requests, that are named late."""
        with self._lock:
            if not (begun := self._running.pop(token, None)):
                return
            self._done += 1
            self._write(monotonic_ns())
        if self._detective.watching:
            self._detective.job_ended(name or begun[2], self._done, len(self._running))

    def _investigate(self, now: int, name: str) -> None:
        detective, suspects = self._detective, self._detective.suspects
        detective.between_jobs(now, self._done, name)  # not under the lock, since it may run the app's finalizers
        if detective.suspects != suspects:
            self.announce(kept=_kept_field(detective.suspects))

    def _name_field(self, name: str) -> bytes:
        if not name:
            return b""
        if len(self._name_fields) >= _MAX_CACHED_NAMES:
            self._name_fields.clear()
        return self._name_fields.setdefault(name, f" job={_encoded(name)}".encode())

    def _write(self, now: int) -> None:
        self._writes = mine = self._writes + 1
        try:
            if now >= self._check_at:
                self._check_at = now + _FILE_CHECK_NS
                self._set_tail()
                self._ensure_file()
            running = self._running
            for since, field, _ in running.values():
                line = b"%d busy=%d since=%d%b%b" % (self._done, len(running), since, field, self._tail)
                break
            else:
                line = b"%d busy=0%b" % (self._done, self._tail)
            os.pwrite(self._fd, b"%b sum=%08x\n" % (line, crc32(line)), 0)
        except OSError:
            return
        if self._writes != mine:  # a signal handler reported meanwhile, and this line may have replaced its newer one
            self._check_at = 0
            self._write(now)

    def _set_tail(self) -> None:
        fields = "".join(f" {key}={value}" for key, value in self._fields.copy().items() if value != "")
        self._start = self._start or _start_field()
        self._tail = self._start + fields.encode()

    def _ensure_file(self) -> None:
        path = os.path.join(protocol.counter_dir(), str(os.getpid()))
        with suppress(OSError):
            if os.path.samestat(os.fstat(self._fd), os.lstat(path)):
                return
        self._close()
        protocol.make_counter_dir(os.path.dirname(path))
        with suppress(FileNotFoundError):
            os.unlink(path)
        # O_EXCL: in a folder that every user can write to, never follow what someone else put there.
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.fchmod(self._fd, 0o644)
        self._inode = os.fstat(self._fd)

    def _close(self) -> None:
        # An app that closes every descriptor may have given this number to a file of its own.
        with suppress(OSError):
            if self._fd >= 0 and os.path.samestat(os.fstat(self._fd), self._inode):
                os.close(self._fd)
        self._fd = -1


reporter = Reporter()


class job:
    """`with job("name"):` counts one job, and reports it as in progress while it runs."""

    __slots__ = ("_name", "_token")

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __enter__(self) -> None:
        self._token = reporter.begin(self._name)

    def __exit__(self, *_: object) -> None:
        reporter.end(self._token)
