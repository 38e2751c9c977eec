"""Reads the counter files (docs/counter-file.md)."""

import errno
import os
import re
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote
from zlib import crc32

from watchdog_sidecar import protocol
from watchdog_sidecar.host.files import keep_open, read_small, written_in_life_of
from watchdog_sidecar.messages.readings import REPORT, Process, Reading, Report

_TORN_READ_TRIES = 3
_FIELD = re.compile(r"\s(\w+)=(\S*)")
# The part of a line that changes with each job: `18204 busy=1 since=7310552 job=GET%20/cart`
_PER_JOB = re.compile(rb"(\d{1,18})(?: busy=\d+)?(?: since=(\d+))?(?: job=\S*)?")


def parse_report(content: bytes) -> tuple[Report, int | None] | None:
    """The report and its writer's start ticks. None for an empty, torn or foreign line."""
    line = content.partition(b"\n")[0].strip()
    body, summed, checksum = line.rpartition(b" sum=")
    if summed and checksum != b"%08x" % crc32(body):
        return None
    fields = dict(_FIELD.findall(text := line.decode(errors="replace")))
    get = fields.get
    try:
        report = Report(
            _number(text.split(None, 1)[0]),
            _number(fields["busy"]) if "busy" in fields else None,
            _number(fields["since"]) / 1000 if "since" in fields else None,
            unquote(get("job", ""))[: protocol.MAX_NAME_CHARS],
            fields["ready"] == "1" if "ready" in fields else None,
            get("draining") == "1",
            get("adapter", ""),
            _number(fields["gc_runs"]) if "gc_runs" in fields else 0,
            _number(fields["gc_ms"]) / 1000 if "gc_ms" in fields else 0.0,
            get("kept", ""),
            get("drains") != "0",
            get("asks", ""),
            unquote(get("why", ""))[: protocol.MAX_NAME_CHARS],
            _number(fields["master"]) if "master" in fields else None,
            replaced=get("replaced", ""),
            spares=get("spares") == "1",
            endless=_number(fields["endless"]) if "endless" in fields else 0,
            cut=_number(fields["cut"]) if "cut" in fields else 0,
            cut_job=unquote(get("cut_job", ""))[: protocol.MAX_NAME_CHARS],
        )
        return report, _number(fields["start"]) if "start" in fields else None
    except (ValueError, IndexError):
        return None


def _number(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise ValueError(text)
    return int(text)


def _remove(counter_file: str) -> None:
    for kind in (protocol.NO_SAMPLING, protocol.ANSWERS):
        with suppress(OSError):
            os.unlink(protocol.beside(counter_file, kind))
    os.unlink(counter_file)


@dataclass(slots=True)
class _File:
    name: int
    inode: int = -1  # set once the file is known to belong to this process
    content: bytes | None = None
    asks: str = ""  # the `asks` field of the last report
    refused: bytes | None = None  # the last content that had another owner than the process
    descriptor: int | None = None  # kept open if the writer updates in place, since an open costs five reads
    complained: bool = False
    image: int = 0  # the `Process.image` of the program that made the file
    outdated: bool = False  # the content is from a program that the process has since replaced by exec

    rest: bytes = b""  # the fields of the last report that do not change with each job
    since: bytes | None = None  # when the oldest job began, as of the last look
    has_long_job: bool = False  # the oldest job was also running at the look before
    untold_jobs: int = 0

    def is_news(self, content: bytes, slack: int) -> bool:
        """Whether a report must be passed on.

        A report is no news if it only adds short jobs, and its job count is below `slack`. A job that lasts from one
        look to the next is news, and so is its end.
        """
        if content == self.content:
            self.has_long_job = b" since=" in content
            return False
        if not slack or not self.content or not (per_job := _PER_JOB.match(content)):
            return True
        jobs, since, had_long_job = int(per_job[1]), per_job[2], self.has_long_job
        self.has_long_job, self.since = since is not None and since == self.since, since
        if had_long_job or self.has_long_job or jobs >= slack or not content.startswith(self.rest, per_job.end()):
            return True
        self.untold_jobs = jobs
        return False

    def take(self, content: bytes, report: Report) -> Report:
        self.content, self.outdated, self.asks = content, False, report.asks
        per_job = _PER_JOB.match(content)
        fields, checksum_key, _ = content[per_job.end() if per_job else 0 :].partition(b" sum=")
        self.rest = fields + checksum_key
        self.since = per_job[2] if per_job else None
        report.untold_jobs, self.untold_jobs = self.untold_jobs, 0
        return report

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.descriptor = None


class Counters:
    def __init__(self, folder: str, image_of: Callable[[int], int], complain: Callable[[int, str], bool]) -> None:
        self.folder = folder
        self.names: dict[int, int] = {}  # the pid in each counter file's name -> the file's inode
        self.files: dict[int, _File] = {}
        self._image_of, self._complain = image_of, complain
        self._listed: int | None = None
        self._left_behind: deque[_File] = deque(maxlen=10_000)  # files whose writers were seen to exit
        self._kept: set[int] = set()  # inodes of files without a writer that cannot or must not be removed
        self._shares_our_pids = False  # a report here has proved to be of a process that the watchdog sees

    def refresh(self) -> None:
        try:
            changed_at = os.stat(self.folder).st_mtime_ns
            if changed_at == self._listed:
                return
            with os.scandir(self.folder) as entries:
                self.names = {int(entry.name): entry.inode() for entry in entries if entry.name.isdecimal()}
            # A second change in the same clock tick would not move the mtime, so trust only an mtime over 1 s old.
            self._listed = changed_at if abs(time.time_ns() - changed_at) > 10**9 else None
        except OSError:
            self.names, self._listed = {}, None
        for file in self.files.values():
            if self.names.get(file.name) != file.inode:
                file.close()

    def read(self, process: Process, readings: list[Reading], slack: int = 0) -> None:
        """Add a reading if the process's report has changed. `slack` is as in `Slack.jobs`."""
        file = self.files.get(process.pid)
        if file and file.descriptor is not None:
            try:
                content = os.pread(file.descriptor, protocol.MAX_FILE_BYTES, 0)
            except OSError:
                content = b""
            if not file.is_news(content, slack):
                return
            if (parsed := parse_report(content)) and parsed[1] == process.start:
                readings.append((process.pid, REPORT, file.take(content, parsed[0])))
                return
            file.close()
        name = process.inner_pid or process.pid
        if name not in self.names:
            if self.forget(process.pid):
                readings.append((process.pid, REPORT, None))
            return
        file = file or self.files.setdefault(process.pid, _File(name))
        if why := self._open_and_read(process, file, readings, slack):
            message = f"ignoring the counter file of {process.pid}: it {why}"
            file.complained = file.complained or self._complain(process.pid, message)

    def _open_and_read(self, process: Process, file: _File, readings: list[Reading], slack: int) -> str | None:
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
            if not file.is_news(content, slack) or (file.outdated and content == file.refused):
                return None
            if status.st_uid != process.uid:
                if content != file.refused:
                    file.refused, file.image = content, self._image_of(process.pid)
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
            if status.st_ino != file.inode or file.outdated:
                file.image = self._image_of(process.pid)
            file.inode, self._shares_our_pids = status.st_ino, True
            readings.append((process.pid, REPORT, file.take(content, report)))
            if start is not None and b" sum=" in content:
                file.descriptor = keep_open(path, status)
        return None

    def path_of(self, process: Process) -> str:
        return f"{self.folder}/{process.inner_pid or process.pid}"

    def stop_sampling(self, process: Process) -> None:
        with suppress(OSError):  # O_EXCL follows no link
            os.close(
                os.open(protocol.beside(self.path_of(process), protocol.NO_SAMPLING), os.O_CREAT | os.O_EXCL, 0o644)
            )

    def asks_of(self, pid: int) -> str:
        return file.asks if (file := self.files.get(pid)) and not file.outdated else ""

    def repeat(self, pid: int) -> None:
        """Pass the next report on, even if it has not changed."""
        if (file := self.files.get(pid)) and not file.outdated:
            file.content = None

    def note_exec(self, old: Process, new: Process, readings: list[Reading]) -> None:
        """Drop a report from before an exec. Its pid and start time still match, but it describes the old program."""
        if (file := self.files.get(new.pid)) and file.image not in (0, new.image) and old.cmdline != new.cmdline:
            file.outdated = True
            readings.append((new.pid, REPORT, None))
        self.repeat(new.pid)

    def forget(self, pid: int) -> bool:
        """Stop following a process. Returns whether it had a counter file of its own."""
        if not (file := self.files.pop(pid, None)):
            return False
        file.close()
        if file.inode != -1:
            self._left_behind.append(file)
        return file.inode != -1

    def sweep(self, in_use: Collection[int], exists: Callable[[int], bool], unchanged_for: float) -> None:
        """Remove the files of processes that have exited, also of those that came and went between two scans."""
        while self._left_behind:
            file = self._left_behind.pop()
            with suppress(OSError):
                status, content = read_small(path := f"{self.folder}/{file.name}", protocol.MAX_FILE_BYTES)
                if (status.st_ino, content) == (file.inode, file.content):  # else its pid has a new owner
                    _remove(path)
        for name in self.names.keys() - in_use if self._shares_our_pids else ():
            if (inode := self.names[name]) in self._kept or exists(name):
                continue
            with suppress(OSError):
                self._kept.add(inode)
                status, content = read_small(path := f"{self.folder}/{name}", protocol.MAX_FILE_BYTES)
                # A bare number in a file that is named like a pid could be anybody's.
                if (parsed := parse_report(content or b"")) and parsed[1] is not None:
                    # Keep a recent file: its writer may be a new process in a nested PID namespace.
                    if abs(time.time() - status.st_mtime) > unchanged_for:
                        _remove(path)
                    self._kept.discard(inode)
        if self._kept:
            self._kept.intersection_update(self.names.values())
