"""`watchdog pubsub` and its tasks."""

import json
import os
import signal
from datetime import datetime

import psutil
import pytest

from harness.emulator import PROJECT
from harness.pubsub_workers import GATED, RECORD
from harness.sandbox import alive
from harness.watchdog import COMMAND

# A child, a grandchild, an orphan, and one in a group of its own. All ignore TERM.
FAMILY = """
(trap '' TERM
 sleep 300 & echo $! >> pids
 sh -c 'sleep 300 & echo $! >> pids; wait' & echo $! >> pids
 (sleep 300 & echo $! >> pids)
 bash -c 'set -m; sleep 300 & echo $! >> pids'
 wait) &
"""
FAMILY_SIZE = 5


def adopt_family(workers, size=FAMILY_SIZE):
    workers.wait_lines("pids", size)
    return [workers.sandbox.adopt(int(pid)) for pid in workers.lines("pids")[:size]]


def test_a_pubsubtaskrunner_command_line_works_unchanged(workers, subscription, sandbox):
    (sandbox.folder / "logs").mkdir()
    flags = (
        f"-project {PROJECT} --subscription={subscription.name} -credentials= --parallelism 2 -tasklogdir=logs "
        "-maxtasklogkb 500 --taskttl 1h30m0.5s -commandtimeout=1.5m -termtimeout 500ms"
    )
    subscription.publish("x")
    workers.run([*COMMAND, "pubsub", *flags.split(), "echo", "-parallelism", "--help", "--", "-h"])
    workers.wait_lines("logs/task0.log", 1)
    workers.stop()
    assert workers.lines("logs/task0.log") == ["-parallelism --help -- -h"]
    assert subscription.unacked() == []


def test_the_environment_describes_the_message(workers, subscription, sandbox):
    attributes = {"plain": "a b", "odd-name": "$(touch hacked)\né", "a-b": "dash", "a_b": "real", "nul": "a\0b"}
    [message_id] = subscription.publish("x", attributes=attributes, orderingKey="key")
    script = "env -0 > env.$PUBSUB_DELIVERY_ATTEMPT; echo >> done; [ $PUBSUB_DELIVERY_ATTEMPT = 2 ]"
    workers.run(workers.runner_command(script), PUBSUB_ATTR_stale="inherited", OURS="kept")
    workers.wait_lines("done", 2)
    env = dict(entry.split("=", 1) for entry in (sandbox.folder / "env.2").read_text().split("\0")[:-1])
    assert (env["PUBSUB_MESSAGE_ID"], env["PUBSUB_ORDERING_KEY"], env["OURS"]) == (message_id, "key", "kept")
    assert env["PUBSUB_SUBSCRIPTION"] == subscription.path
    assert datetime.strptime(env["PUBSUB_PUBLISH_TIME"], "%Y-%m-%dT%H:%M:%S.%fZ").year > 2000
    assert json.loads(env["PUBSUB_ATTRIBUTES"]) == attributes
    assert {name: value for name, value in env.items() if name.startswith("PUBSUB_ATTR_")} == {
        "PUBSUB_ATTR_plain": "a b",
        "PUBSUB_ATTR_odd_name": attributes["odd-name"],
        "PUBSUB_ATTR_a_b": "real",
    }
    assert "on attempt 1: exit status 1; it comes back in 1s" in workers.log


def test_a_command_need_not_read_its_input(workers, subscription):
    subscription.publish(bytes(2_000_000))
    workers.start("runner", "echo >> done")
    workers.wait_lines("done", 1)
    workers.stop()
    assert subscription.unacked() == []


@pytest.mark.parametrize(
    "leader, size",
    [("trap '' TERM; setsid sleep 300 & echo $! >> pids", FAMILY_SIZE + 1), ("trap 'exit 0' TERM", FAMILY_SIZE)],
    ids=["ignores TERM", "goes first"],
)
def test_a_timed_out_task_leaves_no_process_behind(workers, subscription, leader, size):
    subscription.publish("x")
    workers.start("runner", f"{leader}; {FAMILY} wait", flags=["-commandtimeout=3s", "-termtimeout=300ms"])
    family = adopt_family(workers, size)
    workers.drain()
    workers.wait_exit()
    assert not any(map(alive, family))
    assert "timed out" in workers.log and "sending KILL" in workers.log
    assert subscription.unacked() == ["x"]


def test_a_failed_task_is_cleared_away_before_its_message_comes_back(workers, subscription):
    subscription.publish("x")
    workers.start("runner", f"{FAMILY} {GATED}; exit 3", flags=["-termtimeout=0"])
    family = adopt_family(workers)
    workers.open_gate()
    workers.wait(lambda: "exit status 3" in workers.log)
    assert not any(map(alive, family))


def test_background_work_of_a_successful_task_holds_no_slot_and_is_waited_for(workers, subscription):
    subscription.publish(1, 2)
    workers.start("runner", "read m; (until [ -e go ]; do sleep 0.05; done; sleep 1.5; echo $m >> done) &")
    workers.wait(lambda: workers.report()[:2] == ["2", "busy=0"])
    workers.drain()
    workers.open_gate()
    workers.wait_exit()
    assert sorted(workers.lines("done")) == ["1", "2"]
    assert subscription.unacked() == []


def test_background_work_ends_at_the_timeout(workers, subscription):
    subscription.publish("x")
    workers.start("runner", FAMILY, flags=["-commandtimeout=3s", "-termtimeout=0"])
    family = adopt_family(workers)
    workers.stop()
    assert not any(map(alive, family))
    assert subscription.unacked() == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_int_during_a_drain_ends_the_tasks_and_nacks_them(workers, subscription, number):
    subscription.publish("x")
    runner = workers.start("runner", f"trap '' TERM; {FAMILY} wait", flags=["-termtimeout=200ms"])
    family = adopt_family(workers)
    runner.send_signal(number)
    workers.wait_report("draining=1")
    assert all(map(alive, family))
    runner.send_signal(signal.SIGINT)
    workers.wait_exit()
    assert not any(map(alive, family))
    assert subscription.take() == ["x"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_deploy_that_follows_a_recycle_lets_the_tasks_finish(workers, subscription, number):
    subscription.publish("x")
    runner = workers.start("runner", GATED)
    workers.wait_lines("started", 1)
    workers.drain()
    runner.send_signal(number)
    workers.wait(lambda: "already draining" in workers.log)
    workers.open_gate()
    workers.wait_exit()
    assert (workers.lines("done"), subscription.unacked()) == (["x"], [])


def test_only_taskttl_discards_and_it_says_so(workers, subscription):
    [message_id] = subscription.publish("old")
    workers.start("runner", RECORD, flags=["-taskttl=1ms"])
    workers.wait(lambda: f"message {message_id} discarded" in workers.log)
    workers.stop()
    assert workers.lines("done") == subscription.unacked() == []


def test_each_slot_has_a_log(workers, subscription):
    subscription.publish(1, 2, 3)
    workers.start("runner", f"echo out; echo err >&2; {GATED}", 3)
    workers.wait_lines("started", 3)
    assert [workers.lines(f"task{slot}.log") for slot in range(3)] == [["out", "err"]] * 3


def test_a_log_over_its_size_is_rotated_before_a_task(workers, subscription, sandbox):
    subscription.publish(*(letter * 600 for letter in "abcde"), orderingKey="in turn")
    workers.start("runner", "cat; echo >> done", flags=["-maxtasklogkb=1"])
    workers.wait_lines("done", 5)
    assert [(sandbox.folder / name).stat().st_size for name in ("task0.log", "task0.log.prev")] == [600, 1200]


def test_a_command_that_vanishes_loses_no_message(workers, subscription, sandbox):
    program = sandbox.write("task", "#!/bin/sh\n")
    program.chmod(0o755)
    workers.run([*COMMAND, "pubsub", "-subscription", subscription.path, "./task"])
    workers.wait_report("ready=1")
    program.unlink()
    subscription.publish("x")
    workers.wait(lambda: "cannot start" in workers.log)
    workers.stop()
    assert subscription.unacked() == ["x"]


def test_a_task_inherits_none_of_the_runners_descriptors(workers, subscription):
    subscription.publish("x")
    workers.start("runner", "echo $$ >> pids; exec sleep 300")
    [task] = adopt_family(workers, 1)
    workers.wait(lambda: task.name() == "sleep" and task.status() == psutil.STATUS_SLEEPING)
    assert task.num_fds() == 3 and os.getsid(task.pid) == task.pid


@pytest.mark.parametrize(
    "words, complaint",
    [
        (["no-such-command"], "cannot run 'no-such-command'"),
        (["-tasklogdir", "nowhere", "true"], "cannot write logs in -tasklogdir nowhere"),
        (["-subscription", f"projects/{PROJECT}/subscriptions/missing", "true"], "NOT_FOUND"),
    ],
)
def test_what_is_missing_is_refused_before_any_message_is_taken(workers, subscription, words, complaint):
    subscription.publish("x")
    workers.run([*COMMAND, "pubsub", "-subscription", subscription.path, *words])
    workers.wait_exit(2)
    assert complaint in workers.log
    assert subscription.take() == ["x"]
