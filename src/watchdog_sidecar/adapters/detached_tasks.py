"""The asyncio tasks that outlive the response of the request that began them. A drain waits for these.

Marking tasks as they are made would slow every request. So only during a drain are they told apart from the tasks that
run for the app's whole life, by their age and their code.
"""

import asyncio
import dis
from collections.abc import Callable, Iterator
from functools import cache
from math import inf
from time import monotonic
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from watchdog_sidecar.adapters.reporter import reporter

TASK_SECONDS = 60  # a task is waited for until it is this old
_LOOK_EVERY = 10
# A task that begins in one of these modules serves a connection, and ends when the connection does.
_SERVERS = (
    *("uvicorn.", "hypercorn.", "gunicorn.", "granian.", "tornado.", "aiohttp.web_", "websockets."),
    *("asyncio.streams", "asyncio.locks", "asyncio.queues", "watchdog_sidecar."),
)


class DetachedTasks:
    def __init__(self, on_cut: Callable[[str], None]) -> None:
        self._on_cut = on_cut
        self._first_seen: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._awaited: dict[Any, str] = {}
        self._deadline = inf

    def watch(self, loop: asyncio.AbstractEventLoop) -> None:
        """Call this in the loop's thread, before the first request.

        A drain never waits for tasks that exist by then.
        """
        reporter.loops.append(loop)
        self._look(loop, seen_at=-inf)

    def report(self) -> None:
        """Report each task that is worth waiting for as a job in progress, which adds nothing to the count."""
        now = monotonic()
        self._deadline = min(self._deadline, now + TASK_SECONDS)  # since one task may begin another
        for task, name in list(self._awaited.items()):
            is_cut = not task.done() and not self._has_time(task, now)
            if is_cut:
                self._on_cut(name)
            if is_cut or task.done():
                del self._awaited[task]
                reporter.end_several(task, 0)
        for task in (task for loop in reporter.loops for task in asyncio.all_tasks(loop)):
            if task not in self._awaited and self._has_time(task, now) and (name := _name_if_it_ends(task)):
                self._awaited[task] = name
                reporter.begin(name, task)

    def _has_time(self, task: Any, now: float) -> bool:
        return now < min(self._first_seen.setdefault(task, now) + TASK_SECONDS, self._deadline)

    def _look(self, loop: asyncio.AbstractEventLoop, seen_at: float | None = None) -> None:
        for task in asyncio.all_tasks(loop):
            self._first_seen.setdefault(task, seen_at or monotonic())
        loop.call_later(_LOOK_EVERY, self._look, loop)


def _name_if_it_ends(task: Any) -> str:
    """A job name for the task, or "" if it belongs to the server or is inside a function that can never return."""
    frames = list(_frames(task.get_coro()))
    if not frames or frames[0].f_globals.get("__name__", "").startswith(_SERVERS):
        return ""
    return f"task {frames[0].f_code.co_name}" if all(_can_return(frame.f_code) for frame in frames) else ""


def _frames(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


@cache
def _can_return(code: CodeType) -> bool:
    return any(step.opname in ("RETURN_VALUE", "RETURN_CONST") for step in dis.get_instructions(code))
