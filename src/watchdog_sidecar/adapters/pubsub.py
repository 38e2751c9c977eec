"""Runs a Pub/Sub subscriber's callback, reports its work, and drains on TERM (docs/pubsub.md)."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

try:
    from google.cloud.pubsub_v1.subscriber.exceptions import AcknowledgeError, AcknowledgeStatus
    from google.cloud.pubsub_v1.subscriber.message import Message as ClientMessage
    from google.pubsub_v1 import PubsubMessage
except ModuleNotFoundError:
    raise ModuleNotFoundError("Pub/Sub needs an extra: pip install 'watchdog-sidecar[pubsub]'") from None

from watchdog_sidecar.adapters.reporter import job
from watchdog_sidecar.pubsub.backlog import retry_delay
from watchdog_sidecar.pubsub.inbox import Inbox
from watchdog_sidecar.pubsub.leases import Leases
from watchdog_sidecar.pubsub.message import Message
from watchdog_sidecar.pubsub.subscription import PubSubError, Refused, Subscription

__all__ = ["PubSubError", "serve"]

log = logging.getLogger(__name__)

# For callbacks that return first and ack later. The first two are the client library's defaults.
_MAX_UNSETTLED = 1000
_LATE_ACK_SECONDS = 3600
_LATE_ACK_SECONDS_IN_DRAIN = 10
_LOOK_SECONDS = 0.5  # a signal that lands in another thread does not wake the main one


class _Delivery(ClientMessage):  # type: ignore[misc]
    """The client library's message, settled through our leases. The first ack or nack counts."""

    def __init__(self, message: Message, leases: Leases, on_settled: Callable[["_Delivery"], None]) -> None:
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
        self._deadline = int(seconds)  # the lease is renewed anyway, so this matters only after `drop`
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

    def _respond(self, refusal: Refused | None) -> None:
        if refusal:
            self._response.set_exception(AcknowledgeError(AcknowledgeStatus.OTHER, str(refusal)))
        else:
            self._response.set_result(AcknowledgeStatus.SUCCESS)


class _Worker:
    """Its state belongs to the main thread. Other threads and signal handlers post functions to it."""

    def __init__(self, callback: Callable[[Any], object], name: str, threads: int) -> None:
        self._callback = callback
        self._name = name
        self._threads = threads
        self._posts: SimpleQueue[Callable[[], object]] = SimpleQueue()  # safe in a signal handler
        self._running: set[_Delivery] = set()
        self._unsettled: dict[_Delivery, float] = {}  # with the times when their callbacks returned
        self._stopping = False
        self._exit: BaseException | None = None

    def wake(self) -> None:
        self._posts.put(lambda: None)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def run(self, inbox: Inbox) -> None:
        self._inbox = inbox
        with ThreadPoolExecutor(self._threads, "pubsub-callback") as pool:
            while self._step(pool, time.monotonic()):
                with suppress(Empty):
                    self._posts.get(timeout=_LOOK_SECONDS)()
                    while True:
                        self._posts.get_nowait()()
        if self._exit:
            raise self._exit

    def _step(self, pool: ThreadPoolExecutor, now: float) -> bool:
        inbox = self._inbox
        if self._stopping:
            inbox.drain(now)
        inbox.collect(now)
        while self._free_slots() and (message := inbox.take()):
            delivery = _Delivery(message, inbox.leases, lambda d: self._posts.put(partial(self._settled, d)))
            self._running.add(delivery)
            pool.submit(self._call, delivery)
        inbox.refill(self._free_slots(), now)
        patience = _LATE_ACK_SECONDS_IN_DRAIN if inbox.draining else _LATE_ACK_SECONDS
        for delivery, returned in self._unsettled.items():
            if now < returned + patience:
                break
            log.warning("message %s was neither acked nor nacked, and is released", delivery.message_id)
            delivery.modify_ack_deadline(0)
        return bool(self._running or self._unsettled) or not inbox.drained(now)

    def _free_slots(self) -> int:
        return self._threads - len(self._running) if len(self._unsettled) < _MAX_UNSETTLED else 0

    def _call(self, delivery: _Delivery) -> None:
        try:
            with job(self._name):
                self._callback(delivery)
        except Exception:
            log.exception("the callback failed on message %s", delivery.message_id)
            delivery.nack()
        except BaseException as error:
            self._exit = error
            self.stop()
            delivery.nack()
        self._posts.put(partial(self._returned, delivery))

    def _returned(self, delivery: _Delivery) -> None:
        self._running.remove(delivery)
        self._unsettled[delivery] = time.monotonic()
        self._settled(delivery)

    def _settled(self, delivery: _Delivery) -> None:
        if delivery.acked is not None and self._unsettled.pop(delivery, None) is not None:
            now = time.monotonic()
            self._inbox.finish(delivery.source, now - delivery.started, now, acked=delivery.acked)


def serve(
    subscriber: Any,
    subscription: str,
    callback: Callable[[Any], object],
    *,
    threads: int = 10,
    prefetch: int = 0,
) -> None:
    """Like `subscriber.subscribe(subscription, callback).result()`, but return after TERM or INT.

    By then the running callbacks have finished, their acks are out, and the other messages are released.
    Call it from the main thread. `prefetch` is the number of messages to keep waiting for a thread;
    more are fetched ahead when callbacks are quick.
    """
    if threads < 1 or prefetch < 0:
        raise ValueError("threads must be at least 1, and prefetch at least 0")
    worker = _Worker(callback, subscription.rpartition("/")[2], threads)

    def on_signal(*_: object) -> None:
        worker.stop()
        signal.signal(signal.SIGINT, previous[signal.SIGINT])  # so that a second Ctrl-C interrupts

    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in previous:
        signal.signal(number, on_signal)
    try:
        inbox = Inbox(Subscription(subscription, lambda: subscriber.transport), worker.wake, prefetch)
        try:
            worker.run(inbox)
        finally:
            inbox.close()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
