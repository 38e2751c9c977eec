"""Sidekiq is quieted, and gets TERM only once its jobs are done."""

import signal
import time

import pytest

from harness.asking import ask_to_drain
from harness.queues import APPS, QUEUE, wait_report
from harness.threaded_queues import Sidekiq

CAPSULE = """
require "{jobs}"
class Own
  def call(*) = yield
end
class Late
  def call(*) = File.write("late", "") && yield
end
Sidekiq.configure_server do |config|
  config.capsule("own chain") do |capsule|
    capsule.queues = %w[{queue}]
    capsule.server_middleware {{ |chain| chain.add Own }}
  end
  config.capsule("shared chain") {{ |capsule| capsule.queues = %w[other] }}
  config.on(:startup) do
    config.server_middleware {{ |chain| chain.add Late }}
    Mail.set(queue: "other").perform_async(0, 0, 0)
  end
end
"""


@pytest.mark.parametrize("version", [7, 8])
def test_a_capsules_job_is_counted_and_finishes_though_the_watchdog_has_gone(sandbox, version):
    queue = Sidekiq(sandbox, version)
    app = sandbox.write("app.rb", CAPSULE.format(jobs=APPS / "sidekiq_jobs.rb", queue=QUEUE))
    worker = queue.run([queue.program, "-r", app, "-t", 1])
    queue.wait("started", held := queue.enqueue())
    report = wait_report(sandbox, worker.pid, done=1, busy=1, job="Mail")
    assert (sandbox.folder / "late").exists()  # middleware that is added at start-up still reaches a capsule
    ask_to_drain(worker.pid, report, signal.SIGTSTP)
    time.sleep(4)
    queue.release()
    assert worker.wait(60) == 0
    queue.wait("done", held)


@pytest.mark.parametrize(("adapter", "version"), [(True, 6), (False, 6), (False, 8)])
def test_a_job_that_outlasts_its_shutdown_timeout_finishes_once(sandbox, adapter, version):
    queue = Sidekiq(sandbox, version)
    worker = queue.start("-t", 1, adapter=adapter)
    queue.wait("started", queue.enqueue())
    watchdog = queue.watch(worker, max_age="100ms")
    watchdog.wait_log(f"recycling worker {worker.pid}.*sent TSTP")
    watchdog.wait(lambda: "Terminating quiet" in queue.log, "the quiet")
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
