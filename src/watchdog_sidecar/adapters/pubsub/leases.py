"""Keeps the messages in hand leased, and tells Pub/Sub what became of each."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from watchdog_sidecar.adapters.pubsub.message import Message
from watchdog_sidecar.adapters.pubsub.subscription import PubSubError, Refused, Subscription

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.02
_RETRY_SECONDS = 0.25
_IDS_PER_CALL = 1000  # a request may have 512 kB

Receipt = Callable[[Refused | None], None]


class _Change(NamedTuple):
    ack_id: str
    seconds: int | None  # until the lease ends; None for an ack
    receipt: Receipt | None = None


class Leases:
    """One thread makes every call, so that a renewal cannot overtake a release and undo it."""

    def __init__(self, subscription: Subscription, seconds: int) -> None:
        self.seconds = seconds
        self._subscription = subscription
        self._changed = threading.Condition()
        self._held: dict[str, Message] = {}
        self._outbox: list[_Change] = []
        self._closed = False
        threading.Thread(target=self._work, name="pubsub-leases", daemon=True).start()

    def hold(self, message: Message) -> bool:
        """False for a message that is in hand already, and came again because an outage ended its lease."""
        with self._changed:
            held = self._held.setdefault(message.id, message)
            held.ack_id = message.ack_id
        return held is message

    def ack(self, message: Message, receipt: Receipt | None = None) -> None:
        self._settle(message, None, receipt)

    def release(self, message: Message, after: int = 0, receipt: Receipt | None = None) -> None:
        self._settle(message, after, receipt)

    def flush(self, timeout: float) -> int:
        """Wait for the acks and releases to go out, and return how many have not."""
        with self._changed:
            self._changed.wait_for(lambda: not self._outbox, timeout)
            return len(self._outbox)

    def close(self, timeout: float) -> int:
        unsent = self.flush(timeout)
        self._closed = True
        return unsent

    def _settle(self, message: Message, seconds: int | None, receipt: Receipt | None) -> None:
        with self._changed:
            del self._held[message.id]
            self._outbox.append(_Change(message.ack_id, seconds, receipt))
            self._changed.notify_all()

    def _work(self) -> None:
        renew_at, failing = 0.0, False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._outbox, renew_at - time.monotonic())
                now = time.monotonic()
                due = now >= renew_at
                renewals = [_Change(held.ack_id, self.seconds) for held in self._held.values()] if due else []
                changes = self._outbox + renewals
            if self._closed:
                return
            try:
                self._send(changes)
            except PubSubError as error:
                if not failing:
                    log.warning("cannot send acks and renewals, and will keep trying: %s", error)
                failing = True
                time.sleep(_RETRY_SECONDS)
                continue
            failing = False
            if due:
                renew_at = now + self.seconds / 4
            time.sleep(_BATCH_SECONDS)

    def _send(self, changes: list[_Change]) -> None:
        kinds = defaultdict(list)
        for change in changes:
            kinds[change.seconds].append(change)
        for seconds, alike in kinds.items():
            for start in range(0, len(alike), _IDS_PER_CALL):
                self._send_batch(alike[start : start + _IDS_PER_CALL], seconds)

    def _send_batch(self, batch: list[_Change], seconds: int | None) -> None:
        refusal = None
        try:
            self._subscription.settle([change.ack_id for change in batch], seconds)
        except Refused as error:
            refusal = error
            what = "an ack" if seconds is None else "a change of lease"
            log.warning("Pub/Sub refused %s, so a message may run again: %s", what, error)
        for change in batch:
            if change.receipt:
                change.receipt(refusal)
        sent = set(map(id, batch))
        with self._changed:
            self._outbox = [change for change in self._outbox if id(change) not in sent]
            self._changed.notify_all()
