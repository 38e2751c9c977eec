"""With only `runtime` and a limit, the real watchdog finds the right processes and stops them the safe way."""

import re
import sys
import time

import psutil
import pytest

from harness.programs import need_module
from harness.queues import APPS, RQ, Celery, Resque, need_gem
from harness.sandbox import alive
from harness.waiting import wait_for
from harness.watchdog import Watchdog

titles = pytest.mark.parametrize("titles", [True, False], ids=["titles", "no titles"])


def scheduler_of(sandbox, process):
    said = wait_for(lambda: re.search(r"Scheduler for \w+ started with PID (\d+)", process.log.read_text()))
    return sandbox.adopt(int(said[1]))


def recycled(watchdog):
    return set(map(int, re.findall(r"recycling worker (\d+)", watchdog.log)))


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "first"),
    [
        pytest.param(Resque, [], {"adapter": False, "TERM_CHILD": "1"}, "QUIT", id="resque"),
        pytest.param(Resque, [], {"adapter": False, "FORK_PER_JOB": "false"}, "QUIT", id="resque without forks"),
        pytest.param(RQ, [], {}, "TERM", id="rq"),
        pytest.param(RQ, [], {"worker": "SimpleWorker"}, "TERM", id="rq SimpleWorker"),
        pytest.param(Celery, ["-c", 1], {}, "USR2", id="celery"),
    ],
)
def test_a_job_outlasts_every_timed_wait_of_the_stop(sandbox, kind, arguments, options, first):
    queue = kind(sandbox)
    worker = queue.start(*arguments, **options)
    queue.wait("started", queue.enqueue())
    watchdog = queue.watch(worker, max_age="100ms", stop=[first, "idle 1h", "200ms", "KILL"])
    watchdog.wait_metric("signals_total", 1, signal=first)
    watchdog.wait_polls()
    queue.release()
    queue.wait("done", 1)


@pytest.mark.parametrize(
    ("pool", "titles", "remap", "sent"),
    [
        ("solo", False, "", "TERM"),
        ("threads", False, "", "TERM"),
        ("gevent", False, "", "TERM"),
        ("solo", True, "", "INT"),
        ("threads", False, "SIGQUIT", "INT"),
        ("gevent", True, "SIGQUIT", "INT"),
    ],
)
def test_celery_without_children_needs_no_adapter(sandbox, pool, titles, remap, sent):
    if pool == "gevent":
        need_module("gevent")
    queue = Celery(sandbox, titles)
    queue.env["REMAP_SIGTERM"] = remap
    main = queue.start(f"--pool={pool}", adapter=False)
    queue.wait("started", queue.enqueue())
    queue.watch(main, max_age="100ms").wait_log(f"recycling worker {main.pid}.*sent {sent}")
    wait_for(lambda: "Warm shutdown" in queue.log, lambda: queue.log)
    queue.release()
    assert main.wait() == (0 if sent == "TERM" else 1)
    queue.assert_all_done_once()


@titles
def test_rqs_pool_and_scheduler_are_left_alone(sandbox, titles):
    queue = RQ(sandbox, titles)
    master = queue.start("-n", 1, command="worker-pool")
    scheduler = scheduler_of(sandbox, master)
    worker = scheduler.parent()
    watchdog = queue.watch(master, max_jobs=2, max_job_time="50s")
    queue.wait("done", queue.enqueue(0.5))
    assert watchdog.metric("workers") == 1
    assert alive(scheduler)
    queue.enqueue(0.5)
    watchdog.wait_log(f"replaced worker {worker.pid}")
    assert recycled(watchdog) == {worker.pid}
    assert watchdog.metric("signals_total") == 1
    queue.assert_all_done_once()


@titles
def test_rqs_scheduler_is_no_job_and_no_worker_even_as_an_orphan(sandbox, titles):
    queue = RQ(sandbox, titles)
    worker = queue.start("--with-scheduler", "--name", sandbox.token)
    scheduler = scheduler_of(sandbox, worker)
    watchdog = queue.watch({"cmdline": sandbox.token}, max_job_time="500ms")
    queue.enqueue()
    watchdog.wait(queue.failed, "the job to fail")
    worker.kill()
    watchdog.wait(lambda: watchdog.metric("workers") == 0, "the worker to go")
    watchdog.wait_polls(12)  # for a rescan, which finds its new parent
    assert (watchdog.metric("workers"), watchdog.metric("signals_total")) == (0, 1)
    assert alive(scheduler)


def test_a_program_that_a_simple_workers_job_left_running_is_no_job(sandbox):
    queue = RQ(sandbox)
    worker = queue.start(worker="SimpleWorker")
    queue.wait("done", queue.enqueue(0, name="helped"))
    [helper] = psutil.Process(worker.pid).children()
    sandbox.adopt(helper.pid)
    watchdog = queue.watch(worker, max_job_time="100ms", max_age="2s")
    watchdog.wait_log(f"worker {worker.pid} exited")
    assert watchdog.metric("signals_total") == 1
    assert alive(helper)


@pytest.mark.parametrize(("titles", "start_method"), [(True, "fork"), (False, "fork"), (False, "spawn")])
def test_celerys_main_process_and_beat_are_left_alone(sandbox, titles, start_method):
    queue = Celery(sandbox, titles, worker_pool_start_method=start_method)
    main = queue.start("-c", 1, "--beat")
    child = queue.wait("done", queue.enqueue(0))
    helpers = [helper for helper in psutil.Process(main.pid).children() if helper.pid != child]
    watchdog = queue.watch(main, max_age="1s", max_unavailable="100%")
    watchdog.wait_metric("recycles_total", 2)
    assert helpers
    assert all(map(alive, helpers))
    assert child in recycled(watchdog)
    assert not recycled(watchdog) & {main.pid, *(helper.pid for helper in helpers)}
    assert watchdog.metric("pool_held") == 0
    queue.enqueue(0)
    queue.assert_all_done_once()


def test_a_booting_resque_worker_is_seen_but_gets_no_signal(sandbox):
    queue = Resque(sandbox)
    booting = sandbox.write("booting", "")
    worker = queue.start(adapter=False)
    watchdog = queue.watch(worker, max_age="100ms", boot_time="200ms")
    watchdog.wait_metric("pool_held", 1, cause="not_ready")
    assert watchdog.metric("signals_total") == 0
    booting.unlink()
    assert worker.wait() == 0
    assert watchdog.wait(lambda: recycled(watchdog), "the log line") == {worker.pid}


def test_the_first_job_after_a_slow_boot_is_not_taken_for_a_worker(sandbox):
    queue = Resque(sandbox)
    booting = sandbox.write("booting", "")
    script = f"require '{APPS}/jobs'; Resque::Worker.new.work(0.1)"
    env = {**queue.env, "TERM_CHILD": "1", "RESQUE_PROCLINE_PREFIX": f"{sandbox.token}-"}
    worker = sandbox.start(["ruby", "-e", script], env=env)
    pool = {"runtime": "resque", "match": {"cmdline": f"^{sandbox.token}-"}, "max_rss": "100MiB"}
    time.sleep(3.2)  # the watchdog keeps reading a younger process's title
    watchdog = Watchdog(sandbox, {"jobs": pool}, interval="1s")
    job = queue.enqueue(mebibytes=100)
    booting.unlink()
    queue.wait("started", job)
    watchdog.wait_log("watching 1 worker")
    watchdog.wait(lambda: watchdog.metric("pool_rss_bytes") > 130 << 20, "a look at the job")
    queue.release()
    queue.assert_all_done_once()
    assert watchdog.metric("signals_total") == 0
    assert worker.poll() is None


def test_the_job_of_a_killed_resque_worker_is_not_taken_for_a_worker(sandbox):
    queue = Resque(sandbox)
    worker = queue.start(adapter=False, TERM_CHILD="1", RESQUE_PROCLINE_PREFIX=f"{sandbox.token}-")
    sandbox.adopt(queue.wait("started", queue.enqueue()))
    worker.kill()
    worker.wait()
    pool = {"runtime": "resque", "match": {"cmdline": sandbox.token}, "max_age": "100ms", "boot_time": "200ms"}
    watchdog = Watchdog(sandbox, {"jobs": pool})
    watchdog.wait_metric("pool_held", 1, cause="ambiguous")
    queue.release()
    queue.wait("done", 1)
    assert watchdog.metric("signals_total") == 0


def test_resque_pool_keeps_its_master_and_replaces_its_workers(sandbox):
    need_gem("resque/pool", "resque-pool")
    queue = Resque(sandbox)
    script = f"require '{APPS}/jobs'; require 'resque/pool'; Resque::Pool.new('work' => 2).start.join"
    master = queue.run(["ruby", "-e", script], adapter=False)
    for _ in range(4):
        queue.enqueue(0.5)
    queue.watch({"parent": queue.match(master)}, max_age="500ms").wait_metric("recycles_total", 3)
    queue.assert_all_done_once()
    assert master.poll() is None


@pytest.mark.parametrize(
    ("runtime", "words"),
    [("resque", "resque-3.0.0: Waiting for work"), ("rq", "rq worker"), ("celery", "celery worker -P solo")],
)
def test_a_program_that_only_mentions_a_worker_is_left_alone(sandbox, runtime, words):
    sandbox.start([sys.executable, "-c", "import time; time.sleep(600)", *words.split(), sandbox.token])
    pool = {"runtime": runtime, "match": {"cmdline": sandbox.token}, "hard_rss": "1MiB", "boot_time": "100ms"}
    watchdog = Watchdog(sandbox, {"jobs": pool})
    watchdog.wait_log("no worker matches")
    assert watchdog.metric("signals_total") == 0
