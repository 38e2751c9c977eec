"""
Takes memory as a query says, such as `heap=512&every=0.25&times=40`.

heap, tmpfs, pipes   KiB to keep: on the heap, in an unlinked tmpfs file, or in pipe buffers
every, times         go on taking that much at this interval; for ever, unless `times` says how often
crash                end in a segmentation fault

`app` does so for each request. As a program, it does so once the scenarios have begun, and exits with 0 on TERM.
"""

import _signal as signal  # the public module would more than double the cost of a start
import fcntl
import gc
import mmap
import os
import sys
import time

BEGAN = "/mnt/inside/began"

_kept = []

# As is usual in a preloaded app. Without it, a worker's exit is most of what a recycle costs to emulate.
gc.freeze()


def obey(query):
    orders = {key: float(value) for key, value in (pair.split("=") for pair in query.split("&") if pair)}
    if "crash" in orders:
        os.kill(os.getpid(), signal.SIGSEGV)
    if "every" not in orders:
        _take(orders)
        return
    remaining = orders.get("times", float("inf"))

    def tick(*_):
        nonlocal remaining
        if remaining and os.path.exists(BEGAN):
            remaining -= 1
            _take(orders)

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, orders["every"], orders["every"])


def _take(orders):
    if size := int(orders.get("heap", 0) * 1024):
        # The kernel fills these pages at a small part of what writing to them costs under emulation.
        _kept.append(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    if size := int(orders.get("tmpfs", 0) * 1024):
        os.write(os.open("/dev/shm", os.O_TMPFILE | os.O_WRONLY), bytes(size))
    if size := int(orders.get("pipes", 0) * 1024):
        _, writer = os.pipe()
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, size)
        os.write(writer, bytes(size))


def app(environ, start_response):
    obey(environ["QUERY_STRING"])
    environ["wsgi.input"].read()
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    obey(sys.argv[1])
    while True:
        time.sleep(3600)
