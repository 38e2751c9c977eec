"""A pre-fork server that does as tests tell it: `puppet.py TOKEN WORKERS MASTER_CODE WORKER_CODE`.

Each process runs the Python that it finds in `order.PID`, and notes the signals that it gets in `signals`.
"""

import mmap
import os
import signal
import sys
import time
from contextlib import suppress

from watchdog_sidecar.adapters.reporter import reporter

respawn = True
drains_in = 0.0  # None: until told to exit
memory = []
exit_at = None


def grow(megabytes):
    memory.append(mmap.mmap(-1, megabytes * 2**20, mmap.MAP_PRIVATE))
    rewrite(memory[-1])


def rewrite(block):
    block[::4096] = b"x" * (len(block) // 4096)


def note(number, _):
    global exit_at
    with open("signals", "a") as file:
        print(os.getpid(), signal.Signals(number).name[3:], file=file)
    if drains_in is not None and exit_at is None:
        exit_at = time.monotonic() + drains_in
    if reporter._fields:
        reporter.announce(draining=1)


def obey():
    time.sleep(0.02)
    with suppress(FileNotFoundError), open(order := f"order.{os.getpid()}") as file:
        exec(file.read(), globals())
        os.unlink(order)


def fork():
    if pid := os.fork():
        return pid
    exec(sys.argv[4], globals())
    open(f"up.{os.getpid()}", "w").close()
    while exit_at is None or time.monotonic() < exit_at:
        obey()
    return os._exit(0)


for name in ("TERM", "INT", "QUIT", "HUP", "USR1", "USR2"):
    signal.signal(getattr(signal, f"SIG{name}"), note)
exec(sys.argv[3])
workers = {fork() for _ in range(int(sys.argv[2]))}
while True:
    obey()
    for pid in list(workers) if respawn else ():
        if os.waitpid(pid, os.WNOHANG)[0]:
            workers ^= {pid, fork()}
