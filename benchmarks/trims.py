"""What a trim saves on an app that only fragments, and what it costs on one that leaks. docs/figures.md has more."""

import argparse
import re
import statistics
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.isolation import isolate
from harness import planted
from harness.sandbox import Sandbox
from harness.waiting import wait_for

ARMS = {"no watchdog": None, "`trim: false`": {"trim": False}, "default": {}}
DELAY_ARMS = {"neither": {"trim": False, "explain": False}, "a trim": {"explain": False}, "default": {}}


def fragmenting(sandbox, keys, seconds):
    store = planted.start_store(sandbox, "django", "freed_buffers")
    watchdog = keys is not None and planted.watch(sandbox, store, **keys)
    with store.load(clients=16) as load:
        largest, deadline = 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(psutil.NoSuchProcess):
                largest = max(largest, *(worker.memory_info().rss for worker in store.server.children()))
            time.sleep(0.1)
    counts = [round(watchdog.metric(name)) if watchdog else 0 for name in ("recycles_total", "trims_total")]
    return (
        *counts,
        f"{largest >> 20} MiB",
        f"{load.failed} of {load.served + load.failed:,}",
        f"{load.slowest * 1000:.0f} ms",
    )


def delay(sandbox, keys):
    """From a worker's crossing its limit to the first signal of its recycle."""
    store = planted.start_store(sandbox, "django", "module_cache")
    watchdog = planted.watch(sandbox, store, **keys)
    limit = int(re.search(r"max_rss: (\d+)B", watchdog.path.read_text())[1])
    with store.load():
        wait_for(lambda: any(worker.memory_info().rss > limit for worker in store.workers), "the limit")
        crossed_at = time.monotonic()
        watchdog.wait_log("recycling worker")
        return time.monotonic() - crossed_at


def in_a_sandbox(run, *arguments):
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        return run(sandbox, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print("| Only fragments | Recycles | Trims | Largest worker | Requests failed | Slowest |\n" + "|---" * 6 + "|")
    for arm, keys in ARMS.items():
        print("|", arm, "|", " | ".join(map(str, in_a_sandbox(fragmenting, keys, options.seconds))), "|", flush=True)
    print("\n| Leaks, and waits for | Median delay | Longest |\n" + "|---" * 3 + "|")
    for arm, keys in DELAY_ARMS.items():
        delays = [in_a_sandbox(delay, keys) for _ in range(options.runs)]
        print(f"| {arm} | {statistics.median(delays):.2f} s | {max(delays):.2f} s |", flush=True)


if __name__ == "__main__":
    isolate()
    main()
