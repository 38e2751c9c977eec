"""What the adapter and the runner both promise about messages."""

import random
import time
from itertools import pairwise

import pytest

from harness.emulator import Subscription, client_env
from harness.link import Link
from harness.pubsub_workers import GATED, KINDS, RECORD, Workers


def with_subscription(**settings):
    return pytest.mark.parametrize("subscription", [settings], indirect=True, ids=[""])


# A message that a worker left leased would not come back within the test.
@with_subscription(ackDeadlineSeconds=600)
def test_recycles_handle_each_message_once_and_leave_none_leased(workers, subscription, kind):
    workers.relay(kind, messages=120, recycles=2)
    assert sorted(map(int, workers.lines("done"))) == list(range(120))
    assert subscription.unacked() == []


def test_kills_lose_no_message(workers, subscription, kind):
    workers.relay(kind, messages=90, recycles=2, kill=True, after_each=subscription.expire_leases)
    assert set(map(int, workers.lines("done"))) == set(range(90))
    assert subscription.unacked() == []


def test_a_task_three_times_as_long_as_the_ack_deadline_runs_once(sandbox, emulator):
    # Both kinds at once, to halve the wait. Half of it is spent draining, when leases must hold too.
    pair = [Workers(sandbox, Subscription(emulator, ackDeadlineSeconds=4)) for _ in KINDS]
    for workers, kind in zip(pair, KINDS, strict=True):
        workers.subscription.publish(kind)
        workers.start(kind, GATED)
    workers.wait_lines("started", 2)
    time.sleep(6)
    for workers in pair:
        assert workers.subscription.take() == []
        workers.drain()
    time.sleep(6)
    assert [workers.subscription.take() for workers in pair] == [[], []]
    workers.open_gate()
    for workers in pair:
        workers.wait_exit()
        assert workers.subscription.unacked() == []
    assert sorted(workers.lines("started")) == sorted(workers.lines("done")) == sorted(KINDS)


def test_large_empty_and_binary_data_arrive_whole(workers, subscription, sandbox, kind):
    payloads = [random.Random(1).randbytes(10_000_000), b"", bytes(range(256))]
    for data in payloads:
        subscription.publish(data, attributes={"needed": "by an empty message"})
    workers.start(kind, "cat > data.$$; echo $$ >> done")
    workers.wait_lines("done", 3)
    workers.stop()
    assert {(sandbox.folder / f"data.{pid}").read_bytes() for pid in workers.lines("done")} == set(payloads)
    assert subscription.unacked() == []


def test_a_failing_message_backs_off_and_the_others_pass_it(workers, subscription, sandbox, kind):
    subscription.publish("bad", *range(20))
    workers.start(kind, 'read m; if [ $m = bad ]; then touch "try.$$"; exit 1; fi; echo $m >> done')
    workers.wait_lines("done", 20)
    workers.wait(lambda: len(list(sandbox.folder.glob("try.*"))) >= 3)
    workers.stop()
    gaps = [b - a for a, b in pairwise(sorted(path.stat().st_mtime for path in sandbox.folder.glob("try.*")))]
    assert gaps[0] > 0.9 and gaps[1] > 1.9
    assert subscription.unacked() == ["bad"]


def test_it_outlives_its_connection_and_acks_what_it_finished_meanwhile(workers, subscription, emulator, kind):
    with Link(emulator.port) as link:
        workers.env = client_env(link.port)
        subscription.publish("before")
        workers.start(kind, GATED, 2)
        workers.wait_lines("started", 1)
        link.cut()
        workers.open_gate()
        workers.wait(
            lambda: "cannot pull" in workers.log and "cannot send acks" in workers.log and workers.lines("done")
        )
        time.sleep(2)  # the emulator goes on serving the Pull that was cut off, and would lease it the next message
        link.connect()
        subscription.publish("after")
        workers.wait_lines("done", 2)
        workers.stop()
    assert workers.lines("done") == ["before", "after"]
    assert subscription.unacked() == []


@with_subscription(enableMessageOrdering=True)
def test_messages_of_one_key_run_in_turn(workers, subscription, kind):
    subscription.publish(*range(8), orderingKey="key")
    workers.start(kind, f"echo start >> done; sleep 0.05; {RECORD}", 4)
    workers.wait_lines("done", 16)
    assert workers.lines("done") == [line for number in range(8) for line in ("start", str(number))]


def test_slow_work_leaves_the_other_messages_to_other_workers(workers, subscription, kind):
    subscription.publish(*range(10))
    workers.start(kind, GATED, 2)
    workers.wait_lines("started", 2)
    workers.wait_report("busy=2")
    assert len(subscription.take()) == 8
