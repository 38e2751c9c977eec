"""What a subscriber's callback is given."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from google.cloud.pubsub_v1.subscriber.exceptions import AcknowledgeError, AcknowledgeStatus
from google.cloud.pubsub_v1.subscriber.message import Message as ClientMessage
from google.pubsub_v1 import PubsubMessage

from watchdog_sidecar.adapters.pubsub.backlog import MAX_DELAY, retry_delay
from watchdog_sidecar.adapters.pubsub.errors import PubSubError
from watchdog_sidecar.adapters.pubsub.leases import Leases
from watchdog_sidecar.adapters.pubsub.message import Message


class Delivery(ClientMessage):  # type: ignore[misc]
    """The client library's message, settled through our leases. The first ack or nack counts."""

    def __init__(self, message: Message, leases: Leases, on_settled: Callable[["Delivery"], None]) -> None:
        raw = PubsubMessage.pb()(
            message_id=message.id,
            data=message.data,
            attributes=message.attributes,
            ordering_key=message.ordering_key,
        )
        raw.publish_time.FromDatetime(message.published)
        super().__init__(raw, message.ack_id, message.attempt, None)
        message.data = b""
        self.source = message
        self.started = time.monotonic()
        self.acked: bool | None = None
        self._leases = leases
        self._on_settled = on_settled
        self._deadline = leases.seconds
        self._lock = threading.Lock()
        self._response: Future[Any] = Future()
        self._response.set_running_or_notify_cancel()

    def ack_with_response(self) -> Future[Any]:
        return self._settle(None)

    def nack_with_response(self) -> Future[Any]:
        return self._settle(retry_delay(self.source.attempt, time.monotonic() - self.started))

    def modify_ack_deadline_with_response(self, seconds: int) -> Future[Any]:
        if not seconds:
            return self._settle(0)
        # The lease is renewed anyway, so this matters only after `drop`.
        self._deadline = min(int(seconds), MAX_DELAY)
        response: Future[Any] = Future()
        response.set_result(AcknowledgeStatus.SUCCESS)
        return response

    def ack(self) -> None:
        self.ack_with_response()

    def nack(self) -> None:
        self.nack_with_response()

    def modify_ack_deadline(self, seconds: int) -> None:
        self.modify_ack_deadline_with_response(seconds)

    def drop(self) -> None:
        self._settle(self._deadline)

    def _settle(self, back_in: int | None) -> Future[Any]:
        with self._lock:
            if self.acked is None:
                if back_in is None:
                    self._leases.ack(self.source, self._respond)
                else:
                    self._leases.release(self.source, back_in, self._respond)
                self.acked = back_in is None
                self._on_settled(self)
        return self._response

    def _respond(self, error: PubSubError | None) -> None:
        if error:
            status = AcknowledgeStatus.__members__.get(error.reason, AcknowledgeStatus.OTHER)
            self._response.set_exception(AcknowledgeError(status, str(error)))
        else:
            self._response.set_result(AcknowledgeStatus.SUCCESS)
