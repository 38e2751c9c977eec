"""How far past a limit a worker gets before it is signalled."""

import random
import subprocess
import sys

from benchmarks.cost.watchers import start_monit, start_watchdog

LIMIT = 250_000_000
# Prints its RSS as of the watchdog's TERM and of monit's USR1.
LEAKER = f"""
import mmap, os, signal, sys, time, watchdog_sidecar
statm, kept, at = os.open("/proc/self/statm", os.O_RDONLY), [], {{}}
rss = lambda: int(os.pread(statm, 99, 0).split()[1]) * mmap.PAGESIZE

def leak_to(size):
    while rss() < size and len(at) < 2:
        kept.append(mmap.mmap(-1, 2**18, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))

for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: at.setdefault(number, rss()))
with watchdog_sidecar.job():
    leak_to({LIMIT} - 200e6)
time.sleep(float(sys.argv[1]))
began, idle = time.monotonic(), rss()
while len(at) < 2 and rss() < 2e9:
    leak_to(idle + 200e6 * (time.monotonic() - began))
    time.sleep(0.001)
print(at[signal.SIGTERM], at[signal.SIGUSR1])
"""
# Prints how many jobs it had finished at the TERM.
COUNTER = """
import os, signal, sys, time, watchdog_sidecar
signal.signal(signal.SIGTERM, lambda *_: (print(done, flush=True), os._exit(0)))
time.sleep(float(sys.argv[1]))
began, done = time.monotonic(), 0
while done < 50_000:
    with watchdog_sidecar.job():
        time.sleep(max(began + (done + 1) / 1000 - time.monotonic(), 0))
    done += 1
"""


def _trials(sandbox, code, count):
    moments = random.Random(0)
    for _ in range(count):
        command = [sys.executable, "-c", code, moments.uniform(3, 4), sandbox.token]
        worker = sandbox.start(command, stdout=subprocess.PIPE)
        sandbox.write("worker.pid", str(worker.pid))
        yield list(map(int, worker.communicate()[0].split()))


def overshoots(sandbox, count, **settings):
    """In MB: the watchdog's, and monit's, on the same workers."""
    start_watchdog(sandbox, f" {sandbox.token}$", max_rss=f"{LIMIT}B", **settings)
    kill = sandbox.write("kill.sh", 'kill -USR1 "$MONIT_PROCESS_PID"\n')
    rule = f'if memory > {LIMIT} B then exec "/bin/sh {kill}" repeat every 1 cycles'
    start_monit(sandbox, [sandbox.folder / "worker.pid"], rule)
    trials = [[(rss - LIMIT) / 1e6 for rss in sizes] for sizes in _trials(sandbox, LEAKER, count)]
    return list(zip(*trials, strict=True))


def jobs_at_signal(sandbox, count):
    start_watchdog(sandbox, f" {sandbox.token}$", max_jobs=5000)
    return [jobs for [jobs] in _trials(sandbox, COUNTER, count)]
