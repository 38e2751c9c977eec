"""Times moving a tenth of a queue, against popping and pushing one job at a time."""

import argparse
import json
import statistics
import tempfile
import time

import redis

from benchmarks.isolation import isolate
from harness.redis_server import start_redis
from harness.sandbox import Sandbox
from watchdog_sidecar.queues import move
from watchdog_sidecar.queues.jobs import ACTIVE_JOB

SOURCE, TARGET = "resque:queue:default", "resque:queue:reports"


def plain(number):
    return {"class": "MailJob" if number % 10 else "ReportJob", "args": [number, "pdf"]}


def active_job(number):
    job = plain(number)
    inner = {
        "job_class": job["class"],
        "job_id": f"{number:036}",
        "provider_job_id": None,
        "queue_name": "default",
        "priority": None,
        "arguments": job["args"],
        "executions": 0,
        "exception_executions": {},
        "locale": "en",
        "timezone": "UTC",
        "enqueued_at": "2026-01-01T00:00:00.000000000Z",
    }
    return {"class": ACTIVE_JOB, "args": [inner]}


def fill(client, size, make):
    client.flushall()
    for start in range(0, size, 10_000):
        numbers = range(start, min(start + 10_000, size))
        client.rpush(SOURCE, *(json.dumps(make(number), separators=(",", ":")) for number in numbers))


def timed_move(client, size, make):
    """The seconds that the move took, and the milliseconds for which each step held Redis."""
    fill(client, size, make)
    client.slowlog_reset()
    started = time.perf_counter()
    result = move(client, "default", "reports", "ReportJob")
    seconds = time.perf_counter() - started
    assert result.moved == client.llen(TARGET) == size - client.llen(SOURCE) == size // 10
    return seconds, [entry["duration"] / 1000 for entry in client.slowlog_get(100_000)]


def one_at_a_time(client, size, make, sample):
    """Seconds for the whole queue, scaled from `sample` jobs: each costs the same two round trips."""
    fill(client, size, make)
    sample = min(sample, size)
    started = time.perf_counter()
    for _ in range(sample):
        payload = client.lpop(SOURCE)
        job = json.loads(payload)
        name = job["args"][0]["job_class"] if job["class"] == ACTIVE_JOB else job["class"]
        client.rpush(TARGET if name == "ReportJob" else SOURCE, payload)
    return (time.perf_counter() - started) * size / sample


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--sample", type=int, default=100_000, help="most jobs to time one at a time")
    parser.add_argument("--active-job", action="store_true", help="use ActiveJob's longer payloads")
    options = parser.parse_args()
    make = active_job if options.active_job else plain
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        port = start_redis(sandbox, "--slowlog-log-slower-than", 1000, "--slowlog-max-len", 100_000)
        client = redis.Redis("127.0.0.1", port)
        print("| Jobs | Move | Per job | One at a time | Speed-up | Longest block |\n|---|---|---|---|---|---|")
        for size in options.sizes:
            runs = [timed_move(client, size, make) for _ in range(options.runs)]
            seconds = statistics.median(seconds for seconds, _ in runs)
            block = max(max(blocks, default=1) for _, blocks in runs)
            slow = one_at_a_time(client, size, make, options.sample)
            print(
                f"| {size:,} | {seconds:.2f} s | {seconds / size * 1e6:.1f} µs | {slow:.1f} s "
                f"| {slow / seconds:.0f}x | {block:.0f} ms |",
                flush=True,
            )


if __name__ == "__main__":
    isolate()
    main()
