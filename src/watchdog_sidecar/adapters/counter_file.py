"""This process's files in the counter folder. Their methods raise OSError if it is missing, full or read-only."""

import fcntl
import os
import sys
from contextlib import suppress
from mmap import mmap

from watchdog_sidecar import protocol

# An app may close every descriptor, and then get our descriptor's number for a file of its own. To detect that, our
# file is left at this unlikely position, which `pwrite` never moves. Checking the position is quicker than checking the
# inode.
_OUR_POSITION = 0x77646F67
_F_GET_SEALS = 1034  # Pythons that are built for an old C library lack the name


class AnswerFile:
    def __init__(self) -> None:
        self.descriptor = -1
        self._status: os.stat_result | None = None

    def exists(self) -> bool:
        with suppress(OSError):
            return self._descriptor_is_ours() and os.fstat(self.descriptor).st_nlink > 0
        return False

    def create(self) -> None:
        self.descriptor = _create(protocol.beside(_own_path(), protocol.ANSWERS), os.O_APPEND)
        self._status = os.fstat(self.descriptor)

    def append(self, line: bytes) -> None:
        if self._descriptor_is_ours():
            if os.fstat(self.descriptor).st_size > protocol.MAX_ANSWERS_BYTES // 4:
                os.ftruncate(self.descriptor, 0)
            os.write(self.descriptor, line)

    def close(self) -> None:
        if self._descriptor_is_ours():
            os.close(self.descriptor)
        self.descriptor = -1

    def _descriptor_is_ours(self) -> bool:
        with suppress(OSError):
            return self._status is not None and os.path.samestat(os.fstat(self.descriptor), self._status)
        return False


class CounterFile:
    """For a writer that may replace its line many thousands of times a second."""

    def __init__(self) -> None:
        # The file's memory mapping, for writes without a system call. Empty if the file is not mapped.
        self.memory: mmap | bytearray = bytearray()
        self._fd = -1
        self._may_map = False
        self._abandoned: list[object] = []

    def write(self, line: bytes) -> None:
        if not self._descriptor_is_ours():
            if self._fd < 0:
                return
            self.ensure_exists()
        try:
            os.pwrite(self._fd, line, 0)
            # Map only after a real write has allocated the page. Otherwise a full tmpfs would cause SIGBUS.
            if self._may_map and len(line) > len(self.memory):
                self.memory = mmap(self._fd, 0)
        except (OSError, ValueError):
            self.memory = bytearray()
            raise

    def ensure_exists(self) -> None:
        path = _own_path()
        with suppress(OSError):
            if self._descriptor_is_ours() and os.path.samestat(os.fstat(self._fd), os.lstat(path)):
                return
        self.close()
        self._fd = _create(path)
        os.lseek(self._fd, _OUR_POSITION, os.SEEK_SET)
        self._may_map = _is_in_memory(self._fd)

    def close(self) -> None:
        if self._descriptor_is_ours():
            with suppress(OSError):
                os.close(self._fd)
        elif self.memory:  # dropping the mapping would close its own descriptor, which the app may have reused
            self._abandoned.append(self.memory)
        self._fd, self.memory = -1, bytearray()

    def _descriptor_is_ours(self) -> bool:
        try:
            return os.lseek(self._fd, 0, os.SEEK_CUR) == _OUR_POSITION
        except OSError:
            return False


def is_sampling_off() -> bool:
    return os.path.lexists(protocol.beside(_own_path(), protocol.NO_SAMPLING))


def _own_path() -> str:
    return os.path.join(protocol.counter_dir(), str(os.getpid()))


def _create(path: str, flags: int = 0) -> int:
    protocol.make_counter_dir(os.path.dirname(path))
    with suppress(FileNotFoundError):
        os.unlink(path)
    # O_EXCL: in a folder that every user can write to, never follow what someone else put there.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | flags, 0o644)
    os.fchmod(descriptor, 0o644)
    return descriptor


def _is_in_memory(descriptor: int) -> bool:
    """Whether the file is in a tmpfs, which is the only place where files have seals.

    Only such a file is safe to map: a mapped file on disk can raise SIGBUS when the disk fills up or fails.
    """
    try:
        return sys.platform == "linux" and fcntl.fcntl(descriptor, _F_GET_SEALS) >= 0
    except OSError:
        return False
