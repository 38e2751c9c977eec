"""Messages per second of `watchdog pubsub true`, beside the rate of merely spawning `true`."""

import os
import shutil
import statistics
import tempfile
import time

from benchmarks.isolation import isolate
from harness.emulator import Emulator, Subscription
from harness.sandbox import Sandbox
from harness.waiting import wait_for
from harness.watchdog import COMMAND

MESSAGES, ROUNDS = 4000, 5


def spawn_rate(parallelism):
    program, environment = shutil.which("true"), dict(os.environb)
    started = time.monotonic()
    for count in range(MESSAGES + parallelism):
        if count >= parallelism:
            os.wait()
        if count < MESSAGES:
            os.posix_spawn(program, ["true"], environment)
    return MESSAGES / (time.monotonic() - started)


def runner_rate(emulator, parallelism):
    subscription = Subscription(emulator)
    for _ in range(MESSAGES // 1000):
        subscription.publish(*range(1000))
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        flags = ["-subscription", subscription.path, "-parallelism", parallelism]
        runner = sandbox.start([*COMMAND, "pubsub", *flags, "true"], env=emulator.env)
        counter = sandbox.counter_dir / str(runner.pid)
        wait_for(counter.exists)
        started = time.monotonic()
        wait_for(lambda: counter.read_text().startswith(f"{MESSAGES} "), "the runner to finish")
        elapsed = time.monotonic() - started
        runner.terminate()
        assert runner.wait() == 0 and not subscription.unacked()
    return MESSAGES / elapsed


def main():
    isolate()
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        emulator = Emulator(sandbox)
        for parallelism in (1, 8):
            rounds = [(runner_rate(emulator, parallelism), spawn_rate(parallelism)) for _ in range(ROUNDS)]
            runner, spawn = map(statistics.median, zip(*rounds, strict=True))
            shares = sorted(ours / bare for ours, bare in rounds)
            print(
                f"parallelism {parallelism}: runner {runner:.0f}/s, spawning alone {spawn:.0f}/s, "
                f"{runner / spawn:.0%} (rounds: {shares[0]:.0%} to {shares[-1]:.0%})",
                flush=True,
            )


if __name__ == "__main__":
    main()
