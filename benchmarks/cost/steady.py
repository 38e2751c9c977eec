"""The cost of watching workers that break no rule."""

import itertools
import os
import subprocess
import sys
from statistics import median
from zlib import crc32

import psutil

from benchmarks.cost.programs import compiled
from benchmarks.cost.watchers import Watcher, costs, start_exporter, start_monit, start_watchdog
from harness.watchdog import Watchdog
from watchdog_sidecar.host.procfs import Procfs


def crowd(sandbox, count, name, mebibytes=0, pause_ms=2000):
    """Processes that wake after each pause. They end with the benchmark's PID namespace, or the sandbox."""
    program = compiled("busy.c", sandbox.folder / name)
    script = f'for _ in $(seq {count}); do "$0" {mebibytes} {pause_ms} & done; exec >&-; wait'
    with sandbox.start(["sh", "-c", script, program], stdout=subprocess.PIPE).stdout as pids:
        return [int(pids.readline()) for _ in range(count)]


def among(sandbox, seconds, workers, processes, parked=False, pools=1, match=(), **rules):
    """The costs of the watchdog, monit and process-exporter."""
    crowd(sandbox, processes - workers, "bystander")
    names = [f"{sandbox.token}{number or ''}" for number in range(pools)]
    mebibytes = max(1000 // workers, 2)
    pids = [pid for name in names for pid in crowd(sandbox, workers // pools, name, mebibytes, pause_ms=400)]
    starts, jobs = {pid: Procfs().start_of(pid) for pid in pids}, itertools.count(1)

    def report():
        """Each worker's counter file, as an adapter writes it."""
        done = next(jobs)
        for pid, start in starts.items():
            line = b"%d busy=0 start=%d ready=1" % (done, start)
            descriptor = os.open(sandbox.counter_dir / str(pid), os.O_WRONLY | os.O_CREAT)
            os.write(descriptor, b"%b sum=%08x\n" % (line, crc32(line)))
            os.close(descriptor)

    report()
    sizes = [psutil.Process(pid).memory_info().rss for pid in pids]
    kilobytes = int(median(sizes) / 0.9 / 1024) if parked else 512 * 1024
    rules |= {"max_rss": f"{kilobytes}KiB", "max_age": "6h", "max_jobs": 100_000}
    config = {name: {"match": {"cmdline": f"^\\S*/{name} ", **dict(match)}, **rules} for name in names}
    dog = Watchdog(sandbox, config, interval="1s")
    pidfiles = [sandbox.write(f"w{pid}.pid", str(pid)) for pid in pids]
    monit = start_monit(sandbox, pidfiles, f"if memory > {kilobytes} kB then alert\n  if uptime > 6 hours then alert")
    watchers = [Watcher(dog.process.pid, dog.port), monit, start_exporter(sandbox, sandbox.token)]
    result = costs(sandbox, watchers, seconds, report)
    assert (dog.metric("workers"), dog.metric("recycles_total")) == (workers, 0), dog.log
    return result


def proportional(sandbox, seconds, **rule):
    """Eight workers share a master's 1 GB, so that RSS never proves the limit safe and smaps must be read."""
    code = "import os, time; x = b'x' * 10**9; any(os.fork() == 0 for _ in range(8)); time.sleep(9999)"
    sandbox.start([sys.executable, "-c", code, sandbox.token])
    dog = start_watchdog(sandbox, f" {sandbox.token}$", select="children", **rule)
    dog.wait_metric("workers", 8)
    [cost] = costs(sandbox, [Watcher(dog.process.pid, dog.port)], seconds)
    assert dog.metric("recycles_total") == dog.metric("errors_total") == 0, dog.log
    return cost
