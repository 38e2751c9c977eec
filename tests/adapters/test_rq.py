import signal
import time

import psutil
import pytest

from harness.queues import RQ, assert_reports_and_drains, wait_report
from harness.waiting import wait_for


@pytest.mark.parametrize("worker_class", ["Worker", "SimpleWorker"])
def test_reports_jobs_in_the_workers_file_and_drains_on_term(sandbox, worker_class):
    queue = RQ(sandbox)
    worker = queue.start(worker=worker_class)
    runner = assert_reports_and_drains(queue, worker, signal.SIGTERM)
    assert (runner != worker.pid) == (worker_class == "Worker")


@pytest.mark.parametrize("adapter", [True, False])
def test_term_just_after_the_dequeue_loses_the_job_only_without_the_adapter(sandbox, adapter):
    queue = RQ(sandbox)
    worker = queue.start(adapter=adapter)
    wait_for(lambda: queue.redis.info()["blocked_clients"], "the worker to wait for a job")
    # Redis hands the job to the stopped worker, which then gets the signal before it can be "busy".
    while True:
        worker.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
        job = queue.enqueue(0)
        if not queue.waiting():
            break
        worker.send_signal(signal.SIGCONT)  # it was between two waits
        queue.wait("done", job)
    worker.terminate()
    worker.send_signal(signal.SIGCONT)
    worker.wait()
    assert queue.outcome()["lost"] == (0 if adapter else 1)


def test_an_idle_worker_exits_without_waiting_out_rqs_dequeue_timeout(sandbox):
    worker = RQ(sandbox).start()
    wait_report(sandbox, worker.pid, ready=1)
    worker.terminate()
    assert worker.wait(timeout=30) == 0


def test_only_a_second_int_kills_the_job(sandbox):
    queue = RQ(sandbox)
    worker = queue.start()
    horse = sandbox.adopt(queue.wait("started", queue.enqueue()))
    worker.terminate()
    wait_report(sandbox, worker.pid, draining=1)
    time.sleep(1.1)  # RQ ignores a second signal within one second of the first
    for number in (signal.SIGTERM, signal.SIGINT):
        worker.send_signal(number)
        with pytest.raises(psutil.TimeoutExpired):
            horse.wait(0.3)
    worker.send_signal(signal.SIGINT)
    worker.wait()
    assert not horse.is_running()


def test_a_description_of_the_users_is_not_the_name(sandbox):
    queue = RQ(sandbox)
    worker = queue.start()
    queue.queue.enqueue("jobs.mail", 1, None, 0, description="Mail to ann@example.com (urgent)")
    assert wait_report(sandbox, worker.pid, busy=1)["job"] == "jobs.mail"


def test_an_unusable_folder_fails_no_job(sandbox):
    queue = RQ(sandbox)
    queue.env["WATCHDOG_COUNTER_DIR"] = str(sandbox.write("file", "") / "counters")
    queue.enqueue(0)
    assert queue.start("--burst").wait() == 0
    queue.assert_all_done_once()
