"""Answers the watchdog's questions, in the file beside the counter file (docs/counter-file.md#questions)."""

import atexit
import faulthandler
import os
import signal
import sys
from _thread import allocate_lock, start_new_thread
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from watchdog_sidecar.adapters.counter_file import AnswerFile
from watchdog_sidecar.adapters.heap import make_up
from watchdog_sidecar.adapters.reporter import reporter

_QUESTIONS = ("trim", "why", "holders")


class Answerer:
    """Each answer is worked out by a thread of its own, so that the app goes on meanwhile.

    A fork keeps the handlers and the file. So a job's own process answers in its worker's file.
    """

    def __init__(self) -> None:
        self.is_exiting = False
        self.fresh: dict[str, int] = {}
        self._file = AnswerFile()
        self._dump_signal = 0
        self._locks = {question: allocate_lock() for question in _QUESTIONS}
        os.register_at_fork(after_in_child=self._forget_threads)

    def listen(self, free_signals: Iterator[int]) -> list[str]:
        """Give each question a free signal, while any are left. Returns the entries for the report's `asks` field."""
        self._close_file()
        self.fresh, entries = make_up(), []
        for question, number in zip(_QUESTIONS, free_signals, strict=False):
            signal.signal(number, partial(self._on_signal, question))
            signal.siginterrupt(number, False)
            entries.append(f"{question}:{number}")
        if number := next(free_signals, 0):
            self._dump_signal = number
            signal.signal(number, partial(self._on_signal, "why"))  # for as long as there is no file to dump to
            signal.siginterrupt(number, False)
            entries.append(f"dump:{number}")
        reporter.on_file_check = self._keep_file
        return entries

    def _keep_file(self) -> None:
        """Keep the answer file open.

        faulthandler can dump without the GIL, but only to a descriptor opened beforehand.
        """
        if not self._file.exists():
            self._close_file()
            self._file.create()
            if self._dump_signal:
                faulthandler.register(self._dump_signal, self._file.descriptor, all_threads=True)

    def _close_file(self) -> None:
        if self._dump_signal:
            faulthandler.unregister(self._dump_signal)
        self._file.close()

    def _on_signal(self, question: str, *_: object) -> None:
        greenlet = getattr(sys.modules.get("greenlet"), "getcurrent", lambda: None)()
        with suppress(RuntimeError):  # no thread can be had
            start_new_thread(self._answer, (question, greenlet))

    def _answer(self, question: str, greenlet: Any) -> None:
        if not (lock := self._locks[question]).acquire(False):
            return
        atexit.register(self._stop)
        try:
            with suppress(Exception):  # the watchdog copes with a missing answer
                from watchdog_sidecar.adapters.evidence.answers import answer_to

                line = answer_to(question, self, greenlet)
                if reporter.on_file_check:  # unset in a forked job process, which writes to its worker's file
                    reporter.announce()  # a report creates the answer file again if it is gone
                self._file.append(line)
        finally:
            atexit.unregister(self._stop)
            lock.release()

    def _stop(self) -> None:
        """At exit, end a running heap walk and wait for its thread.

        Python never finalizes objects that a live thread refers to, so the app's open files would not be flushed.
        """
        self.is_exiting = True
        self._locks["holders"].acquire(timeout=1)

    def _forget_threads(self) -> None:
        self._locks = {question: allocate_lock() for question in _QUESTIONS}


answerer = Answerer()
