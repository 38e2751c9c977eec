"""The moves that the page has started. Each runs in a thread of its own, and outlives the tab that asked for it."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from redis import RedisError

from watchdog_sidecar.queues import text
from watchdog_sidecar.queues.errors import Refused, Unsettled
from watchdog_sidecar.queues.jobs import parse_args
from watchdog_sidecar.queues.layout import Resque
from watchdog_sidecar.queues.operations import Result, move

_LISTED = 5


class Request(NamedTuple):
    source: str
    target: str
    job_class: str
    args: str  # JSON


class _Stopped(Exception):
    pass


class Move:
    def __init__(self, request: Request, ended_before: int) -> None:
        self.request = request
        self.ended_before = ended_before  # how many moves had ended when this one began
        self.result = Result()  # so far
        self.over = threading.Event()
        self.number: int | None = None  # how many moves ended before this one did; None while it runs
        self.completed = False
        self.summary = ""
        self.remarks: list[str] = []


class Moves:
    """One confirmation makes one move, however often it is sent.

    A form carries the value that `ended`, the count of finished moves, had when the user was asked to confirm. The form
    belongs to any move of the same jobs that had not ended by then. It starts a new move only if there is no such move.
    """

    def __init__(self, resque: Resque, log: Callable[[str], None]) -> None:
        self.ended = 0
        self._resque = resque
        self._log = log
        self._moves: list[Move] = []
        self._lock = threading.Lock()
        self._stopping = False

    def answering(self, request: Request, ended: int) -> Move | None:
        alike = (move for move in self._moves if move.request == request)
        return next((move for move in alike if move.number is None or move.number >= ended), None)

    def running_on(self, source: str) -> Move | None:
        """The move that is running on this queue, if any.

        It keeps rearranging the queue, so nothing else can read it.
        """
        return next((move for move in self._moves if move.number is None and move.request.source == source), None)

    def latest(self) -> list[Move]:
        return self._moves[: -_LISTED - 1 : -1]

    def start_once(self, request: Request, ended: int) -> None:
        with self._lock:
            if not (self._stopping or self.answering(request, ended) or self.running_on(request.source)):
                self._moves.append(Move(request, self.ended))
                threading.Thread(target=self._run, args=(self._moves[-1],), daemon=True).start()

    def stop(self) -> None:
        """End each move after its current step, and wait for that."""
        with self._lock:
            self._stopping = True
        for running in self._moves:
            if running.number is None:
                self._log(f"Stopping the move from {running.request.source!r}.")
            running.over.wait()

    def _run(self, running: Move) -> None:
        source, target, job_class, args = running.request
        resque = self._resque

        def progress(result: Result) -> None:
            running.result = result
            if self._stopping and result.remaining:
                raise _Stopped("`watchdog queue web` was stopped")

        try:
            request = (resque.client, source, target, job_class, parse_args(args))
            result = move(*request, namespace=resque.namespace, progress=progress)
            running.summary, running.completed = text.moved(result, source, target), True
            running.remarks = text.remarks(result) + text.unattended(resque, target)
        except (Refused, Unsettled, RedisError, _Stopped) as error:
            running.summary = text.cut_short(text.failure(error), running.result, source, target)
        finally:
            with self._lock:
                running.number, self.ended = self.ended, self.ended + 1
            try:
                self._log(f"{text.selection(job_class, args)}: {running.summary}")
            finally:
                running.over.set()
