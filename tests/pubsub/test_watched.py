"""Pub/Sub workers under the real watchdog."""

import sys

import psutil
import pytest

from harness.emulator import client_env
from harness.link import Link
from harness.pubsub_workers import GATED, RECORD
from harness.sandbox import alive
from harness.watchdog import Watchdog

# A message that a worker left leased would not come back within the test.
long_leases = pytest.mark.parametrize("subscription", [{"ackDeadlineSeconds": 600}], indirect=True, ids=[""])


def watch(sandbox, **rules):
    return Watchdog(sandbox, {"jobs": {"runtime": "pubsub", "match": {"cmdline": sandbox.token}, **rules}})


@long_leases
def test_max_jobs_recycles_worker_after_worker_and_each_message_runs_once(sandbox, workers, subscription, kind):
    watchdog = watch(sandbox, max_jobs=20)
    for turn in range(3):
        subscription.publish(*range(turn * 50, turn * 50 + 50))
        workers.start(kind, f"sleep 0.05; {RECORD}", 4)
        workers.wait_exit()
    watchdog.wait_metric("recycles_total", 3, reason="jobs")
    watchdog.wait_metric("jobs_total", len(workers.lines("done")))
    assert watchdog.metric("signals_total") == watchdog.metric("signals_total", signal="TERM") == 3
    assert sorted(map(int, workers.lines("done") + subscription.take())) == list(range(150))
    assert subscription.unacked() == []


def test_a_subscriber_that_stops_receiving_is_recycled(sandbox, workers, emulator, kind):
    with Link(emulator.port) as link:
        workers.env = client_env(link.port)
        deaf = workers.start(kind, RECORD)
        workers.wait_report("ready=1")
        link.cut()
        workers.wait(lambda: "cannot pull" in workers.log)
        watchdog = watch(sandbox, max_time_without_job="1s")
        watchdog.wait_metric("recycles_total", 1, timeout=30, reason="no_jobs")
        workers.wait_exit()
    watchdog.wait_log(f"recycling worker {deaf.pid}")
    assert watchdog.metric("signals_total") == 1


@long_leases
def test_three_running_are_acked_and_five_prefetched_are_released(sandbox, workers, subscription):
    subscription.publish(*range(8))
    workers.start("adapter", GATED, 3, prefetch=5)
    workers.wait_lines("started", 3)
    assert subscription.take() == []  # it holds all eight
    watchdog = watch(sandbox, max_age="1s")
    workers.wait_report("draining=1")
    released = []
    workers.wait(lambda: released.extend(subscription.take()) or len(released) >= 5, timeout=30)
    assert workers.lines("done") == []  # so they did not wait for the drain to end
    workers.open_gate()
    workers.wait_exit()
    assert sorted(workers.lines("started")) == sorted(workers.lines("done"))
    assert len(released) == 5 and sorted(map(int, workers.lines("done") + released)) == list(range(8))
    assert subscription.unacked() == []
    assert watchdog.metric("recycles_total", reason="age") == watchdog.metric("signals_total") == 1


HOG = """
import os, sys, time
if sys.stdin.read() == "hog":
    os.system("sleep 300 & echo $! >> pids")
    while not os.path.exists("grow"):
        time.sleep(0.02)
    ballast = b"x" * 200_000_000
while not os.path.exists("go"):
    time.sleep(0.02)
"""


@pytest.mark.parametrize("script", ["exec {}", "{}; exit $?"], ids=["program", "script"])
def test_a_task_over_max_job_rss_is_ended_alone(sandbox, workers, subscription, script):
    hog_id, good_id = subscription.publish("hog", "good")
    runner = workers.start("runner", script.format(f"{sys.executable} {sandbox.write('hog.py', HOG)}"), 2)
    workers.wait_lines("pids", 1)
    helper = sandbox.adopt(int(workers.lines("pids")[0]))
    watchdog = watch(sandbox, max_job_rss="100MB")
    sandbox.write("grow", "")
    watchdog.wait_metric("recycles_total", 1, reason="job_rss")
    workers.wait(lambda: f"message {hog_id} failed" in workers.log)
    assert not alive(helper) and runner.poll() is None and "draining=0" in workers.report()
    assert f"message {good_id} " not in workers.log
    workers.open_gate()
    workers.wait(lambda: f"message {good_id} done" in workers.log)


def test_a_task_over_max_job_time_is_ended_and_comes_back(sandbox, workers, subscription):
    subscription.publish("x")
    script = f"[ $PUBSUB_DELIVERY_ATTEMPT = 1 ] && trap '' TERM && sleep 300; {RECORD}"
    runner = workers.start("runner", script)
    watchdog = watch(sandbox, max_job_time="2s", job_stop=["TERM", "200ms", "KILL"])
    workers.wait_lines("done", 1)
    assert "on attempt 1: ended by signal 9" in workers.log and runner.poll() is None
    assert watchdog.metric("recycles_total") == watchdog.metric("recycles_total", reason="job_time") == 1


HANGS = """
import subprocess, sys, time
from google.cloud import pubsub_v1
from watchdog_sidecar.adapters.pubsub import serve

helper = subprocess.Popen(["sleep", "300"], start_new_session=True)
serve(pubsub_v1.SubscriberClient(), sys.argv[1], lambda message: time.sleep(300))
"""


def test_a_hung_callback_ends_its_subscriber_not_a_helper(sandbox, workers, subscription):
    subscription.publish("x")
    subscriber = workers.run([sys.executable, sandbox.write("app.py", HANGS), subscription.path, sandbox.token])
    workers.wait_report("busy=1")
    sandbox.adopt(psutil.Process(subscriber.pid).children()[0].pid)
    watchdog = watch(sandbox, max_job_time="1s")
    assert watchdog.wait_log(r"(ending|recycling) .*?(\d+)")[2] == str(subscriber.pid), watchdog.log
    workers.wait_exit(-9)
    assert subscription.unacked() == ["x"]
