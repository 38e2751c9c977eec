"""Traffic comes from the progress callback, which runs between two steps: all that a live client can do."""

import itertools
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.queues.store import active_job, job

redis = pytest.importorskip("redis", reason="needs redis-py: pip install '.[redis]'")

from watchdog_sidecar.queues import Refused, Unsettled, find, move, walk  # noqa: E402

MAIL = job("Mail")


def mixed(count, start=0):
    return [job("Mail" if number % 10 else "Report", number) for number in range(start, start + count)]


def reports(payloads):
    return [payload for payload in payloads if b"Report" in payload]


def others(payloads):
    return [payload for payload in payloads if b"Report" not in payload]


def once(action):
    actions = [action]
    return lambda _: actions and actions.pop()()


def test_find_counts_all_and_lists_the_first(store):
    payloads = [b"junk", *mixed(10_000)]
    store.push("default", payloads)
    result = find(store.client, "default", "Report", limit=3)
    assert (result.scanned, result.matched, result.malformed, result.moved) == (10_001, 1000, 1, 0)
    assert [found.args for found in result.jobs] == [[0], [10], [20]]
    assert result.classes == {"Mail": 9000, "Report": 1000}
    assert store.read("default") == payloads


@pytest.mark.parametrize("options", [{}, {"decode_responses": True}, {"protocol": 2}, {"protocol": 3}])
def test_move_keeps_bytes_and_leaves_malformed_payloads(store, options):
    odd = b'{ "args":[1.10,"\\u00e9"], "class":"\\u0052eport" }\n'
    store.push("default", [b"\xff", odd, MAIL, active_job("Report", 1), b"", odd])
    store.client.rpush("resque:queue:slow", MAIL)
    result = move(redis.Redis.from_url(store.url, **options), "default", "slow", "Report")
    assert (result.moved, result.malformed) == (3, 2)
    assert store.read("default") == [b"\xff", MAIL, b""]
    assert store.read("slow") == [MAIL, odd, active_job("Report", 1, queue="slow"), odd]
    assert store.client.smembers("resque:queues") == {b"default", b"slow"}
    assert len(store.client.keys()) == 3


def test_a_dry_run_or_no_match_changes_nothing(store):
    store.push("default", mixed(100))
    changes = store.client.info()["rdb_changes_since_last_save"]
    assert move(store.client, "default", "slow", "Report", dry_run=True).matched == 10
    assert move(store.client, "default", "slow", "Absent").moved == 0
    assert store.client.info()["rdb_changes_since_last_save"] == changes


def test_an_empty_queue_is_known(store):
    store.push("default", [])
    assert move(store.client, "default", "slow", "Report").scanned == 0


def test_large_payloads_shorten_the_steps(store):
    payloads = [job(name, "x" * 200_000, n) for n in range(20) for name in ["Mail", "Report"]]
    store.push("default", payloads)
    steps = []
    move(store.client, "default", "slow", "Report", progress=steps.append)
    assert len(steps) == 8
    assert (store.read("default"), store.read("slow")) == (others(payloads), reports(payloads))


def test_a_step_that_runs_out_of_time_is_continued(store, monkeypatch):
    monkeypatch.setattr(walk, "WRITE_SECONDS", 0)
    payloads, steps = mixed(3200), []
    store.push("default", payloads)
    result = move(store.client, "default", "slow", "Report", progress=steps.append)
    assert (len(steps), result.scanned, result.matched, result.moved) == (10, 3200, 320, 320)
    assert (store.read("default"), store.read("slow")) == (others(payloads), reports(payloads))


_alphabet = [MAIL, job("Mail", 1), job("Report"), job("Report", 1)]
_runs = st.lists(st.tuples(st.lists(st.sampled_from(_alphabet), max_size=3), st.integers(1, 25)), max_size=8)
_floods = _runs.map(lambda runs: [payload for motif, times in runs for payload in motif * times])
_few = st.lists(st.sampled_from(_alphabet), max_size=5)
# Either pops or pushes stay within the context; test_a_pause_... covers both being beyond it.
_traffic = st.lists(st.tuples(st.integers(0, 5), _floods) | st.tuples(st.integers(0, 60), _few), max_size=12)


@settings(max_examples=250, suppress_health_check=list(HealthCheck))
@given(initial=_floods, traffic=_traffic)
def test_floods_of_duplicates_under_pops_and_pushes(store, monkeypatch, initial, traffic):
    """The model numbers every job, and expects each step to take the first matching ones."""
    monkeypatch.setattr(walk, "WINDOW_JOBS", 8)
    monkeypatch.setattr(walk, "CONTEXT_JOBS", 5)
    store.client.flushall()
    store.push("default", initial)
    numbers, traffic = itertools.count(), iter(traffic)
    source, target = [(next(numbers), payload) for payload in initial], []

    def check():
        moved = store.read("slow")
        for _ in moved[len(target) :]:
            first = next(entry for entry in source if b"Report" in entry[1])
            source.remove(first)
            target.append(first[1])
        assert (store.read("default"), moved) == ([payload for _, payload in source], target)

    def between_steps(_):
        check()
        pops, pushes = next(traffic, (0, []))
        store.pop("default", pops)
        store.push("default", pushes)
        source[:] = source[pops:] + [(next(numbers), payload) for payload in pushes]

    result = move(store.client, "default", "slow", "Report", progress=between_steps)
    check()
    assert result.moved == len(target)
    assert not reports(payload for number, payload in source if number < len(initial))


def test_a_pause_in_a_flood_of_identical_jobs_skips_nothing(store):
    store.push("default", [MAIL] * 8500 + [job("Report")] + [MAIL] * 8000)

    def pause():
        store.pop("default", 6000)
        store.push("default", [MAIL] * 6000)
        time.sleep(walk.PAUSE_SECONDS + 0.1)

    assert move(store.client, "default", "slow", "Report", progress=once(pause)).moved == 1


def test_counts_are_exact_while_workers_pop_and_producers_push(store):
    store.push("default", mixed(20_000))

    def traffic():
        store.pop("default", 3000)
        store.push("default", mixed(5000, 20_000))

    result = find(store.client, "default", "Report", limit=9999, progress=once(traffic))
    assert [found.args[0] for found in result.jobs] == list(range(0, 25_000, 10))


def test_jobs_put_back_at_the_head_do_not_restart_the_move(store):
    payloads, scanned = mixed(20_000), []
    store.push("default", payloads)

    def requeue(result):
        scanned.append(result.scanned)
        store.client.lpush("resque:queue:default", MAIL)

    move(store.client, "default", "slow", "Report", progress=requeue)
    assert scanned == sorted(set(scanned))
    assert store.read("slow") == reports(payloads)


def test_two_moves_at_once(store):
    payloads = [job(name, number) for number in range(5000) for name in ["Mail", "Report", "Sync"]]
    store.push("default", payloads)
    rival = once(lambda: move(store.client, "default", "sync", "Sync"))
    assert move(store.client, "default", "slow", "Report", progress=rival).moved == 5000
    assert [store.read(name) for name in ["default", "slow", "sync"]] == [payloads[i::3] for i in range(3)]


@pytest.mark.parametrize("payloads", [mixed(10_000), [MAIL, job("Report")] * 5000, [job("Report")] * 10_000])
def test_a_step_that_redis_py_sends_again_after_a_lost_reply(store, payloads):
    class Repeating(redis.Redis):
        def execute_command(self, *command, **options):
            super().execute_command(*command, **options)
            return super().execute_command(*command, **options)

    store.push("default", payloads)
    move(Repeating.from_url(store.url), "default", "slow", "Report")
    assert (store.read("default"), store.read("slow")) == (others(payloads), reports(payloads))


@pytest.mark.parametrize("length", [5, 50])
def test_a_queue_that_turns_over_between_steps_is_not_chased_for_ever(store, monkeypatch, length):
    monkeypatch.setattr(walk, "WINDOW_JOBS", 8)
    numbers = itertools.count()

    class Distant(redis.Redis):
        def execute_command(self, *command, **options):
            store.pop("default", length)
            store.push("default", [job("Report", next(numbers)) for _ in range(length)])
            return super().execute_command(*command, **options)

    client = Distant.from_url(store.url)
    if length == 5:
        assert move(client, "default", "slow", "Report").moved == 0
    else:
        with pytest.raises(Unsettled, match="changes faster"):
            move(client, "default", "slow", "Report")


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("default", "default", "same queue"),
        ("default ", " default", "same queue"),
        ("defualt", "slow", "no queue 'defualt' .* it has default"),
        ("default", " ", "one queue's name"),
        ("default", "a,b", "one queue's name"),
        ("default", "text", "holds no list"),
        ("text", "slow", "holds no list"),
        ("default", "*", "one queue's name"),
        ("default", "resque:queue:slow", "is a Redis key"),
    ],
)
def test_refusals(store, source, target, message):
    store.push("default", mixed(10))
    store.client.set("resque:queue:text", "text")
    with pytest.raises(Refused, match=message):
        move(store.client, source, target, "Report")
    assert store.read("default") == mixed(10)


def user(store, *rights):
    store.client.execute_command("ACL", "SETUSER", "mover", "reset", "on", ">pw", *rights)
    return redis.Redis.from_url(store.url, username="mover", password="pw")


@pytest.mark.parametrize("command", ["RPUSH", "LSET", "LREM", "SADD", "LRANGE", "LLEN", "EVAL", "SMEMBERS"])
def test_a_forbidden_command_is_named_and_fails_before_any_write(store, command):
    store.push("default", mixed(100))
    with pytest.raises(redis.ResponseError, match=command):
        move(user(store, "~*", "+@all", f"-{command}"), "default", "slow", "Report")
    assert (store.read("default"), store.read("slow")) == (mixed(100), [])


def test_a_forbidden_key_is_named(store):
    store.push("default", mixed(100))
    with pytest.raises(redis.ResponseError, match="resque:queue:slow"):
        move(user(store, "~resque:queues", "~resque:queue:default", "+@all"), "default", "slow", "Report")


def test_the_documented_rights_are_enough_and_need_no_clock(store):
    store.push("default", mixed(10_000))
    reader = ["~resque:*", "+eval", "+smembers", "+llen", "+lrange"]
    assert find(user(store, *reader), "default", "Report").matched == 1000
    mover = user(store, *reader, "+rpush", "+lset", "+lrem", "+sadd")
    assert move(mover, "default", "slow", "Report").moved == 1000
    assert (store.read("default"), store.read("slow")) == (others(mixed(10_000)), reports(mixed(10_000)))


@pytest.mark.parametrize("trouble", [("CONFIG", "SET", "maxmemory", 1), ("SET", "resque:queue:slow", "text")])
def test_trouble_in_redis_halfway_loses_nothing(store, trouble):
    payloads = mixed(10_000)
    store.push("default", payloads)
    moved = []

    def cause_trouble():
        moved.extend(store.read("slow"))
        store.client.execute_command(*trouble)

    try:
        with pytest.raises(redis.ResponseError):
            move(store.client, "default", "slow", "Report", progress=once(cause_trouble))
    finally:
        store.client.config_set("maxmemory", 0)
    gone = set(moved)
    assert gone
    assert store.read("default") == [payload for payload in payloads if payload not in gone]
