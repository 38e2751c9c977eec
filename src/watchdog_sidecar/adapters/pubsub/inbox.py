"""A subscription as a worker's loop sees it. Only `leases` may be used from other threads."""

from collections.abc import Callable

from watchdog_sidecar.adapters.asking import listen_for_questions
from watchdog_sidecar.adapters.pubsub.backlog import Backlog
from watchdog_sidecar.adapters.pubsub.errors import PubSubError
from watchdog_sidecar.adapters.pubsub.leases import Leases
from watchdog_sidecar.adapters.pubsub.message import Message
from watchdog_sidecar.adapters.pubsub.puller import Puller
from watchdog_sidecar.adapters.pubsub.subscription import EMULATOR_PULL_SECONDS, Subscription
from watchdog_sidecar.adapters.reporter import reporter

_LAST_PULL_SECONDS = EMULATOR_PULL_SECONDS + 0.5
_LAST_ACKS_SECONDS = 15


class Inbox:
    def __init__(self, subscription: Subscription, wake: Callable[[], None], prefetch: int = 0) -> None:
        """`wake` is called, from another thread, when `collect` has something to do."""
        self.leases = Leases(subscription, subscription.check())
        self.draining = False
        self._puller = Puller(subscription, self.leases, wake)
        self._backlog = Backlog(prefetch)
        self._abandon_pull_at = 0.0
        listen_for_questions()
        reporter.announce(adapter="pubsub", ready=1, draining=0)

    def collect(self, now: float) -> None:
        for message in self._puller.collect():
            self._backlog.add(message, now)
        if self.draining:
            # A release would use up one of a message's limited attempts. So such a message stays, to run if a slot is
            # free now.
            self._release(self._backlog.remove(lambda message: not message.attempts_limited))

    def take(self, now: float) -> Message | None:
        """The next message to run. Settle it with `leases`, and call `finish`."""
        while (message := self._backlog.take()) and message.lease_lost:
            self.leases.release(message)
            self.finish(message, 0, now, acked=False)
        return message

    def refill(self, free_slots: int, now: float) -> None:
        self._release(self._backlog.remove(lambda _: True) if self.draining else self._backlog.remove_stale(now))
        if not self.draining and not self._puller.busy and (count := self._backlog.wanted(free_slots, now)):
            self._puller.ask(count)

    def finish(self, message: Message, ran_for: float, now: float, *, acked: bool) -> None:
        self._backlog.finish(message, ran_for, now, acked=acked)
        if message.ordering_key and not acked:  # later messages with this key must not overtake the failed one
            self._release(self._backlog.remove(lambda other: other.ordering_key == message.ordering_key))

    def drain(self, now: float) -> None:
        if not self.draining:
            self.draining = True
            self._abandon_pull_at = now + _LAST_PULL_SECONDS
            reporter.announce(draining=1)

    def drained(self, now: float) -> bool:
        """The last Pull is waited for, since what it brings would otherwise stay leased to nobody."""
        return self.draining and (not self._puller.busy or now > self._abandon_pull_at)

    def close(self) -> None:
        self._puller.close()
        if unsent := self.leases.close(_LAST_ACKS_SECONDS):
            raise PubSubError(f"gave up sending {unsent} acks and nacks; those messages will come again")

    def _release(self, messages: list[Message]) -> None:
        for message in messages:
            self.leases.release(message)
