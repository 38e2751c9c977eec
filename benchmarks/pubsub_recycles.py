"""Hands 1,000 messages through 20 recycles, and through 20 kills, of each kind of Pub/Sub worker."""

import statistics
import tempfile

from benchmarks.isolation import isolate
from harness.emulator import Emulator, Subscription
from harness.pubsub_workers import KINDS, Workers
from harness.sandbox import Sandbox

MESSAGES, RECYCLES = 1000, 20


def measure(emulator, kind, kill):
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        subscription = Subscription(emulator, ackDeadlineSeconds=10)
        workers = Workers(sandbox, subscription)
        gaps = workers.relay(kind, MESSAGES, RECYCLES, kill)
        done = workers.lines("done")
        print(
            f"{kind}, {'KILL' if kill else 'TERM'}: {len(set(done))} done, "
            f"{len(done) - len(set(done))} repeats, {len(subscription.unacked())} unacked; "
            f"from ready to a finished message: median {statistics.median(gaps):.2f} s, worst {max(gaps):.2f} s",
            flush=True,
        )


def main():
    isolate()
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        emulator = Emulator(sandbox)
        for kill in (False, True):
            for kind in KINDS:
                measure(emulator, kind, kill)


if __name__ == "__main__":
    main()
