"""The clients of a queue worker: those who enqueue jobs, and want each to run once."""

import threading

import psutil

# Two threads that import Celery at once can see half of it.
_IMPORTING = threading.Lock()


class JobClients:
    def __init__(self, kind, running, options):
        self._running = running
        with _IMPORTING:
            self._queue = kind(running.sandbox)
        self._working, self._late = {}, {}
        self.worker = None  # the pid that has the long job
        self.options = options
        self.placeholders = {"url": self._queue.url}
        self.env = self._queue.env

    def wait_until_served(self):
        assert self.serve_one() == "done", self._running.log
        self._running.rest(0.2)

    def serve_one(self):
        """The outcome of one new job."""
        job = self._queue.enqueue(0)
        self._running.rest(20, until=lambda: self._outcome(job) in ("done", "failed"))
        return self._outcome(job)

    def try_odd_work(self):
        job = self._queue.enqueue("no number")
        self._running.wait(lambda: job in dict(self._queue.noted("started")), "the failing job to start")
        self._running.rest(until=lambda: job in self._queue.failed())
        return {"a job that fails is listed": job in self._queue.failed()}

    def begin_work(self, endless_streams=True):
        job = self._working["long job"] = self._queue.enqueue()
        pid = self._running.wait(lambda: dict(self._queue.noted("started")).get(job), "the long job to start")
        self._running.wait(lambda: not self._queue.owes_acknowledgement(), "the long job to be acknowledged")
        self.worker = psutil.Process(pid).ppid() if self._running.server.forks_jobs else pid

    def offer_more_work(self):
        self._late["later job"] = self._queue.enqueue(0)

    def work(self):
        return {name: self._outcome(job) for name, job in self._working.items()}

    def later_work(self):
        return {name: self._outcome(job) for name, job in self._late.items()}

    def seen(self):
        seen = self.work() | self.later_work()
        # While a worker lives, it may be holding jobs that it has fetched ahead.
        return seen if self._running.processes() else seen | {"in the queue": self._queue.waiting()}

    def not_told_to_leave(self):
        return []

    def shutdown_code(self):
        return {}

    def leave(self):
        pass

    def pump(self):
        pass

    def _outcome(self, job):
        starts = [pid for number, pid in self._queue.noted("started") if number == job]
        if len(starts) > 1:
            return "repeated"
        if job in dict(self._queue.noted("done")):
            return "done"
        if job in self._queue.failed():
            return "failed"
        if not starts:
            return "not begun"
        return "waiting" if self._running.has_process(starts[0]) else "cut"
