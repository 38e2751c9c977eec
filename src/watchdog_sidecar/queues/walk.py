"""A cursor that keeps its place in a list while others pop and push. step.lua is its other half."""

import json
import time
import uuid
from importlib.resources import files
from itertools import accumulate, pairwise

from watchdog_sidecar.queues.layout import Resque

_STEP = files("watchdog_sidecar.queues").joinpath("step.lua").read_text()

# These bound how long one step blocks Redis.
WINDOW_JOBS = 4000
WINDOW_BYTES = 1_000_000
WRITE_SECONDS = 0.015
REACH_JOBS = 20_000
# How many jobs behind the cursor are checked again, so that no job is skipped when two duplicates are confused.
CONTEXT_JOBS = 1000
PAUSE_SECONDS = 2
# Measured costs of moving one job. Redis keeps a list in nodes, and hops along them from the nearer end.
_MOVE_SECONDS = 4e-6
_HOP_SECONDS = 2.5e-9
_NODE_BYTES = 8192


class Walk:
    """`window` holds the payloads from index `cursor` on, as they were at the last step."""

    def __init__(self, resque: Resque, source: str, target: str = "") -> None:
        self._resque = resque
        self._source = source
        self._target = target
        self._mark = f"watchdog:{uuid.uuid4()}"
        self._context: list[bytes] = []
        self._window_jobs = WINDOW_JOBS
        self._stepped_at = 0.0
        self.window: list[bytes] = []
        self.cursor = self.length = self.moved = 0
        self.advance({})

    @property
    def at_tail(self) -> bool:
        return self.cursor + len(self.window) >= self.length

    def advance(self, moves: dict[int, bytes]) -> int | None:
        """Move some of the window's jobs, given as {offset: new payload} in order, and read on.

        Returns how many of the window's jobs are dealt with; the rest begin the next window.
        None means that the window was gone: nothing moved, and the walk is back at the head.
        """
        window = self.window
        # A window whose last job is unique cannot overlap a copy of itself. So if it is long, it needs no context.
        context = [] if len(window) > CONTEXT_JOBS and window.count(window[-1]) == 1 else self._context
        keys = [self._resque.key(self._source)]
        if moves:
            keys += [self._resque.key(self._target), self._resque.names_key]
        settings = {
            "run": len(context) + len(window),
            "after": self.cursor + len(window),
            "length": self.length,
            "places": [len(context) + offset + 1 for offset in moves],
            "target": self._target,
            "mark": self._mark,
            "window": self._window_jobs,
            "bytes": WINDOW_BYTES,
            "seconds": WRITE_SECONDS,
            "most_moves": self._most_moves(),
            "client_time": time.time(),
            "trusted_until": self._stepped_at + PAUSE_SECONDS,
            # Jobs to read at once: few until they are known to be small.
            "chunk": min(len(window) // 4 + 4, 200),
            "reach": REACH_JOBS,
            "reach_bytes": 8 * WINDOW_BYTES,
        }
        done, moved, self.cursor, self.length, now, joined, sizes = self._resque.call(
            "EVAL", _STEP, len(keys), *keys, json.dumps(settings), *context, *window, *moves.values(), keys=keys
        )
        payloads, ends = b"".join(joined), accumulate(json.loads(sizes), initial=0)
        self.window = [payloads[start:end] for start, end in pairwise(ends)]
        self.moved += moved
        self._stepped_at = float(now)
        if not done:
            self._context = []
            return None
        passed: int = done - len(context)
        kept = self._context + [payload for offset, payload in enumerate(window[:passed]) if offset not in moves]
        self._context = _last(kept, min(CONTEXT_JOBS, self.cursor))
        # Shrink the window after a step that ran out of time, or most of it would be read again and again.
        self._window_jobs = min(2 * passed, WINDOW_JOBS)
        return passed

    def _most_moves(self) -> int:
        """Estimate how many moves fit in WRITE_SECONDS, since newer Redis stops its clock during a script."""
        job_bytes = sum(map(len, self.window)) / max(len(self.window), 1)
        hops = min(self.cursor, self.length - self.cursor) * min(job_bytes / _NODE_BYTES, 1)
        return max(32, int(WRITE_SECONDS / (_MOVE_SECONDS + hops * _HOP_SECONDS)))


def _last(payloads: list[bytes], count: int) -> list[bytes]:
    payloads = payloads[max(len(payloads) - count, 0) :]
    while len(payloads) > 1 and sum(map(len, payloads)) > WINDOW_BYTES:
        payloads = payloads[len(payloads) // 2 :]
    return payloads
