"""Jobs for a loss run: bursts of 2 ms jobs, a 2 s job now and then, and pauses that leave workers idle."""

import itertools
import threading
import time

import psutil

BURST = 25


class QueueLoad:
    """Enqueues while in a `with` block. `long_jobs` are the seconds of jobs to enqueue first."""

    def __init__(self, queue, long_jobs=()):
        self.queue = queue
        self._long_jobs = long_jobs
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._feed)

    def __enter__(self):
        for seconds in self._long_jobs:
            self.queue.enqueue(seconds)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _feed(self):
        for turn in itertools.count():
            if self.queue.waiting() < BURST:
                if turn % 4 == 0:
                    self.queue.enqueue(2)
                for _ in range(BURST):
                    self.queue.enqueue(0.002)
            if self._stop.wait(3 if turn % 8 == 7 else 0.7):
                return

    def settle(self, patience=15):
        """The outcome, once every job has one or nothing has run for `patience` seconds."""
        last, since = None, time.monotonic()
        while (outcome := self.queue.outcome())["lost"] and time.monotonic() - since < patience:
            if outcome != last or self._running():
                last, since = outcome, time.monotonic()
            time.sleep(0.2)
        return outcome

    def _running(self):
        over = {*dict(self.queue.noted("done")), *self.queue.failed()}
        return any(job not in over and psutil.pid_exists(pid) for job, pid in self.queue.noted("started"))
