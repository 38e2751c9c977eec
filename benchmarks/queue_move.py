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
from watchdog_sidecar.queues import move, walk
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


PAYLOADS = {"Plain": plain, "ActiveJob": active_job}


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


def one_deletion(client):
    """The milliseconds that Redis takes to delete one job from the middle, which no method can beat."""
    client.config_resetstat()
    for _ in range(10):
        client.lset(SOURCE, client.llen(SOURCE) // 2, "mark")
        client.lrem(SOURCE, 1, "mark")
    return client.info("commandstats")["cmdstat_lrem"]["usec_per_call"] / 1000


def one_at_a_time(client, size, sample):
    """Seconds for the whole queue, scaled from `sample` jobs: each costs the same two round trips."""
    sample = min(sample, client.llen(SOURCE))
    started = time.perf_counter()
    for _ in range(sample):
        payload = client.lpop(SOURCE)
        job = json.loads(payload)
        name = job["args"][0]["job_class"] if job["class"] == ACTIVE_JOB else job["class"]
        client.rpush(TARGET if name == "ReportJob" else SOURCE, payload)
    return (time.perf_counter() - started) * size / sample


def row(client, size, make, options):
    """Each run takes all its measures together, so that a change in the machine's load hits them alike."""
    runs = []
    for _ in range(options.runs):
        seconds, blocks = timed_move(client, size, make)
        floor, slow = one_deletion(client), one_at_a_time(client, size, options.sample)
        runs.append((seconds, slow, slow / seconds, max(blocks, default=1), floor))
    seconds, slow, speed_up, block, floor = map(statistics.median, zip(*runs, strict=True))
    return f"{size:,} | {seconds:.1f} s | {slow:.0f} s | {speed_up:.1f}x | {block:.0f} ms | {floor:.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--payloads", nargs="+", choices=PAYLOADS, default=list(PAYLOADS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--sample", type=int, default=20_000, help="most jobs to time one at a time")
    parser.add_argument("--step-bytes", type=int, default=walk.WINDOW_BYTES, help="try another size of step")
    options = parser.parse_args()
    walk.WINDOW_BYTES = options.step_bytes
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        port = start_redis(sandbox, "--slowlog-log-slower-than", 1000, "--slowlog-max-len", 100_000)
        client = redis.Redis("127.0.0.1", port)
        print("| Payload | Jobs | Move | One at a time | Speed-up | Longest block | One deletion |")
        print("|---|---|---|---|---|---|---|")
        for name in options.payloads:
            for size in options.sizes:
                print(f"| {name} | {row(client, size, PAYLOADS[name], options)} |", flush=True)


if __name__ == "__main__":
    isolate()
    main()
