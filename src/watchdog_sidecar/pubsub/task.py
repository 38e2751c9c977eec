"""One run of the command, from its start until the last process of its group has gone."""

import logging
import os
import signal
import tempfile
from contextlib import suppress
from typing import IO

import psutil

from watchdog_sidecar.adapters.pubsub.message import Message
from watchdog_sidecar.pubsub.environment import message_variables
from watchdog_sidecar.pubsub.settings import Settings

log = logging.getLogger(__name__)

_LINGER_SECONDS = 1  # for the likes of `exec > >(tee ...)`, which end just after the command does
_POLL_SECONDS = 0.02  # poll for leftover processes, since only our own children send us SIGCHLD


def open_log(settings: Settings, slot: int) -> IO[bytes]:
    path = os.path.join(settings.log_dir, f"task{slot}.log")
    with suppress(FileNotFoundError):
        if os.stat(path).st_size > settings.max_log_bytes:
            os.replace(path, f"{path}.prev")
    return open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o644))


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # some builds for Linux lack it too
        return open(os.memfd_create("message"), "w+b")
    return tempfile.TemporaryFile()


class Task:
    def __init__(
        self, settings: Settings, slot: int, message: Message, environment: dict[bytes, bytes], now: float
    ) -> None:
        self.message = message
        self.started = now
        self.failure: str | None = None
        self.interrupted = False
        self._settings = settings
        self._exited = False
        self._group_ended = False  # once the group has ended, an unrelated process may get its number
        self._sent: signal.Signals | None = None
        self._deadline = now + settings.timeout
        self._strays: set[psutil.Process] = set()
        # A file, not a pipe: the command need not read it, and never gets half a message if we are killed.
        with _nameless_file() as data, open_log(settings, slot) as output:
            data.write(message.data)
            data.seek(0)
            streams = (data, output, output)
            self.pid = os.posix_spawn(
                settings.program,
                settings.command,
                environment | message_variables(message),
                file_actions=[(os.POSIX_SPAWN_DUP2, file.fileno(), fd) for fd, file in enumerate(streams)],
                setsid=True,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and children inherit that
            )
        message.data = b""

    @property
    def succeeded(self) -> bool:
        return self._exited and not self.failure

    def next_look(self, now: float) -> float:
        return now + _POLL_SECONDS if self._exited else self._deadline

    def exited(self, wait_status: int, now: float) -> None:
        already_ending = self._exited or self._sent
        self._exited = True
        if already_ending:
            return
        code = os.waitstatus_to_exitcode(wait_status)
        if code:
            self.failure = f"exit status {code}" if code > 0 else f"ended by signal {-code}"
            self._deadline = now if code < 0 else now + _LINGER_SECONDS

    def interrupt(self, now: float) -> None:
        if self._sent:
            return
        if not self._exited:
            self.interrupted = True
            self.failure = "interrupted"
        self._signal(signal.SIGTERM, now + self._settings.term_timeout)

    def advance(self, now: float) -> bool:
        """Send the signal that is due, if any, and return whether the task is over."""
        if self._exited and not self._has_survivors():
            return True
        if now < self._deadline:
            return False
        if self._sent is None:
            if self._exited:
                log.warning("message %s: the command left processes behind; sending TERM", self.message.id)
            else:
                self.failure = "timed out"
            self._signal(signal.SIGTERM, now + self._settings.term_timeout)
        elif self._sent is signal.SIGTERM:
            log.warning("message %s: group %d outlived TERM; sending KILL", self.message.id, self.pid)
            self._signal(signal.SIGKILL, now + _LINGER_SECONDS)
        else:
            return True  # only zombies that nobody reaps, and processes stuck in the kernel, outlast KILL
        return False

    def _has_survivors(self) -> bool:
        if not self._group_ended:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, 0)
                return True
            if self.failure:
                self._find_strays()
            self._group_ended = True
        return any(stray.is_running() for stray in self._strays)

    def _find_strays(self) -> None:
        """Find descendants outside the group. `timeout`, `setsid` and shells with job control make their own groups."""
        members = set(self._strays)
        for pid in () if self._group_ended else psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.pid:
                    members.add(psutil.Process(pid))
        for member in list(members):
            with suppress(psutil.Error):
                if member.parent() not in members:
                    members.update(member.children(recursive=True))
        self._strays = members

    def _signal(self, number: signal.Signals, deadline: float) -> None:
        self._sent, self._deadline = number, deadline
        self._find_strays()
        if not self._group_ended:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)
        for stray in self._strays:
            with suppress(OSError, psutil.Error):
                if os.getpgid(stray.pid) != self.pid:
                    stray.send_signal(number)
