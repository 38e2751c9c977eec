"""Dramatiq and Huey lose no job, with the adapter or without."""

import sys
from types import SimpleNamespace

import pytest

from harness.queues import wait_report
from harness.threaded_queues import Dramatiq, Huey

FORK_SERVER = """
import multiprocessing, sys, dramatiq.cli
if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    sys.exit(dramatiq.cli.main())
"""


def assert_one_signal_lets_jobs_finish(queue, process, signal):
    """Every worker is due at once, and none has to wait for its turn."""
    pid = queue.wait("started", queue.enqueue())
    watchdog = queue.watch(process, max_age="100ms", max_unavailable="100%", boot_time="1s")
    watchdog.wait_log(f"worker {pid}: .*(sent {signal}|no {signal} is sent)")
    watchdog.wait_polls(15)
    assert watchdog.metric("signals_total") == 1
    watchdog.stop()
    queue.release()
    queue.assert_all_done_once()


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(Dramatiq, ["-p", 2]), (Dramatiq, ["-p", 2, "--use-spawn"]), (Huey, ["-k", "process", "-w", 2])],
)
def test_a_master_without_the_adapter_is_asked_once_to_reload(sandbox, kind, arguments):
    queue = kind(sandbox)
    master = queue.start(*arguments, adapter=False)
    assert_one_signal_lets_jobs_finish(queue, master, "parent:HUP")
    queue.wait("done", queue.enqueue(0))
    assert master.poll() is None


def test_the_kill_that_ends_a_reload_does_not_end_dramatiqs_master(sandbox):
    queue = Dramatiq(sandbox)
    master = queue.start("-p", 1, adapter=False)
    hung = queue.wait("started", queue.enqueue())
    watchdog = queue.watch(master, max_age="100ms", boot_time="1s", stop=["parent:HUP", "2s", "KILL"])
    watchdog.wait_log(f"worker {hung}.*KILL")
    watchdog.stop()
    assert queue.wait("done", queue.enqueue(0)) != hung
    assert master.poll() is None


@pytest.mark.parametrize(("kind", "arguments"), [(Dramatiq, ["-p", 2]), (Huey, ["-k", "process", "-w", 2])])
def test_with_the_adapter_the_other_workers_go_on_taking_jobs(sandbox, kind, arguments):
    queue = kind(sandbox)
    master = queue.start(*arguments)
    busy = queue.wait("started", queue.enqueue())
    watchdog = queue.watch(master, max_rss="1GiB")
    watchdog.wait(lambda: str(busy) in watchdog.ask("ps"), "the worker")
    watchdog.ask("recycle", str(busy))
    wait_report(sandbox, busy, draining=1)
    jobs = [queue.enqueue(0) for _ in range(10)]  # more than the busy worker can fetch ahead
    watchdog.wait(lambda: set(jobs) & set(dict(queue.noted("done"))), "another worker to run a job")
    queue.release()
    queue.assert_all_done_once()
    watchdog.wait_log(f"worker {busy} exited")
    assert "HUP" not in watchdog.log


def test_dramatiqs_workers_are_found_below_a_fork_server(sandbox):
    """As from Python 3.14."""
    queue = Dramatiq(sandbox)
    (sandbox.folder / "bin").mkdir()
    program = sandbox.write("bin/dramatiq", f"#!{sys.executable}{FORK_SERVER}")
    program.chmod(0o755)
    queue.env["PYTHONSAFEPATH"] = "1"
    master = queue.run([program, "dramatiq_app", "-p", 2], adapter=False)
    assert_one_signal_lets_jobs_finish(queue, master, "parent:HUP")
    queue.wait("done", queue.enqueue(0))


def test_the_rest_of_dramatiqs_last_batch_goes_back_to_its_queue(sandbox):
    queue = Dramatiq(sandbox)
    from dramatiq.brokers.redis import RedisBroker

    from watchdog_sidecar.adapters.dramatiq.worker import Watching

    for _ in range(3):
        queue.enqueue(0)
    broker = RedisBroker(client=queue.redis, middleware=[Watching()])
    next(consumer := broker.consume("default", prefetch=3))
    assert queue.waiting() == 0
    broker.emit_before("consumer_thread_shutdown", SimpleNamespace(consumer=consumer))
    assert queue.waiting() == 2


def test_a_fork_function_of_dramatiq_is_a_helper(sandbox):
    queue = Dramatiq(sandbox)
    master = queue.start("-p", 1, "-f", "dramatiq_app:helper", adapter=False)
    watchdog = queue.watch(master, max_rss="1GiB")
    watchdog.wait(lambda: "Fork process" in queue.log and "a helper of dramatiq" in watchdog.ask("ps"), "the helper")
    assert watchdog.metric("workers") == 1


@pytest.mark.parametrize(
    ("version", "arguments", "adapter", "signal"),
    [
        (None, [], False, "INT"),
        (None, ["-g", "TERM"], False, "TERM"),
        (None, ["-g", "TERM"], True, "USR2"),
        ("2.5.2", [], True, "USR2"),
    ],
)
def test_a_huey_consumer_with_threads_gets_its_graceful_signal(sandbox, version, arguments, adapter, signal):
    queue = Huey(sandbox, version)
    consumer = queue.start(*arguments, adapter=adapter)
    assert_one_signal_lets_jobs_finish(queue, consumer, signal)
    assert consumer.wait(60) == 0


@pytest.mark.parametrize(("kind", "arguments"), [(Dramatiq, ["-p", 1]), (Huey, []), (Huey, ["-k", "process"])])
def test_the_adapter_counts_and_names_jobs(sandbox, kind, arguments):
    queue = kind(sandbox)
    queue.start(*arguments)
    queue.wait("done", queue.enqueue(0))
    pid = queue.wait("started", queue.enqueue())
    wait_report(sandbox, pid, adapter=queue.runtime, ready=1, done=1, busy=1, job="mail")
