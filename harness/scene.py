"""Workers for a status to show."""

import sys

from harness.queues import wait_report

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
