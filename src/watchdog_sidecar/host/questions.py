"""Puts a question to an adapter by a signal, and looks for the answer in the file beside its counter file."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

from watchdog_sidecar import protocol, records
from watchdog_sidecar.host.asking import signal_for
from watchdog_sidecar.host.counters import Counters
from watchdog_sidecar.host.files import read_small
from watchdog_sidecar.host.signals import Signaller
from watchdog_sidecar.messages.evidence import Frame, Reply, Stack
from watchdog_sidecar.messages.readings import DUMP, Failure, Figure, Process

_ANSWERED_WITHIN = 4.0
_FIRST_LOOK = 0.005
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.MULTILINE)


@dataclass(slots=True)
class _Open:
    process: Process
    worker: Process  # whose file holds the answer: the process itself, or the worker that forked it for a job
    question: Figure[Reply]
    asked_at: float
    before: bytes  # the file's content when the question was asked
    seen: bytes  # the file's content at the last look


class Questions:
    def __init__(
        self, counters: Counters, signaller: Signaller, answer: Callable[[Process, Figure[Any], Any], None]
    ) -> None:
        self.look_at = inf
        self._counters, self._signaller, self._answer = counters, signaller, answer
        self._open: list[_Open] = []

    def ask(self, process: Process, worker: Process, question: Figure[Reply], now: float) -> None:
        content, number = self._read(worker), signal_for(question.name, self._counters.asks_of(worker.pid))
        with suppress(OSError):
            if number and self._signaller.send(process, None, await_exit=False, ask=number) is None:
                self._open.append(_Open(process, worker, question, now, content, content))
                self.look_at = min(self.look_at, now + _FIRST_LOOK)
                return
        self._answer(process, question, Failure.UNREADABLE)

    def look(self, now: float) -> None:
        for one in self._open.copy():
            earlier, one.seen = one.seen, self._read(one.worker)
            new = one.seen.removeprefix(one.before)
            if one.question is DUMP and one.seen != earlier:
                new = b""  # a dump has no end mark, so it is read once it has stopped growing
            reply = _in_dump(new) if one.question is DUMP else _in_json(new, one.question.name)
            if reply or now > one.asked_at + _ANSWERED_WITHIN:
                self._open.remove(one)
                self._answer(one.process, one.question, reply or Failure.TIMED_OUT)
        self.look_at = min((now + _FIRST_LOOK + (now - one.asked_at) / 8 for one in self._open), default=inf)

    def _read(self, worker: Process) -> bytes:
        with suppress(OSError):
            status, content = read_small(
                protocol.beside(self._counters.path_of(worker), protocol.ANSWERS), protocol.MAX_ANSWERS_BYTES
            )
            if content and status.st_uid == worker.uid:
                return content
        return b""


def _in_json(lines: bytes, question: str) -> Reply | None:
    for line in lines.splitlines():
        with suppress(ValueError, TypeError, RecursionError):
            if (reply := records.read(Reply, json.loads(line))).to == question:
                return reply
    return None


def _in_dump(dump: bytes) -> Reply | None:
    """Parse a dump from Python's faulthandler, which has a paragraph for each thread."""
    threads = map(_DUMPED_FRAME.findall, dump.decode(errors="replace").split("\n\n"))
    stacks = [Stack(tuple(Frame(file, int(line), name) for file, line, name in found)) for found in threads if found]
    return Reply(DUMP.name, stacks=stacks) if stacks else None
