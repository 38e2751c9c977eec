"""The four calls that a worker makes to Pub/Sub.

Pull, not a stream: what is on its way to a stream that closes stays leased to nobody for a minute.
"""

import os
from collections.abc import Callable
from datetime import timezone
from typing import Any
from urllib.parse import urlencode

import grpc
from google import pubsub_v1 as api
from google.auth.exceptions import GoogleAuthError
from google.oauth2 import service_account
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from watchdog_sidecar.adapters.pubsub.message import Message

EMULATOR_PULL_SECONDS = 2  # the emulator goes on serving a cancelled Pull, so a stop has to outwait it
_PULL_SECONDS = 60
_CALL_SECONDS = 10
_LEAST_ACK_DEADLINE = 10
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # the default is 4 MB, and a message may have 10
    ("grpc.max_metadata_size", 4 << 20),  # a refused ack lists its ids there
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.max_reconnect_backoff_ms", 2_000),  # the default, two minutes, outlasts the leases
]
_REFUSALS = {
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
}


class PubSubError(Exception):
    """A call failed, and may work later."""


class Refused(PubSubError):
    """A call failed, and will again until someone changes something."""


def _translate(error: Any) -> PubSubError:
    kind = Refused if error.code() in _REFUSALS else PubSubError
    return kind(f"{error.details()} ({error.code().name})")


def connect(key_file: str | None) -> Any:
    """A transport to Google, with a service account's key or else the default credentials."""
    try:
        key = service_account.Credentials.from_service_account_file(key_file) if key_file else None  # type: ignore[no-untyped-call]
    except (OSError, ValueError, AttributeError) as error:
        raise Refused(f"{key_file} is not a service account's key file: {error}") from None
    try:
        channel = SubscriberGrpcTransport.create_channel(credentials=key, options=_CHANNEL_OPTIONS)
    except GoogleAuthError as error:
        raise Refused(f"no credentials; give -credentials FILE. {error}") from None
    return SubscriberGrpcTransport(channel=channel)


class Subscription:
    def __init__(self, path: str, transport: Callable[[], Any]) -> None:
        self.path = path
        self._routing = [("x-goog-request-params", urlencode({"subscription": path}, safe="/"))]
        self._last_pull: Any = None
        self._calls: Any  # gRPC stubs, which the transport declares as plain functions
        if emulator := os.environ.get("PUBSUB_EMULATOR_HOST"):
            # The client library's own channel to the emulator refuses messages over 4 MB.
            self._calls = SubscriberGrpcTransport(channel=grpc.insecure_channel(emulator, _CHANNEL_OPTIONS))
            self._pull_seconds = EMULATOR_PULL_SECONDS
            self._peer = f"the emulator at {emulator} (PUBSUB_EMULATOR_HOST)"
        else:
            self._calls = transport()
            self._pull_seconds = _PULL_SECONDS
            self._peer = "Pub/Sub"

    def check(self) -> int:
        """Make sure that the subscription exists, and return its ack deadline in seconds."""
        request = api.GetSubscriptionRequest(subscription=self.path)
        try:
            settings = self._calls.get_subscription(request, _CALL_SECONDS, self._routing, wait_for_ready=True)
        except grpc.RpcError as error:
            # roles/pubsub.subscriber may pull but not look. The first Pull is then the check.
            if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                return _LEAST_ACK_DEADLINE
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise PubSubError(f"no answer from {self._peer} in {_CALL_SECONDS}s: {error.details()}") from None
            raise _translate(error) from None
        return settings.ack_deadline_seconds or _LEAST_ACK_DEADLINE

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
            raise _translate(error) from None
        return [
            Message(
                id=received.message.message_id,
                ack_id=received.ack_id,
                published=received.message.publish_time.ToDatetime(timezone.utc),
                data=received.message.data,
                attributes=dict(received.message.attributes),
                ordering_key=received.message.ordering_key,
                attempt=received.delivery_attempt,
            )
            for received in api.PullResponse.pb(reply).received_messages
        ]

    def cancel_pull(self) -> None:
        if self._last_pull:
            self._last_pull.cancel()

    def settle(self, ack_ids: list[str], seconds: int | None) -> None:
        """Ack the messages or, given `seconds`, have their leases end that long from now."""
        fields = {"subscription": self.path, "ack_ids": ack_ids}
        try:
            if seconds is None:
                self._calls.acknowledge(api.AcknowledgeRequest(fields), _CALL_SECONDS, self._routing)
            else:
                request = api.ModifyAckDeadlineRequest(fields, ack_deadline_seconds=seconds)
                self._calls.modify_ack_deadline(request, _CALL_SECONDS, self._routing)
        except grpc.RpcError as error:
            raise _translate(error) from None
