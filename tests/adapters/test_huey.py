"""A recycle of Huey is not its own graceful stop, which has a time-out and gives up at a second signal."""

import signal
import time

import psutil
import pytest

from harness.asking import ask_to_drain
from harness.programs import need_module
from harness.queues import wait_report
from harness.threaded_queues import Huey


def recycle(sandbox, pid):
    ask_to_drain(pid, wait_report(sandbox, pid, ready=1), signal.SIGUSR2)
    wait_report(sandbox, pid, draining=1)


@pytest.mark.parametrize("kind", ["thread", "greenlet"])
def test_a_consumer_finishes_a_task_that_outlasts_its_time_out_and_takes_no_other(sandbox, kind):
    queue = Huey(sandbox)
    if kind == "greenlet":
        need_module("gevent")
        sandbox.write("sitecustomize.py", "from gevent import monkey; monkey.patch_all()")
        queue.env["PYTHONPATH"] += f":{sandbox.folder}"
    consumer = queue.start("-k", kind, "-w", 1, "--shutdown-timeout", 1)
    held = queue.enqueue()
    recycle(sandbox, queue.wait("started", held))
    queue.enqueue(0)
    time.sleep(2)
    queue.release()
    assert consumer.wait(60) == 0
    assert (queue.noted("done"), queue.waiting()) == ([(held, consumer.pid)], 1)


def test_a_consumer_that_is_being_recycled_exits_instead_of_restarting_itself(sandbox):
    queue = Huey(sandbox)
    consumer = queue.start()
    recycle(sandbox, queue.wait("started", queue.enqueue()))
    consumer.send_signal(signal.SIGHUP)
    time.sleep(0.5)
    queue.release()
    assert consumer.wait(60) == 0
    queue.assert_all_done_once()


@pytest.mark.parametrize("version", [None, "2.5.2"])
def test_a_worker_process_is_replaced_alone_even_without_health_checks(sandbox, version):
    queue = Huey(sandbox, version)
    consumer = queue.start("-k", "process", "-w", 1, "--disable-health-check")
    worker = queue.wait("started", queue.enqueue())
    [scheduler] = [child for child in psutil.Process(consumer.pid).children() if child.pid != worker]
    recycle(sandbox, worker)
    queue.release()
    assert queue.wait("done", queue.enqueue(0)) != worker
    queue.assert_all_done_once()
    assert scheduler.is_running()
