"""Pulls in the background, one call at a time, and rides out outages."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from watchdog_sidecar.adapters.pubsub.errors import LeaseLost, PubSubError, Refused
from watchdog_sidecar.adapters.pubsub.leases import Leases
from watchdog_sidecar.adapters.pubsub.message import Message
from watchdog_sidecar.adapters.pubsub.subscription import Subscription

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_ACKS_FIRST_SECONDS = 2.5
_CONFIRM_SECONDS = 1
_REMINDER_SECONDS = 60


class Puller:
    def __init__(self, subscription: Subscription, leases: Leases, wake: Callable[[], None]) -> None:
        self.busy = False
        self._subscription = subscription
        self._leases = leases
        self._wake = wake
        self._requests: SimpleQueue[int] = SimpleQueue()
        self._replies: SimpleQueue[list[Message] | Exception] = SimpleQueue()
        self._has_pulled = False
        self._complained_at: float | None = None
        threading.Thread(target=self._work, name="pubsub-puller", daemon=True).start()

    def ask(self, count: int) -> None:
        self.busy = True
        self._requests.put(count)

    def collect(self) -> list[Message]:
        """The messages that have arrived, now leased. Raises `Refused` if the first Pull was refused."""
        if self._replies.empty():
            return []
        self.busy = False
        reply = self._replies.get()
        if isinstance(reply, Exception):
            raise reply
        return [message for message in reply if self._leases.hold(message)]

    def close(self) -> None:
        self._requests.put(0)
        self._subscription.cancel_pull()

    def _work(self) -> None:
        while count := self._requests.get():
            try:
                self._replies.put(self._pull(count))
            except Exception as error:
                self._replies.put(error)
            self._wake()

    def _pull(self, count: int) -> list[Message]:
        if self._complained_at is not None:
            # Acks first, or Pub/Sub would hand back what was finished during the outage.
            self._leases.flush(_ACKS_FIRST_SECONDS)
        try:
            messages = self._subscription.pull(count)
        except PubSubError as error:
            if isinstance(error, Refused) and not self._has_pulled:
                raise
            if self._complained_at is None or time.monotonic() > self._complained_at + _REMINDER_SECONDS:
                self._complained_at = time.monotonic()
                log.warning("cannot pull, and will keep trying: %s", error)
            time.sleep(_RETRY_SECONDS)
            return []
        if self._complained_at is not None:
            log.info("pulling again")
        self._has_pulled, self._complained_at = True, None
        return self._still_ours(messages) if messages and self._subscription.exactly_once else messages

    def _still_ours(self, messages: list[Message]) -> list[Message]:
        """Drop messages whose lease ended on the way here, since they may be running elsewhere.

        A renewal finds them.
        """
        ack_ids = [message.ack_id for message in messages]
        errors = self._subscription.settle(ack_ids, self._leases.seconds, _CONFIRM_SECONDS)
        return [message for message in messages if not isinstance(errors.get(message.ack_id), LeaseLost)]
