import signal

import pytest

from harness.queues import GEM, Resque, assert_reports_and_drains, need_gem, wait_report


@pytest.mark.parametrize("fork_per_job", ["true", "false"])
def test_reports_jobs_in_the_workers_file_and_drains_on_quit(sandbox, fork_per_job):
    queue = Resque(sandbox)
    worker = queue.start(FORK_PER_JOB=fork_per_job)
    runner = assert_reports_and_drains(queue, worker, signal.SIGQUIT)
    assert (runner != worker.pid) == (fork_per_job == "true")


def test_the_adapter_can_be_required_by_name(sandbox):
    queue = Resque(sandbox)
    worker = queue.start(adapter=False, RUBYOPT=f"-I{GEM} -rwatchdog_sidecar/resque")
    assert_reports_and_drains(queue, worker, signal.SIGQUIT)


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
