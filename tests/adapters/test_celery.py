import os
import signal

import psutil
import pytest

from harness.programs import need_module
from harness.queues import Celery, report_of, wait_report
from harness.waiting import wait_for

OWN_POOL = """
from celery.concurrency.base import BasePool, apply_target
class Pool(BasePool):
    on_apply = staticmethod(apply_target)
"""


def file_broker(sandbox):
    """Celery has no event loop for this broker, so its pool children share one pipe."""
    folder = str(sandbox.folder / "broker")
    os.mkdir(folder)
    options = {"data_folder_in": folder, "data_folder_out": folder, "control_folder": f"{folder}-control"}
    return {"broker_url": "filesystem://", "broker_transport_options": {**options, "polling_interval": 0.05}}


def ready_children(sandbox, main, count):
    def ready():
        children = psutil.Process(main.pid).children()
        reports = {child: report_of(sandbox, child.pid) for child in children}
        found = [child for child, report in reports.items() if report.get("ready") and "draining" not in report]
        return len(found) == count and found

    return wait_for(ready, main.log.read_text)


@pytest.mark.parametrize("case", ["redis", "filesystem", "oldest", "REMAP_SIGTERM"])
def test_pool_children_retire_busy_or_idle(sandbox, case):
    queue = Celery(sandbox, **(file_broker(sandbox) if case == "filesystem" else {}))
    if case == "oldest":
        queue.use_oldest_version()
    if case == "REMAP_SIGTERM":
        queue.env[case] = "SIGQUIT"
    main = queue.start("-c", 3)
    children = ready_children(sandbox, main, 3)
    held = queue.enqueue(name="report")
    busy = psutil.Process(queue.wait("started", held))
    wait_report(sandbox, busy.pid, adapter="celery", done=0, busy=1, job="jobs.report")

    for child in children:
        child.send_signal(signal.SIGUSR2)
    wait_report(sandbox, busy.pid, draining=1, busy=1)
    wait_for(lambda: [child for child in children if child.is_running()] == [busy], "the idle ones to exit")
    for _ in range(5):
        queue.enqueue(0)
    queue.release()
    queue.assert_all_done_once()
    ready_children(sandbox, main, 3)
    assert not busy.is_running()
    assert report_of(sandbox, busy.pid)["done"] == "1"
    assert not report_of(sandbox, main.pid)
    assert "ERROR" not in queue.log


def test_a_task_already_sent_to_a_retiring_child_runs_in_its_replacement(sandbox):
    queue = Celery(sandbox)
    main = queue.start("-c", 1, "-l", "debug")
    [child] = ready_children(sandbox, main, 1)
    queue.wait("done", queue.enqueue(0))
    wait_report(sandbox, child.pid, done=1)
    child.suspend()
    job = queue.enqueue(0)
    wait_for(lambda: main.log.read_text().count("TaskPool: Apply") == 2, "the task to reach the pool")
    child.send_signal(signal.SIGUSR2)
    child.resume()
    assert queue.wait("done", job) != child.pid
    queue.assert_all_done_once()


@pytest.mark.parametrize("oldest", [False, True], ids=["current", "oldest"])
@pytest.mark.parametrize("pool", ["solo", "threads", "gevent", "eventlet"])
def test_other_pools_report_and_retire_as_one_process(sandbox, pool, oldest):
    if pool in ("gevent", "eventlet"):
        need_module(pool)
    queue = Celery(sandbox)
    queue.env["REMAP_SIGTERM"] = "SIGQUIT"
    if oldest:
        queue.use_oldest_version()
    main = queue.start("-P", pool, "-c", 2)
    queue.wait("done", queue.enqueue(0))
    queue.wait("started", queue.enqueue(name="report"))
    wait_report(sandbox, main.pid, adapter="celery", ready=1, done=1, busy=1, job="jobs.report")
    main.send_signal(signal.SIGUSR2)
    wait_report(sandbox, main.pid, draining=1)
    queue.release()
    assert main.wait() == 0
    queue.assert_all_done_once()


@pytest.mark.parametrize("launcher", [False, True], ids=["alone", "under the launcher too"])
def test_the_adapter_can_be_included_by_name(sandbox, launcher):
    queue = Celery(sandbox)
    main = queue.start("-c", 1, "-I", "watchdog_sidecar.adapters.celery", adapter=launcher)
    child = queue.wait("done", queue.enqueue(0))
    wait_report(sandbox, child, adapter="celery", done=1, busy=0)
    assert "watchdog-sidecar:" not in main.log.read_text()


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_an_unknown_version_is_left_alone(sandbox, pool):
    queue = Celery(sandbox)
    sandbox.write("sitecustomize.py", "import celery; celery.__version__ = '6.0.0'")
    queue.env["PYTHONPATH"] += f":{sandbox.folder}"
    queue.start("-c", 1, "-P", pool)
    worker = queue.wait("done", queue.enqueue(0))
    assert wait_report(sandbox, worker, adapter="celery", drains=0)["done"] == "0"


def test_an_unknown_pool_is_left_alone(sandbox):
    queue = Celery(sandbox)
    sandbox.write("own.py", OWN_POOL)
    queue.env["PYTHONPATH"] += f":{sandbox.folder}"
    queue.env["CELERY_CUSTOM_WORKER_POOL"] = "own:Pool"
    queue.start("-P", "custom")
    worker = queue.wait("done", queue.enqueue(0))
    assert wait_report(sandbox, worker, adapter="celery", drains=0)["done"] == "0"


def test_an_unusable_folder_fails_no_task(sandbox):
    queue = Celery(sandbox)
    queue.env["WATCHDOG_COUNTER_DIR"] = str(sandbox.write("file", "") / "counters")
    queue.start("-c", 1)
    queue.enqueue(0)
    queue.assert_all_done_once()
