"""Where each job is, and the other threads, tasks and greenlets. A frame is its file, line and function."""

import gc
import sys
from _thread import get_ident
from collections.abc import Iterable, Iterator
from time import monotonic
from types import FrameType
from typing import Any

from watchdog_sidecar.adapters.reporter import reporter

_MOST_JOBS, _MOST_OTHERS, _MOST_FRAMES = 8, 16, 40
_MOST_LOOKED_AT = 1000

Frames = tuple[tuple[str, int, str], ...]  # the innermost first


def all_stacks(greenlet: Any) -> list[dict[str, Any]]:
    threads = {thread: _outwards(frame) for thread, frame in sys._current_frames().items() if thread != get_ident()}
    of_jobs = []
    for token, name, since, thread in reporter.jobs()[:_MOST_JOBS]:
        frames = _awaiting(getattr(token, "task", None)) or threads.get(thread, ())
        of_jobs.append({"job": name, "seconds": max(monotonic() - since, 0), "frames": frames})
    # A job may be waiting for another thread or task, which then does its work.
    others = dict.fromkeys((*threads.values(), *map(_awaiting, tasks()[:_MOST_LOOKED_AT]), *_of_greenlets(greenlet)))
    shown = {(), *(job["frames"] for job in of_jobs)}
    return of_jobs + [{"frames": frames} for frames in others if frames not in shown][:_MOST_OTHERS]


def tasks() -> list[Any]:
    """The tasks of every asyncio loop that a request of this worker has run on."""
    asyncio = sys.modules.get("asyncio")
    return [task for loop in reporter.loops.copy() for task in asyncio.all_tasks(loop)] if asyncio else []


def _outwards(frame: FrameType | None) -> Frames:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return _described(frames)


def _awaiting(task: Any) -> Frames:
    """The frames in which a task is waiting. Empty for a running task, whose frames are on its thread's stack."""
    coroutine = task.get_coro() if task else None
    if getattr(coroutine, "cr_running", False):
        return ()
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = coroutine.cr_await  # type: ignore[union-attr]
    return _described(reversed(frames))


def _of_greenlets(interrupted: Any) -> Iterator[Frames]:
    """The stacks of greenlets, found through their common parent, the hub.

    Unlike listing all objects, `gc.get_referrers` does not write to the pages that a fork shares.
    """
    if interrupted is not None and (parent := interrupted.parent):
        kind = sys.modules["greenlet"].greenlet
        found = [one for one in gc.get_referrers(interrupted, parent) if issubclass(type(one), kind)]
        yield from (_outwards(one.gr_frame) for one in found[:_MOST_LOOKED_AT])


def _described(frames: Iterable[FrameType]) -> Frames:
    theirs = (one for one in frames if not str(one.f_globals.get("__name__")).startswith("watchdog_sidecar."))
    return tuple((one.f_code.co_filename, one.f_lineno or 0, one.f_code.co_name) for one in theirs)[:_MOST_FRAMES]
