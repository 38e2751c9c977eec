"""Moves are killed at random moments while a producer and consumers run."""

import itertools
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import psutil

from harness.sandbox import alive
from harness.waiting import wait_for
from tests.queues.store import job

KILLS = 55
MOVE = ["move", "default", "slow", "--class", "Report"]


def payloads():
    """Most jobs are duplicates, sometimes in long runs; the numbered ones expose any reordering."""
    rng = random.Random(1)
    for number in itertools.count():
        name = rng.choice(["Report", "Report", "Mail"])
        if rng.random() < 0.4:
            yield job(name, number)
        else:
            yield from [job(name)] * (1500 if rng.random() < 0.0005 else 1)


@contextmanager
def repeating(*actions):
    stop = threading.Event()

    def repeat(action):
        while not stop.wait(0.005):
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def test_no_job_is_lost_doubled_or_reordered(store, sandbox):
    stream, rng = payloads(), random.Random(2)
    pushing = threading.Lock()
    pushed, taken, kills = [], [], 0

    def produce(count=3):
        with pushing:
            batch = list(itertools.islice(stream, count))
            store.push("default", batch)
            pushed.extend(batch)

    def consume():
        with store.client.pipeline() as transaction:
            transaction.lpop("resque:queue:slow", 2).lpop("resque:queue:default", 3)
            taken.append([batch or [] for batch in transaction.execute()])

    def steps():
        return store.client.info("commandstats").get("cmdstat_eval", {}).get("calls", 0)

    command = [sys.executable, Path(__file__).with_name("forking_mover.py"), "queue", *MOVE]
    movers = sandbox.start(command, {"REDIS_URL": store.url}, stdin=PIPE, stdout=PIPE, text=True)

    def ask():
        print(file=movers.stdin, flush=True)
        return int(movers.stdout.readline())

    with repeating(produce, consume):
        while kills < KILLS:
            produce(max(0, 9000 - store.client.llen("resque:queue:default")) + 1000)
            # Counting steps, and not only time, spreads the kills over the move on a machine of any speed.
            step = steps() + rng.randint(1, 3)
            mover = psutil.Process(ask())
            while steps() < step and alive(mover):
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.04))
            mover.kill()
            status = ask()
            assert status in (0, -9), movers.log.read_text()
            kills += status == -9
        wait_for(lambda: any(slow for slow, _ in taken), "a moved job to be run")
    assert store.client.llen("resque:queue:slow") > 1000

    assert store.run(*MOVE).returncode == 0
    source = [payload for _, batch in taken for payload in batch] + store.read("default")
    target = [payload for batch, _ in taken for payload in batch] + store.read("slow")
    assert not any(b"Report" in payload for payload in store.read("default"))
    assert is_interleaving(pushed, source, target)


def is_interleaving(whole, first, second):
    """Whether `whole` splits into exactly these two sequences, each in its order."""
    if len(whole) != len(first) + len(second):
        return False
    # Duplicates make the split ambiguous: keep every possible count of jobs drawn from the first.
    states = {0}
    for seen, payload in enumerate(whole):
        from_first = {i + 1 for i in states if i < len(first) and first[i] == payload}
        states = from_first | {i for i in states if seen - i < len(second) and second[seen - i] == payload}
    return bool(states)


def test_the_check_notices_each_fault():
    assert is_interleaving("abaca", "aac", "ba")
    assert not is_interleaving("abaca", "aac", "b")
    assert not is_interleaving("abaca", "aac", "bb")
    assert not is_interleaving("abaca", "aaa", "cb")
