"""The four calls that a worker makes to Pub/Sub.

It uses Pull, not a stream. Messages on their way to a stream that closes would stay leased to nobody for a minute.
"""

import logging
import os
import time
from collections.abc import Callable
from datetime import timezone
from typing import Any
from urllib.parse import urlencode

import grpc
from google import pubsub_v1 as api
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from watchdog_sidecar.adapters.pubsub.backlog import MAX_DELAY
from watchdog_sidecar.adapters.pubsub.channel import to_emulator
from watchdog_sidecar.adapters.pubsub.errors import PubSubError, Refused, call_error, errors_by_ack_id
from watchdog_sidecar.adapters.pubsub.message import Message

log = logging.getLogger(__name__)

EMULATOR_PULL_SECONDS = 2  # the emulator goes on serving a cancelled Pull, so a stop has to outwait it
_PULL_SECONDS = 60
_CALL_SECONDS = 10
_RETRY_SECONDS = 0.25
_DEFAULT_ACK_DEADLINE = 10
_LEAST_EXACTLY_ONCE_LEASE = 60  # as in Google's client, since exactly-once delivery refuses a late ack


class Subscription:
    def __init__(self, path: str, open_channel: Callable[[], Any]) -> None:
        self.path = path
        self.exactly_once = False  # as far as `check` could see
        self._routing = [("x-goog-request-params", urlencode({"subscription": path}, safe="/"))]
        self._last_pull: Any = None
        if emulator := os.environ.get("PUBSUB_EMULATOR_HOST"):
            channel = to_emulator(emulator)
            self._pull_seconds = EMULATOR_PULL_SECONDS
            self._peer = f"the emulator at {emulator} (PUBSUB_EMULATOR_HOST)"
        else:
            channel = open_channel()
            self._pull_seconds = _PULL_SECONDS
            self._peer = "Pub/Sub"
        # gRPC stubs, which the transport declares as plain functions.
        self._calls: Any = SubscriberGrpcTransport(channel=channel)

    def check(self) -> int:
        """Make sure that the subscription exists, and return the seconds that a renewal should ask for."""
        try:
            settings = self._settings()
        except Refused as error:
            # roles/pubsub.subscriber may pull but not look. The first Pull is then the check.
            if error.reason != "PERMISSION_DENIED":
                raise
            log.info(
                "without pubsub.subscriptions.get, leases last %ds. A killed worker's messages may wait that long",
                MAX_DELAY,
            )
            return MAX_DELAY  # anything less might shorten the deadline that the subscription gave
        self.exactly_once = settings.enable_exactly_once_delivery
        deadline: int = settings.ack_deadline_seconds or _DEFAULT_ACK_DEADLINE
        return max(deadline, _LEAST_EXACTLY_ONCE_LEASE) if self.exactly_once else deadline

    def _settings(self) -> Any:
        request = api.GetSubscriptionRequest(subscription=self.path)
        give_up_at = time.monotonic() + _CALL_SECONDS
        while True:
            try:
                return self._calls.get_subscription(request, _CALL_SECONDS / 2, self._routing)
            except grpc.RpcError as failure:
                error = call_error(failure)
            if isinstance(error, Refused):
                raise error
            if time.monotonic() > give_up_at:
                raise PubSubError(f"no answer from {self._peer} in {_CALL_SECONDS}s: {error}")
            time.sleep(_RETRY_SECONDS)

    def pull(self, count: int) -> list[Message]:
        request = api.PullRequest(subscription=self.path, max_messages=count)
        self._last_pull = self._calls.pull.future(request, self._pull_seconds, self._routing)
        try:
            reply = self._last_pull.result()
        except grpc.FutureCancelledError:
            return []
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                return []
            raise call_error(error) from None
        return [
            Message(
                id=received.message.message_id,
                ack_id=received.ack_id,
                published=received.message.publish_time.ToDatetime(timezone.utc),
                data=received.message.data,
                attributes=dict(received.message.attributes),
                ordering_key=received.message.ordering_key,
                attempt=received.delivery_attempt,
                attempts_limited=received.delivery_attempt > 0,
            )
            for received in api.PullResponse.pb(reply).received_messages
        ]

    def cancel_pull(self) -> None:
        if self._last_pull:
            self._last_pull.cancel()

    def settle(self, ack_ids: list[str], seconds: int | None, timeout: float = _CALL_SECONDS) -> dict[str, PubSubError]:
        """Ack the messages or, given `seconds`, have their leases end that long from now. Returns what failed."""
        fields = {"subscription": self.path, "ack_ids": ack_ids}
        try:
            if seconds is None:
                self._calls.acknowledge(api.AcknowledgeRequest(fields), timeout, self._routing)
            else:
                request = api.ModifyAckDeadlineRequest(fields, ack_deadline_seconds=seconds)
                self._calls.modify_ack_deadline(request, timeout, self._routing)
        except grpc.RpcError as error:
            return errors_by_ack_id(error, ack_ids)
        return {}
