"""The loop that hands messages to a subscriber's callback."""

import logging
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from watchdog_sidecar.adapters.job import job
from watchdog_sidecar.adapters.pubsub.channel import like_that_of
from watchdog_sidecar.adapters.pubsub.delivery import Delivery
from watchdog_sidecar.adapters.pubsub.inbox import Inbox
from watchdog_sidecar.adapters.pubsub.subscription import Subscription

log = logging.getLogger(__name__)

# For callbacks that return first and ack later. The first two are the client library's defaults.
_MAX_UNSETTLED = 1000
_LATE_ACK_SECONDS = 3600
_LATE_ACK_SECONDS_IN_DRAIN = 10
_LOOK_SECONDS = 0.5  # a signal that lands in another thread does not wake the main one


class _Worker:
    """Its state belongs to the main thread. Other threads and signal handlers post functions to it."""

    def __init__(self, callback: Callable[[Any], object], name: str, threads: int) -> None:
        self._callback = callback
        self._name = name
        self._threads = threads
        self._posts: SimpleQueue[Callable[[], object]] = SimpleQueue()  # safe in a signal handler
        self._running: set[Delivery] = set()
        self._unsettled: dict[Delivery, float] = {}  # with the times when their callbacks returned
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
        while self._free_slots() and (message := inbox.take(now)):
            delivery = Delivery(message, inbox.leases, lambda d: self._posts.put(partial(self._settled, d)))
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

    def _call(self, delivery: Delivery) -> None:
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

    def _returned(self, delivery: Delivery) -> None:
        self._running.remove(delivery)
        self._unsettled[delivery] = time.monotonic()
        self._settled(delivery)

    def _settled(self, delivery: Delivery) -> None:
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
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # KeyboardInterrupt would wait for the callbacks too

    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in previous:
        signal.signal(number, on_signal)
    try:
        inbox = Inbox(Subscription(subscription, lambda: like_that_of(subscriber)), worker.wake, prefetch)
        try:
            worker.run(inbox)
        finally:
            inbox.close()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
