from datetime import datetime

import pytest

pytest.importorskip("google.cloud.pubsub_v1", reason="needs google-cloud-pubsub: pip install '.[pubsub]'")

from watchdog_sidecar.adapters.pubsub.backlog import MAX_WAIT_SECONDS, MAX_WAITING, Backlog, retry_delay
from watchdog_sidecar.adapters.pubsub.message import Message


def fill(backlog, *ids, now=0, **fields):
    messages = [Message(str(name), "", datetime(2020, 1, 1), **fields) for name in ids]
    for message in messages:
        backlog.add(message, now)
    return messages


def run(backlog, count, ran_for):
    for message in fill(backlog, *range(count)):
        backlog.finish(backlog.take(), ran_for, 0, acked=True)
        assert message.attempt == 1


def test_the_delay_doubles_up_to_the_longest_lease():
    assert [retry_delay(attempt, 0) for attempt in (1, 2, 3, 10, 11, 10**6)] == [1, 2, 4, 512, 600, 600]
    assert retry_delay(1, ran_for=59.5) == 60


def test_attempts_are_counted_unless_pubsub_counts_them():
    backlog, attempts = Backlog(), []
    for acked in (False, False, True, True):
        attempts.append(fill(backlog, "a")[0].attempt)
        backlog.finish(backlog.take(), 0, 0, acked=acked)
    assert attempts == [1, 2, 3, 1]
    assert fill(backlog, "a", attempt=7)[0].attempt == 7


def test_only_quick_work_is_fetched_ahead():
    backlog = Backlog()
    run(backlog, 50, ran_for=5)
    assert (backlog.wanted(0, now=0), backlog.wanted(3, now=0)) == (0, 3)
    run(backlog, 1000, ran_for=0.001)
    assert (backlog.wanted(3, now=0), backlog.wanted(3, now=1)) == (MAX_WAITING, 3)


def test_nothing_is_fetched_ahead_where_a_release_would_use_up_an_attempt():
    backlog = Backlog()
    for _ in fill(backlog, *range(50), attempts_limited=True):
        backlog.finish(backlog.take(), 0.001, 0, acked=True)
    assert backlog.wanted(3, now=0) == 3


def test_nothing_more_is_fetched_while_large_messages_wait():
    backlog = Backlog(prefetch=100)
    fill(backlog, "a", "b", data=bytes(10_000_000))
    assert backlog.wanted(0, now=0) == 0


def test_a_busy_key_holds_up_its_own_messages_only():
    backlog = Backlog()
    first, second = fill(backlog, 1, 2, ordering_key="key")
    [other] = fill(backlog, 3)
    assert [backlog.take() for _ in range(3)] == [first, other, None]
    assert backlog.wanted(2, now=0) == 2
    backlog.finish(first, 0, 0, acked=True)
    assert backlog.take() is second


def test_messages_stuck_behind_slow_work_are_given_up_beyond_the_prefetch():
    backlog = Backlog(prefetch=1)
    _, surplus = fill(backlog, 1, 2)
    fill(backlog, 3, ordering_key="key")
    fill(backlog, 4, now=5)
    assert backlog.remove_stale(MAX_WAIT_SECONDS - 1) == []
    assert backlog.remove_stale(MAX_WAIT_SECONDS + 1) == [surplus]
