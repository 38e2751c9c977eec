"""The loop that turns messages into tasks, and the ends of tasks into acks and nacks."""

import logging
import os
import select
import signal
import time
from contextlib import suppress

from watchdog_sidecar.adapters.pubsub.backlog import retry_delay
from watchdog_sidecar.adapters.pubsub.inbox import Inbox
from watchdog_sidecar.adapters.pubsub.message import Message
from watchdog_sidecar.adapters.pubsub.subscription import Subscription
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.pubsub.environment import common_variables
from watchdog_sidecar.pubsub.settings import Settings
from watchdog_sidecar.pubsub.task import Task

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5


class _Wakeups:
    """What the loop sleeps on: signals, whichever thread they land in, and the puller."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        os.set_blocking(self._write, False)
        signal.set_wakeup_fd(self._write)
        self._stops = {signal.SIGINT, signal.SIGTERM}
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            self._stops.add(signal.SIGHUP)
        for number in (*self._stops, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)

    def wake(self) -> None:
        os.write(self._write, b"\0")

    def sleep(self, seconds: float) -> list[signal.Signals]:
        """Return the requests to stop that came meanwhile."""
        if not select.select([self._read], [], [], max(0, seconds))[0]:
            return []
        return [signal.Signals(number) for number in os.read(self._read, 4096) if number in self._stops]

    def close(self) -> None:
        # Python restores the default handlers as it exits, and a late TERM would then spoil the status.
        for number in self._stops:
            signal.signal(number, signal.SIG_IGN)


class Runner:
    def __init__(self, settings: Settings, subscription: Subscription) -> None:
        self._settings = settings
        self._path = subscription.path
        self._wakeups = _Wakeups()
        self._inbox = Inbox(subscription, self._wakeups.wake)
        self._tasks: dict[int, Task] = {}  # by slot
        self._jobs: dict[int, object] = {}
        self._leftovers: list[Task] = []  # acked tasks whose background processes run on until the timeout
        self._interrupted = False
        self._environment = common_variables(subscription.path)

    def run(self) -> None:
        """Return once drained."""
        log.info("taking messages from %s, %d at a time", self._path, self._settings.parallelism)
        pause = 0.0
        while True:
            for number in self._wakeups.sleep(pause):
                self._stop(number, time.monotonic())
            if not self._step(time.monotonic()):
                break
            now = time.monotonic()
            pause = min([_LOOK_SECONDS, *(task.next_look(now) - now for task in self._all_tasks())])
        self._wakeups.close()
        self._inbox.close()
        log.info("stopped")

    def _all_tasks(self) -> list[Task]:
        return [*self._tasks.values(), *self._leftovers]

    def _free_slots(self) -> int:
        return 0 if self._interrupted else self._settings.parallelism - len(self._tasks)

    def _step(self, now: float) -> bool:
        """Do what is due, and return whether there is more to come."""
        self._reap(now)
        self._leftovers = [task for task in self._leftovers if not task.advance(now)]
        for slot, task in list(self._tasks.items()):
            over = task.advance(now)
            if over or task.succeeded:
                del self._tasks[slot]
                if not over:
                    self._leftovers.append(task)
                self._settle(slot, task.message, task.failure, now - task.started, task.interrupted)
        self._inbox.collect(now)
        while self._free_slots() and (message := self._inbox.take(now)):
            self._start(message)
        self._inbox.refill(self._free_slots(), now)
        return bool(self._tasks or self._leftovers) or not self._inbox.drained(now)

    def _reap(self, now: float) -> None:
        # Any child, since as a container's PID 1 we inherit the orphans of tasks.
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                for task in self._tasks.values():
                    if task.pid == child[0]:
                        task.exited(child[1], now)

    def _start(self, message: Message) -> None:
        now = time.monotonic()
        ttl = self._settings.ttl
        if ttl is not None and (age := time.time() - message.published.timestamp()) > ttl:
            log.warning("message %s discarded: it is %.1fs old, and -taskttl is %gs", message.id, age, ttl)
            self._inbox.leases.ack(message)
            self._inbox.finish(message, 0, now, acked=True)
            return
        slot = next(slot for slot in range(self._settings.parallelism) if slot not in self._tasks)
        self._jobs[slot] = reporter.begin(os.path.basename(self._settings.program))
        try:
            self._tasks[slot] = Task(self._settings, slot, message, self._environment, now)
        except OSError as error:
            self._settle(slot, message, f"cannot start: {error}", 0)

    def _settle(
        self, slot: int, message: Message, failure: str | None, ran_for: float, interrupted: bool = False
    ) -> None:
        if failure is None:
            self._inbox.leases.ack(message)
            log.info("task%d: message %s done in %.3fs", slot, message.id, ran_for)
        else:
            delay = 0 if interrupted else retry_delay(message.attempt, ran_for)
            self._inbox.leases.release(message, delay)
            outcome = f"failed in {ran_for:.3f}s, on attempt {message.attempt}: {failure}"
            log.warning("task%d: message %s %s; it comes back in %ds", slot, message.id, outcome, delay)
        self._inbox.finish(message, ran_for, time.monotonic(), acked=failure is None)
        reporter.end(self._jobs.pop(slot))

    def _stop(self, number: signal.Signals, now: float) -> None:
        if not self._inbox.draining:
            self._inbox.drain(now)
            log.info("%s: draining; tasks running: %d. Send INT to end them", number.name, len(self._all_tasks()))
        elif number is not signal.SIGINT:  # a deploy may follow a recycle, and neither means to cut work
            log.info("%s: already draining", number.name)
        else:
            log.info("%s: ending the running tasks", number.name)
            self._interrupted = True
            for task in self._all_tasks():
                task.interrupt(now)
