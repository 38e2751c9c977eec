"""Which message runs next, how many to pull, and when a failed one comes back. No I/O and no clock."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import islice

from watchdog_sidecar.adapters.pubsub.message import Message

MAX_DELAY = 600  # the longest lease that Pub/Sub grants
MAX_WAITING = 256
MAX_WAIT_SECONDS = 10
_MAX_WAITING_BYTES = 16_000_000
_AHEAD_SECONDS = 0.25
_FAILURES_REMEMBERED = 10_000


def retry_delay(attempt: int, ran_for: float) -> int:
    # Wait at least as long as the task ran, so that a message that always times out cannot crowd out the others.
    return min(MAX_DELAY, max(1 << min(attempt - 1, 10), math.ceil(ran_for)))


class Backlog:
    """Holds about a quarter of a second of work: quick tasks need not wait for a Pull each, and messages
    for slow ones stay in Pub/Sub, where any worker can take them."""

    def __init__(self, prefetch: int = 0) -> None:
        self._prefetch = prefetch
        self._waiting: dict[Message, float] = {}  # with their times of arrival, oldest first
        self._busy_keys: set[str] = set()
        self._finish_times: deque[float] = deque(maxlen=MAX_WAITING)
        self._failures: OrderedDict[str, int] = OrderedDict()

    def add(self, message: Message, now: float) -> None:
        message.attempt = message.attempt or self._failures.get(message.id, 0) + 1
        self._waiting[message] = now

    def take(self) -> Message | None:
        """The oldest message whose ordering key is free. Call `finish` for it later."""
        message = next((m for m in self._waiting if m.ordering_key not in self._busy_keys), None)
        if message:
            del self._waiting[message]
            if message.ordering_key:
                self._busy_keys.add(message.ordering_key)
        return message

    def finish(self, message: Message, ran_for: float, now: float, *, acked: bool) -> None:
        self._busy_keys.discard(message.ordering_key)
        # Slow tasks that were started together also finish together, which is no sign of speed.
        # A message fetched ahead may have to be released, which uses up an attempt. So where attempts are limited,
        # speed is not counted.
        if ran_for < _AHEAD_SECONDS and not message.attempts_limited:
            self._finish_times.append(now)
        self._failures.pop(message.id, None)
        if not acked:
            self._failures[message.id] = message.attempt
            if len(self._failures) > _FAILURES_REMEMBERED:
                self._failures.popitem(last=False)

    def wanted(self, free_slots: int, now: float) -> int:
        """How many messages to pull now."""
        while self._finish_times and self._finish_times[0] < now - _AHEAD_SECONDS:
            self._finish_times.popleft()
        ahead = max(self._prefetch, len(self._finish_times))
        runnable = len(self._waiting)
        if self._busy_keys:
            runnable = sum(message.ordering_key not in self._busy_keys for message in self._waiting)
        if runnable > ahead // 2 or sum(len(m.data) for m in self._waiting) > _MAX_WAITING_BYTES:
            return 0
        room = max(MAX_WAITING, self._prefetch) - len(self._waiting)
        return max(0, min(free_slots + ahead - runnable, room))

    def remove(self, unwanted: Callable[[Message], bool]) -> list[Message]:
        messages = list(filter(unwanted, self._waiting))
        for message in messages:
            del self._waiting[message]
        return messages

    def remove_stale(self, now: float) -> list[Message]:
        """Remove messages that have waited too long behind slow tasks.

        Messages with an ordering key stay, since no other worker may run them.
        """
        cutoff = now - MAX_WAIT_SECONDS
        if next(iter(self._waiting.values()), now) >= cutoff:
            return []
        surplus = set(islice(self._waiting, self._prefetch, None))
        return self.remove(lambda m: m in surplus and not m.ordering_key and self._waiting[m] < cutoff)
