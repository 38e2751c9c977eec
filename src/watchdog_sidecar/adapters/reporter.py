"""Writes this process's counter file. Trouble with the file never reaches the job."""

import os
from _thread import RLock
from contextlib import suppress
from functools import lru_cache
from time import monotonic_ns
from urllib.parse import quote
from zlib import crc32

from watchdog_sidecar import protocol

_FILE_CHECK_NS = 1_000_000_000


@lru_cache(maxsize=512)
def _name_field(name: str) -> bytes:
    text = quote(str(name)[: protocol.MAX_NAME_CHARS], safe="/:<>{}", errors="replace")
    return b" job=" + text.encode() if text else b""


def _start_field() -> bytes:
    try:
        with open("/proc/self/stat", "rb") as stat:
            return b" start=" + stat.read().rpartition(b")")[2].split()[19]
    except OSError:
        return b""


class Reporter:
    """The jobs of one process. Safe to call from threads, greenlets and signal handlers."""

    def __init__(self) -> None:
        self._fd = -1
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._close()
        self._lock = RLock()  # re-entrant, since a signal handler may announce in the middle of a write
        self._done = 0
        self._running: dict[object, tuple[int, str]] = {}
        self._fields: dict[str, int | str] = {}
        self._tail = b""
        self._check_at = 0

    @property
    def busy(self) -> int:
        return len(self._running)

    def announce(self, **fields: int | str) -> None:
        """Add fields, such as `ready=1`, to this report and all later ones."""
        with self._lock:
            self._fields.update(fields)
            self._tail = "".join(f" {key}={value}" for key, value in self._fields.items()).encode()
            self._check_at = 0
            self._write(monotonic_ns())

    def begin(self, name: str = "") -> object:
        """Report that a job has started, and return the token for `end`."""
        token = object()
        with self._lock:
            now = monotonic_ns()
            self._running[token] = (now // 1_000_000, name)
            self._write(now)
        return token

    def end(self, token: object, name: str | None = None) -> None:
        """Report that a job is over. `name` is for jobs, such as routed requests, that are named late."""
        with self._lock:
            if self._running.pop(token, None):
                self._done += 1
                self._write(monotonic_ns())

    def _write(self, now: int) -> None:
        try:
            if now >= self._check_at:
                self._check_at = now + _FILE_CHECK_NS
                self._ensure_file()
            tail = self._tail
            if self._running:
                since, name = next(iter(self._running.values()))
                state = b"%d busy=%d since=%d%b" % (self._done, len(self._running), since, _name_field(name))
            else:
                state = b"%d busy=0" % self._done
            line = state + self._start + tail
            os.pwrite(self._fd, b"%b sum=%08x\n" % (line, crc32(line)), 0)
            if tail is not self._tail:
                self._write(now)
        except OSError:
            pass

    def _ensure_file(self) -> None:
        path = os.path.join(protocol.counter_dir(), str(os.getpid()))
        self._start = _start_field()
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
