import signal

import pytest

from tests.support.queues import Resque, need_gem, report_of, wait_report


@pytest.mark.parametrize("fork_per_job", ["true", "false"])
def test_reports_jobs_in_the_workers_file_and_drains_on_quit(sandbox, fork_per_job):
    queue = Resque(sandbox)
    worker = queue.start(FORK_PER_JOB=fork_per_job)
    wait_report(sandbox, worker.pid, adapter="resque", ready=1, done=0, busy=0)
    queue.enqueue(0)
    failing = queue.enqueue(0, name="missing")
    held = queue.enqueue(name="report")
    runner = queue.wait("started", held)
    assert (runner != worker.pid) == (fork_per_job == "true")
    wait_report(sandbox, worker.pid, done=2, busy=1, job="Report")

    worker.send_signal(signal.SIGQUIT)
    wait_report(sandbox, worker.pid, draining=1, busy=1)
    queue.release()
    assert worker.wait() == 0
    queue.wait("done", held)
    assert queue.failed() == [failing]
    assert report_of(sandbox, worker.pid)["done"] == "3"
    assert [path.name for path in sandbox.counter_dir.iterdir()] == [str(worker.pid)]


def test_names_see_through_active_job(sandbox):
    need_gem("active_job", "activejob")
    queue = Resque(sandbox)
    worker = queue.start(ACTIVE_JOB="1")
    queue.wait("started", queue.enqueue(name="InvoiceJob"))
    assert wait_report(sandbox, worker.pid, busy=1)["job"] == "InvoiceJob"


def test_an_unusable_folder_fails_no_job(sandbox):
    queue = Resque(sandbox)
    queue.start(WATCHDOG_COUNTER_DIR=str(sandbox.write("file", "") / "counters"))
    queue.enqueue(0)
    queue.assert_all_done_once()
