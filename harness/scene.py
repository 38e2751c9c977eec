"""Workers for a status to show, and the status of simulated ones."""

import json
import sys

from harness.queues import wait_report
from harness.sandbox import free_port
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.server import Server
from watchdog_sidecar.report.status import Status
from watchdog_sidecar.report.status_text import show_status

_WORKER = """
import os, signal, sys, time
from watchdog_sidecar import job
from watchdog_sidecar.adapters.reporter import reporter
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
reporter.announce(ready=1, kept=os.environ["KEPT"])
for _ in range(7):
    with job("mail"): pass
held = []
while True:
    if os.path.exists(f"grow.{os.getpid()}"):
        os.unlink(f"grow.{os.getpid()}")
        held.append(b"x" * 30 * 2**20)
    time.sleep(0.02)
"""
SECRET = "--password=hunter2"


def start_worker(sandbox, kept=""):
    """A ready worker that has done 7 jobs. Nothing replaces it."""
    worker = sandbox.start([sys.executable, "-c", _WORKER, SECRET, f"{sandbox.token}-worker"], env={"KEPT": kept})
    wait_report(sandbox, worker.pid, done=7)
    worker.grow = lambda: sandbox.write(f"grow.{worker.pid}", "")  # by 30 MiB
    return worker


def start_idlers(sandbox, count):
    script = 'for _ in $(seq "$1"); do (exec -a "$0-worker" sleep 1800) & done; wait'
    return sandbox.start(["bash", "-c", script, sandbox.token, count])


def pool(sandbox, **settings):
    return {"match": {"cmdline": f"{sandbox.token}-worker"}, "boot_time": "100ms", **settings}


class Shown:
    """The status of a simulated machine. Its clients see what was so at the end of the last `run`."""

    def __init__(self, machine):
        self.machine, self.recent, self._told = machine, RecentRecycles([], lambda rows: None), 0
        self.status = Status(lambda: self._snapshot, self.recent)
        self.run(0)

    def run(self, seconds):
        machine = self.machine.run(seconds)
        for event in machine.events[self._told :]:
            self.recent.take(event)
        self._told, self._snapshot = len(machine.events), machine.loop.snapshot("workers")
        self.status.tend(machine.now, machine.config, machine.loop.snapshot)
        return self

    def json(self):
        return json.loads(self.status.routes["/status.json"]()[2])

    def text(self):
        return "\n".join(show_status(self.json(), everything=False))

    def html(self):
        return self.status.routes["/"]()[2].decode()

    def serve(self):
        port = free_port()
        Server(("127.0.0.1", port), self.status.routes, lambda: None)
        return f"http://127.0.0.1:{port}/"
