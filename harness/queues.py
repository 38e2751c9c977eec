"""Real Resque, RQ and Celery workers on a Redis of their own, and a ledger of what became of each job."""

import json
import os
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from zlib import crc32

import pytest

from harness import old_versions
from harness.launching import launched
from harness.programs import UNINSTALLABLE, need_module, need_program
from harness.redis_server import start_redis
from harness.waiting import wait_for
from harness.watchdog import Watchdog

APPS = Path(__file__).with_name("queue_apps")
GEM = Path(__file__).parents[1] / "contrib" / "ruby" / "lib"
QUEUE = "work"


def need_gem(feature, gem):
    if not ruby_can_require(feature):
        pytest.skip(f"needs {feature}: gem install {gem} {UNINSTALLABLE}")


@cache
def ruby_can_require(feature):
    command = [need_program("ruby", "apt install ruby"), "-e", "require ARGV[0]", feature]
    return subprocess.run(command, capture_output=True).returncode == 0


class Queue:
    """What the three have in common. A job without `seconds` runs until `release`."""

    def __init__(self, sandbox, titles=True):
        self.sandbox = sandbox
        self.port = start_redis(sandbox)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.redis = __import__("redis").Redis("127.0.0.1", self.port)
        self.enqueued = 0
        self.processes = []
        self._ledger = sandbox.write("ledger", "")
        self.env = {"PYTHONPATH": str(APPS)}
        if titles:
            need_module("setproctitle")
        else:
            sandbox.write("setproctitle.py", "raise ImportError")
            self.env["PYTHONPATH"] += f"{os.pathsep}{sandbox.folder}"

    def use_oldest_version(self):
        self.env["PYTHONPATH"] += f"{os.pathsep}{old_versions.oldest(self.runtime)}"

    def start(self, *arguments, adapter=True, **options):
        """One worker, as its users start it. With `adapter`, through DIR/exec."""
        return self.run(*self._command(*arguments, **options), adapter=adapter)

    def supervise(self, count, *arguments, adapter=True, **options):
        """`count` workers, each restarted when it exits. Returns the `match` for them."""
        command, env = self._command(*arguments, **options)
        return {"parent": self.match(self.run(self._preloader(count, command), env, adapter))}

    def match(self, process):
        return {"pidfile": str(self.sandbox.write(f"{process.pid}.pid", f"{process.pid}\n"))}

    def watch(self, worker, **keys):
        """Start the watchdog on a worker, a master or a `match`, and wait until it has found a worker."""
        match = worker if isinstance(worker, dict) else self.match(worker)
        watchdog = Watchdog(self.sandbox, {"jobs": {"runtime": self.runtime, "match": match, **keys}})
        watchdog.wait_log(r"watching \d+ worker")
        return watchdog

    def class_name(self, name):
        """What `jobs:` calls the jobs that `enqueue` calls `name`."""
        return f"jobs.{name}"

    def _preloader(self, count, command):
        return [sys.executable, APPS / "preload.py", count, *command]

    def run(self, command, env=None, adapter=True):
        command = launched(self.sandbox, command) if adapter else command
        self.processes.append(self.sandbox.start(command, env={**self.env, **(env or {})}))
        return self.processes[-1]

    def enqueue(self, seconds=None, mebibytes=0, name="mail"):
        self.enqueued += 1
        self._push(name, [self.enqueued, seconds, mebibytes])
        return self.enqueued

    def release(self):
        self.sandbox.write("release", "")

    def noted(self, event):
        """The (job, pid) of each such line in the ledger."""
        lines = (line.split() for line in self._ledger.read_text().split("\n")[:-1])
        return [(int(job), int(pid)) for kind, job, pid in lines if kind == event]

    def wait(self, event, job):
        """Wait until the job has `started` or is `done`, and return the pid that ran it."""
        return wait_for(lambda: dict(self.noted(event)).get(job), lambda: f"job {job} {event}:\n{self.log}")

    def owes_acknowledgement(self):
        """Whether a job that is acknowledged as it starts has yet to be. A stop would then put it back in the queue."""
        return False

    def outcome(self):
        """How many jobs are lost (or not finished yet), failed and repeated."""
        done, failed = set(dict(self.noted("done"))), set(self.failed())
        starts = Counter(job for job, _ in self.noted("started"))
        return {
            "lost": self.enqueued - len(done | failed),
            "failed": len(failed),
            "repeated": sum(count > 1 for count in starts.values()),
        }

    def assert_all_done_once(self):
        wait_for(lambda: not self.outcome()["lost"], lambda: f"every job: {self.outcome()}\n{self.log}")
        assert self.outcome() == {"lost": 0, "failed": 0, "repeated": 0}, self.log

    @property
    def log(self):
        return "".join(process.log.read_text()[-3000:] for process in self.processes)


class Resque(Queue):
    runtime = "resque"

    def __init__(self, sandbox):
        need_gem("resque", "resque")
        super().__init__(sandbox)
        self.env = {"REDIS_URL": self.url, "QUEUE": QUEUE, "INTERVAL": "0.1"}

    def _command(self, **env):
        return [need_program("rake", "apt install rake"), "-f", APPS / "Rakefile", "resque:work"], env

    def _preloader(self, count, command):
        return ["ruby", APPS / "preload.rb", count]

    def class_name(self, name):
        return name.capitalize()

    def _push(self, name, arguments):
        payload = {"class": self.class_name(name), "args": arguments}
        if name.endswith("Job"):
            wrapped = {"job_class": name, "job_id": "1", "queue_name": QUEUE, "arguments": arguments}
            payload = {"class": "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper", "args": [wrapped]}
        self.redis.rpush(f"resque:queue:{QUEUE}", json.dumps(payload))

    def waiting(self):
        return self.redis.llen(f"resque:queue:{QUEUE}")

    def failed(self):
        firsts = (json.loads(entry)["payload"]["args"][0] for entry in self.redis.lrange("resque:failed", 0, -1))
        return [first["arguments"][0] if isinstance(first, dict) else first for first in firsts]


class RQ(Queue):
    runtime = "rq"

    def __init__(self, sandbox, titles=True):
        need_module("rq")
        super().__init__(sandbox, titles)
        self.queue = __import__("rq").Queue(QUEUE, connection=self.redis)

    def _command(self, *arguments, worker="Worker", command="worker"):
        worker = worker if "." in worker else f"rq.worker.{worker}"
        program = need_program("rq", "pip install rq")
        return [program, command, "--url", self.url, "-w", worker, *arguments, QUEUE], {}

    def _push(self, name, arguments):
        self.queue.enqueue(f"jobs.{name}", *arguments, job_id=str(arguments[0]), job_timeout=3600)

    def waiting(self):
        return self.queue.count

    def failed(self):
        return [int(job) for job in self.redis.zrange(self.queue.failed_job_registry.key, 0, -1)]


class Celery(Queue):
    runtime = "celery"

    def __init__(self, sandbox, titles=True, **settings):
        need_module("celery")
        super().__init__(sandbox, titles)
        settings = {"broker_url": self.url, **settings}
        self.env["TASKS_SETTINGS"] = json.dumps(settings)
        self.app = __import__("celery").Celery(set_as_current=False)
        self.app.conf.update(settings)

    def _command(self, *arguments):
        command = [need_program("celery", "pip install celery"), "-A", "tasks", "worker", *arguments]
        return [*command, "--without-mingle", "--without-gossip", "--without-heartbeat"], {}

    def _push(self, name, arguments):
        self.app.send_task(f"jobs.{name}", arguments)

    def waiting(self):
        return self.redis.llen("celery")

    def owes_acknowledgement(self):
        return not self.app.conf.task_acks_late and bool(self.redis.hlen("unacked"))

    def failed(self):
        return [job for job, _ in self.noted("failed")]


def assert_reports_and_drains(queue, worker, stop_signal):
    """Run a job, one that fails and one that is under way at the signal. Returns the pid that ran the last."""
    sandbox = queue.sandbox
    wait_report(sandbox, worker.pid, adapter=queue.runtime, ready=1, done=0, busy=0)
    queue.enqueue(0)
    failing, held = queue.enqueue(0, name="missing"), queue.enqueue(name="report")
    queue.wait("started", held)
    wait_report(sandbox, worker.pid, done=2, busy=1, job=queue.class_name("report"))

    worker.send_signal(stop_signal)
    wait_report(sandbox, worker.pid, draining=1, busy=1)
    queue.release()
    assert worker.wait() == 0
    assert queue.failed() == [failing]
    assert report_of(sandbox, worker.pid)["done"] == "3"
    assert [path.name for path in sandbox.counter_dir.glob("[0-9]*")] == [str(worker.pid)]
    return queue.wait("done", held)


def report_of(sandbox, pid):
    """The fields of a process's counter file, with its count as `done`; empty if missing or torn."""
    try:
        line = (sandbox.counter_dir / str(pid)).read_text().partition("\n")[0]
    except FileNotFoundError:
        return {}
    body, _, checksum = line.rpartition(" sum=")
    if checksum != f"{crc32(body.encode()):08x}":
        return {}
    return dict(field.split("=", 1) for field in f"done={body}".split())


def wait_report(sandbox, pid, **fields):
    """Wait until the process reports these fields, and return its report."""

    def matching():
        report = report_of(sandbox, pid)
        return all(report.get(key) == str(value) for key, value in fields.items()) and report

    return wait_for(matching, lambda: f"{fields} in {report_of(sandbox, pid)}")
