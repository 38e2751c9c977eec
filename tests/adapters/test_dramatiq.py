"""Under the launcher, Dramatiq's master replaces one worker and leaves the others alone."""

import os
import signal
import sys
import time

import psutil
import pytest

from harness.asking import ask_to_drain
from harness.programs import need_module
from harness.queues import report_of, wait_report
from harness.threaded_queues import Dramatiq
from harness.waiting import wait_for

WITH_FORK_SERVER = """
import multiprocessing, sys, dramatiq.cli
if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")  # the default from Python 3.14
    sys.exit(dramatiq.cli.main())
"""


def start(sandbox, how, *arguments):
    queue = Dramatiq(sandbox, "1.17.1" if how == "oldest" else None)
    queue.env |= {"dramatiq_prom_host": "127.0.0.1", "dramatiq_prom_port": "0", "dramatiq_prom_db": "prometheus"}
    if how == "forkserver":
        return queue, queue.run(
            [sys.executable, sandbox.write("main.py", WITH_FORK_SERVER), "dramatiq_app", *arguments]
        )
    if how == "gevent":
        need_module("gevent")
        return queue, queue.start(*arguments, program="dramatiq-gevent")
    return queue, queue.start(*arguments, *(["--use-spawn"] if how == "spawn" else []))


def ready_workers(queue, master, count, without=None):
    def ready():
        pids = {child.pid for child in psutil.Process(master.pid).children(recursive=True)} - {without}
        found = {pid for pid in pids if report_of(queue.sandbox, pid).get("ready")}
        return len(found) == count and found

    return wait_for(ready, lambda: queue.log)


def recycle(sandbox, pid):
    ask_to_drain(pid, wait_report(sandbox, pid, ready=1))
    wait_report(sandbox, pid, draining=1)


@pytest.mark.parametrize("how", ["fork", "spawn", "forkserver", "gevent", "oldest"])
def test_a_recycled_or_killed_worker_is_replaced_alone(sandbox, how):
    queue, master = start(sandbox, how, "-p", 2, "--worker-shutdown-timeout", 100)
    workers = ready_workers(queue, master, 2)
    busy = queue.wait("started", queue.enqueue())
    [other] = workers - {busy}
    recycle(sandbox, busy)
    time.sleep(2)  # in which Dramatiq's own stop would give up on the job
    queue.release()
    [replacement] = ready_workers(queue, master, 2, without=busy) - {other}
    queue.assert_all_done_once()

    os.kill(replacement, signal.SIGKILL)
    [last] = ready_workers(queue, master, 2, without=replacement) - {other}
    wait_for(lambda: f"[PID {last}]" in queue.log, "the replacement's log")
    descendants = psutil.Process(master.pid).children(recursive=True)
    assert psutil.STATUS_ZOMBIE not in [process.status() for process in descendants]
    master.terminate()
    assert master.wait(60) == 0
    assert "Traceback" not in master.log.read_text()


def test_a_replacement_that_cannot_boot_is_tried_again(sandbox):
    sandbox.write("more.py", "")
    queue = Dramatiq(sandbox)
    queue.env["PYTHONPATH"] += f":{sandbox.folder}"
    master = queue.run([sys.executable, "-m", "dramatiq", "dramatiq_app", "more", "-p", 1])
    [worker] = ready_workers(queue, master, 1)
    sandbox.write("more.py", "import half_deployed")
    recycle(sandbox, worker)
    wait_for(lambda: "trying again" in queue.log, lambda: queue.log)
    sandbox.write("more.py", "# deployed")
    assert queue.wait("done", queue.enqueue(0)) != worker
    assert master.poll() is None


def test_a_worker_that_ends_for_another_reason_still_ends_the_master(sandbox):
    queue, master = start(sandbox, "fork", "-p", 2)
    os.kill(ready_workers(queue, master, 2).pop(), signal.SIGTERM)
    master.wait(60)
    assert "exited unexpectedly" in queue.log
