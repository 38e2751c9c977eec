"""Sidekiq is quieted, and gets TERM only once its jobs are done."""

import pytest

from harness.queues import wait_report
from harness.threaded_queues import Sidekiq


@pytest.mark.parametrize("adapter", [True, False])
def test_a_job_that_outlasts_its_shutdown_timeout_finishes_once(sandbox, adapter):
    queue = Sidekiq(sandbox)
    worker = queue.start("-t", 1, adapter=adapter)
    queue.wait("started", queue.enqueue())
    watchdog = queue.watch(worker, max_age="100ms")
    watchdog.wait_log(f"recycling worker {worker.pid}.*sent TSTP")
    watchdog.wait(lambda: "quiet workers" in queue.log, "the quiet")
    watchdog.wait_polls(25)
    assert watchdog.metric("signals_total") == 1
    queue.release()
    assert worker.wait(60) == 0
    queue.assert_all_done_once()
    assert not queue.waiting()


def test_the_adapter_counts_and_names_jobs(sandbox):
    queue = Sidekiq(sandbox)
    worker = queue.start()
    queue.enqueue(0)
    queue.enqueue()
    wait_report(sandbox, worker.pid, adapter="sidekiq", ready=1, done=1, busy=1, job="Mail")


def test_it_gets_no_tstp_before_it_has_a_handler(sandbox):
    queue = Sidekiq(sandbox)
    booting = sandbox.write("booting", "")
    worker = queue.start(adapter=False)
    watchdog = queue.watch(worker, max_age="100ms", boot_time="200ms")
    watchdog.wait_metric("pool_held", 1, cause="not_ready")
    assert watchdog.metric("signals_total") == 0
    booting.unlink()
    assert worker.wait(60) == 0
