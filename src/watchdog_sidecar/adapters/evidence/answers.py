"""Puts each answer together. It is imported at the first question, so a worker that is never asked pays nothing."""

import json
from time import monotonic, thread_time
from typing import Any, Protocol

from watchdog_sidecar.adapters import heap
from watchdog_sidecar.adapters.evidence import stacks
from watchdog_sidecar.adapters.evidence.holders import largest_holders
from watchdog_sidecar.adapters.evidence.walk import Walk

_WALK_SECONDS = 2.0


class Asked(Protocol):
    fresh: dict[str, int]
    is_exiting: bool


def answer_to(question: str, asked: Asked, greenlet: Any) -> bytes:
    """`greenlet` is the one that the question interrupted, if the app has any."""
    began, cpu_before = monotonic(), thread_time()
    answer: dict[str, Any]
    if question == "trim":
        answer = {"freed": heap.trim()}
    else:
        answer = {"stacks": stacks.all_stacks(greenlet), "memory": heap.make_up(), "fresh": asked.fresh}
    if question == "holders":
        now, fresh = (one["objects"] + one["buffers"] for one in (answer["memory"], asked.fresh))
        # The walk may stop once it has found 80% of the worker's growth. It must also have found twice a fresh worker's
        # heap, so that data from start-up is not taken for the leak.
        walk = Walk(
            lambda: asked.is_exiting or monotonic() > began + _WALK_SECONDS, max(0.8 * (now - fresh), 2 * fresh)
        )
        answer |= {"walk": "whole" if walk.run() else "cut", "holders": largest_holders(walk)}
    return json.dumps({"to": question, "at": began, "seconds": thread_time() - cpu_before, **answer}).encode() + b"\n"
