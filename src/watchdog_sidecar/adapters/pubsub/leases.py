"""Keeps the messages in hand leased, and tells Pub/Sub what became of each.

Each call has a thread of its own, so that a slow one holds up no other. A lease is renewed until Pub/Sub has
taken the message's ack, however long that takes.
"""

import logging
import math
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from watchdog_sidecar.adapters.pubsub.errors import LeaseLost, PubSubError, Refused
from watchdog_sidecar.adapters.pubsub.message import Message
from watchdog_sidecar.adapters.pubsub.subscription import Subscription

log = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 10  # so that an outage may take most of a lease
_BATCH_SECONDS = 0.02
_RETRY_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 2
_LONGEST_REFUSAL_SECONDS = 60
_REMINDER_SECONDS = 60
_IDS_PER_CALL = 1000  # a request may have 512 kB
_CALLS_PER_RETRY = 8
_MAX_OUTCOME_CALLS = 32  # calls under way at once. Renewals do not count, and never wait for these

_random = random.Random()  # not the module's generator, which the app may have seeded

Receipt = Callable[[PubSubError | None], None]


@dataclass(eq=False, slots=True)
class _Renewal:
    message: Message
    due: float
    failures: int = 0
    under_way: int = 0


@dataclass(eq=False, slots=True)
class _Outcome:
    message: Message
    back_in: int | None  # seconds until the message comes back; None for an ack
    receipt: Receipt | None
    due: float = 0
    failures: int = 0
    refused_at: float = math.inf


_Change = TypeVar("_Change", _Renewal, _Outcome)


class Leases:
    def __init__(self, subscription: Subscription, seconds: int) -> None:
        self.seconds = seconds
        self._subscription = subscription
        self._period = seconds / _RENEWALS_PER_LEASE
        # Until a renewal is confirmed, the lease may be as short as 10 s, whatever the subscription once said.
        self._short_period = min(self._period, 1)
        self._changed = threading.Condition()
        self._renewals: dict[str, _Renewal] = {}  # one for each message in hand, by its id
        self._outcomes: dict[str, _Outcome] = {}  # the acks and releases that Pub/Sub has yet to take
        self._outcome_calls = 0
        self._complain_at = 0.0
        self._closed = False
        self._news = threading.Event()
        self._receipts = ThreadPoolExecutor(1, "pubsub-receipts")  # receipts run app code, which may be slow
        threading.Thread(target=self._work, name="pubsub-leases", daemon=True).start()

    def hold(self, message: Message) -> bool:
        """Keep a message leased. False if it is already in hand or done, and came again because its lease ended."""
        with self._changed:
            outcome = self._outcomes.get(message.id)
            if outcome and outcome.back_in is not None:  # the message is back, so its release need not be sent
                self._conclude(outcome, None)
            earlier = self._renewals.get(message.id)
            renewal = self._renewals[message.id] = earlier or _Renewal(message, 0)
            renewal.due = time.monotonic() + self._short_period
            renewal.message.ack_id, renewal.message.lease_lost = message.ack_id, False
        self._news.set()
        return not earlier

    def ack(self, message: Message, receipt: Receipt | None = None) -> None:
        self._settle(_Outcome(message, None, receipt))

    def release(self, message: Message, after: int = 0, receipt: Receipt | None = None) -> None:
        self._settle(_Outcome(message, after, receipt))

    def flush(self, timeout: float) -> None:
        """Wait for Pub/Sub to take the acks and releases."""
        with self._changed:
            self._changed.wait_for(lambda: not self._outcomes, timeout)

    def close(self, timeout: float) -> int:
        """Return how many acks and releases could not be sent in time."""
        self.flush(timeout)
        with self._changed:
            self._closed = True
            unsent = list(self._outcomes.values())
            for outcome in unsent:
                self._conclude(outcome, PubSubError("the subscriber stopped before Pub/Sub answered"))
        self._news.set()
        self._receipts.shutdown()
        return len(unsent)

    def _settle(self, outcome: _Outcome) -> None:
        with self._changed:
            self._outcomes[outcome.message.id] = outcome
        self._news.set()

    def _conclude(self, outcome: _Outcome, error: PubSubError | None) -> None:
        del self._outcomes[outcome.message.id], self._renewals[outcome.message.id]
        if outcome.receipt:
            self._receipts.submit(outcome.receipt, error)
        self._changed.notify_all()

    def _work(self) -> None:
        while not self._closed:
            self._news.clear()
            with self._changed:
                self._start_renewals(time.monotonic())
                self._start_outcomes(time.monotonic())
            time.sleep(_BATCH_SECONDS)
            self._news.wait(_RETRY_SECONDS if self._renewals else None)

    def _start_renewals(self, now: float) -> None:
        due = [r for r in self._renewals.values() if r.due <= now and self._needs_lease(r.message)]
        for batch in _batches(due):
            for renewal in batch:
                renewal.due = now + self._short_period  # if this call hangs, another goes out beside it
                renewal.under_way += 1
            _in_background(partial(self._renew, batch, now))

    def _needs_lease(self, message: Message) -> bool:
        outcome = self._outcomes.get(message.id)
        return not message.lease_lost and (outcome is None or outcome.back_in is None)

    def _renew(self, batch: list[_Renewal], started: float) -> None:
        ack_ids = [renewal.message.ack_id for renewal in batch]
        errors = self._subscription.settle(ack_ids, self.seconds)
        with self._changed:
            for renewal, ack_id in zip(batch, ack_ids, strict=True):
                renewal.under_way -= 1
                message, error = renewal.message, errors.get(ack_id)
                if message.ack_id != ack_id or self._renewals.get(message.id) is not renewal:
                    continue  # it came again, or was settled, during the call
                if error is None:
                    renewal.due, renewal.failures = max(renewal.due, started + self._period), 0
                elif isinstance(error, LeaseLost):
                    message.lease_lost = True
                    if message.id not in self._outcomes:  # else its own ack may be what ended the lease
                        log.warning("message %s may run elsewhere: %s", message.id, error)
                else:
                    renewal.due = min(renewal.due, time.monotonic() + _RETRY_SECONDS)
                    renewal.failures += 1
                    self._complain(error)

    def _start_outcomes(self, now: float) -> None:
        alike = defaultdict(list)
        for message_id, outcome in self._outcomes.items():
            # A renewal that overtook a release would undo it.
            if outcome.due <= now and (outcome.back_in is None or not self._renewals[message_id].under_way):
                alike[outcome.back_in].append(outcome)
        batches = [batch for outcomes in alike.values() for batch in _batches(outcomes)]
        for batch in batches[: _MAX_OUTCOME_CALLS - self._outcome_calls]:
            for outcome in batch:
                outcome.due = math.inf
            self._outcome_calls += 1
            _in_background(partial(self._send, batch))

    def _send(self, batch: list[_Outcome]) -> None:
        ack_ids = [outcome.message.ack_id for outcome in batch]
        errors = self._subscription.settle(ack_ids, batch[0].back_in)
        with self._changed:
            self._outcome_calls -= 1
            for outcome, ack_id in zip(batch, ack_ids, strict=True):
                if outcome.message.ack_id != ack_id:  # it came again during the call, and only its newest id counts
                    outcome.due = 0
                elif self._outcomes.get(outcome.message.id) is outcome:
                    self._answered(outcome, errors.get(ack_id), time.monotonic())

    def _answered(self, outcome: _Outcome, error: PubSubError | None, now: float) -> None:
        # A refusal can be temporary, as when a token is being replaced. So give up only once it has lasted.
        outcome.refused_at = min(outcome.refused_at, now) if isinstance(error, Refused) else math.inf
        lasting = now - outcome.refused_at > min(self.seconds, _LONGEST_REFUSAL_SECONDS)
        if error is None or lasting or isinstance(error, LeaseLost):
            if error and outcome.back_in is None:
                log.warning("message %s may run again, since Pub/Sub refused its ack: %s", outcome.message.id, error)
            self._conclude(outcome, error)
        else:
            outcome.due = now + min(_RETRY_SECONDS * 2 ** min(outcome.failures, 10), _LONGEST_RETRY_SECONDS)
            outcome.failures += 1
            self._complain(error)

    def _complain(self, error: PubSubError) -> None:
        if time.monotonic() >= self._complain_at:
            self._complain_at = time.monotonic() + _REMINDER_SECONDS
            log.warning("cannot send acks and renewals, and will keep trying: %s", error)


def _in_background(call: Callable[[], None]) -> None:
    try:
        threading.Thread(target=call, name="pubsub-call", daemon=True).start()
    except RuntimeError:  # the tasks have used up a limit on processes, which counts threads too
        call()


def _batches(changes: list[_Change]) -> list[list[_Change]]:
    """Split changes into calls. Retries are shuffled, so that an id that fails its whole call soon fails alone."""
    fresh = [change for change in changes if not change.failures]
    retries = [change for change in changes if change.failures]
    _random.shuffle(retries)
    groups = [fresh]
    for hand in range(_CALLS_PER_RETRY):
        groups.append(retries[hand::_CALLS_PER_RETRY])
    return [group[at : at + _IDS_PER_CALL] for group in groups for at in range(0, len(group), _IDS_PER_CALL)]
