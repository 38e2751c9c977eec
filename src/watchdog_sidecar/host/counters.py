"""Reads the counter files (docs/counter-file.md)."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote
from zlib import crc32

from watchdog_sidecar import protocol
from watchdog_sidecar.host.files import keep_open, read_small, written_in_life_of
from watchdog_sidecar.messages.readings import Process, Reading, Report

_TORN_READ_TRIES = 3


def parse_report(content: bytes) -> tuple[Report, int | None] | None:
    """The report and its writer's start ticks. None for an empty, torn or foreign line."""
    line = content.partition(b"\n")[0].strip()
    body, summed, checksum = line.rpartition(b" sum=")
    if summed and checksum != b"%08x" % crc32(body):
        return None
    count, *words = line.decode(errors="replace").split() or [""]
    fields = dict(word.partition("=")[::2] for word in words)
    try:
        report = Report(
            jobs=_number(count),
            busy=_number(fields["busy"]) if "busy" in fields else None,
            since=_number(fields["since"]) / 1000 if "since" in fields else None,
            job=unquote(fields.get("job", ""))[: protocol.MAX_NAME_CHARS],
            ready=fields["ready"] == "1" if "ready" in fields else None,
            draining=fields.get("draining") == "1",
            adapter=fields.get("adapter", ""),
            gc_runs=_number(fields.get("gc_runs", "0")),
            gc_seconds=_number(fields.get("gc_ms", "0")) / 1000,
            kept=fields.get("kept", ""),
            drains=fields.get("drains") != "0",
        )
        return report, _number(fields["start"]) if "start" in fields else None
    except ValueError:
        return None


def _number(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise ValueError(text)
    return int(text)


@dataclass(slots=True)
class _File:
    name: int
    inode: int = -1  # once it is known to be this process's own
    content: bytes | None = None
    descriptor: int | None = None  # kept for a writer that works in place, since opening costs five reads
    complained: bool = False

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.descriptor = None


class Counters:
    def __init__(self, folder: str, complain: Callable[[int, str], bool]) -> None:
        self.folder = folder
        self.names: dict[int, int] = {}  # with their inodes
        self.files: dict[int, _File] = {}
        self._complain = complain
        self._listed: int | None = None

    def refresh(self) -> None:
        try:
            changed_at = os.stat(self.folder).st_mtime_ns
            if changed_at == self._listed:
                return
            with os.scandir(self.folder) as entries:
                self.names = {int(entry.name): entry.inode() for entry in entries if entry.name.isdecimal()}
            # A second change within the same tick of the clock would leave the time as it is.
            self._listed = changed_at if abs(time.time_ns() - changed_at) > 10**9 else None
        except OSError:
            self.names, self._listed = {}, None
        for file in self.files.values():
            if self.names.get(file.name) != file.inode:
                file.close()

    def read(self, process: Process, readings: list[Reading]) -> None:
        """Add a reading if the process's report has changed."""
        file = self.files.get(process.pid)
        if file and file.descriptor is not None:
            try:
                content = os.pread(file.descriptor, protocol.MAX_FILE_BYTES, 0)
            except OSError:
                content = b""
            if content == file.content:
                return
            if (parsed := parse_report(content)) and parsed[1] == process.start:
                file.content = content
                readings.append((process.pid, "report", parsed[0]))
                return
            file.close()
        name = process.inner_pid or process.pid
        if name not in self.names:
            if self.forget(process.pid) != -1:
                readings.append((process.pid, "report", None))
            return
        file = file or self.files.setdefault(process.pid, _File(name))
        if why := self._open_and_read(process, file, readings):
            message = f"ignoring the counter file of {process.pid}: it {why}"
            file.complained = file.complained or self._complain(process.pid, message)

    def _open_and_read(self, process: Process, file: _File, readings: list[Reading]) -> str | None:
        """Returns what is wrong with the file, if that is worth telling."""
        path = f"{self.folder}/{file.name}"
        for _ in range(_TORN_READ_TRIES):
            try:
                status, content = read_small(path, protocol.MAX_FILE_BYTES)
            except OSError as error:
                unfit = error.errno in (errno.ELOOP, errno.ENXIO, errno.EACCES)
                return "is not a regular file that the watchdog may read" if unfit else None
            if content is None:
                return "is not a regular file of at most 4,096 bytes"
            if content == file.content:
                return None
            if status.st_uid != process.uid:
                return f"belongs to uid {status.st_uid}, not to uid {process.uid}"
            if parsed := parse_report(content):
                break
        else:
            return None
        report, start = parsed
        if start is None and process.inner_pid:
            return "has no `start` field, which a nested PID namespace needs"
        if start == process.start or (
            start is None and (status.st_ino == file.inode or written_in_life_of(process, status))
        ):
            file.inode, file.content = status.st_ino, content
            readings.append((process.pid, "report", report))
            if start is not None and b" sum=" in content:
                file.descriptor = keep_open(path, status)
        return None

    def repeat(self, pid: int) -> None:
        """Pass the next report on, even if it has not changed."""
        if file := self.files.get(pid):
            file.content = None

    def forget(self, pid: int) -> int:
        """Returns the inode of the process's own file, or -1."""
        file = self.files.pop(pid, None) or _File(pid)
        file.close()
        return file.inode

    def remove(self, process: Process, inode: int) -> None:
        path = f"{self.folder}/{process.inner_pid or process.pid}"
        with suppress(OSError):
            if os.lstat(path).st_ino == inode:
                os.unlink(path)
