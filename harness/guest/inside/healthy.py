"""
An app that does not leak, for WSGI (`app`) and ASGI (`asgi`). Its environment gives its habits. Sizes are KiB.

OBJECTS    small Python objects, made at import. An exiting fork copies these, unless something prevents it
LOADED     plain memory, taken at import
MODEL      taken by each worker on its first job
CACHE      taken by each worker over its first four jobs
FILES      mapped by each job from a file, and never unmapped. The kernel can reclaim that page cache
LOOKUPS    how many missing files each job looks for. The kernel can reclaim their entries too
FORKS      each job runs in a process of its own

`/job` is a job. `/job?peak=KIB&rise=SECONDS&hold=SECONDS` takes that much more for a while, one job at a time.
"""

import fcntl
import gc
import mmap
import os
import time
from contextlib import suppress
from itertools import count

# Jobs that arrive within this time of each other go to different workers.
JOB_SECONDS = 0.4
CACHE_JOBS = 4
_PEAK_STEPS = 8


def _habit(name):
    return int(os.environ.get(name, 0))


def _take(kib):
    # The kernel fills these pages at a small part of what writing to them costs under emulation.
    return mmap.mmap(-1, kib * 1024, mmap.MAP_PRIVATE | mmap.MAP_POPULATE) if kib else None


# Two such lists take a KiB.
_kept = [[[None] * 54 for _ in range(2 * _habit("OBJECTS"))], _take(_habit("LOADED"))]
if _habit("OBJECTS"):
    gc.collect()  # or, depending on their number, the master would do so after forking, and copy some
_job_numbers = count()


def _warm_up():
    number = next(_job_numbers)
    if number == 0:
        _kept.append(_take(_habit("MODEL")))
    if number < CACHE_JOBS:
        _kept.append(_take(_habit("CACHE") // CACHE_JOBS))
    if size := _habit("FILES") * 1024:
        # All of it is a hole, so its pages are clean, and no disk is waited for.
        with open(f"/var/tmp/pages-{os.getpid()}-{number}", "w+b") as file:
            file.truncate(size)
            _kept.append(mmap.mmap(file.fileno(), size, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ))
    for lookup in range(_habit("LOOKUPS")):
        os.access(f"/var/tmp/{os.getpid()}-{number}-{lookup:0200}", os.F_OK)


def _work(query):
    if not query:
        time.sleep(JOB_SECONDS)
        return
    orders = {key: float(value) for key, value in (pair.split("=") for pair in query.split("&"))}
    with open(os.path.expanduser("~/peak"), "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        taken = []
        for _ in range(_PEAK_STEPS):
            time.sleep(orders["rise"] / _PEAK_STEPS)
            taken.append(_take(int(orders["peak"]) // _PEAK_STEPS))
        time.sleep(orders["hold"])
        taken.clear()


def _status_of(path, query):
    if path != "/job":
        return 200
    _warm_up()
    if not _habit("FORKS"):
        _work(query)
        return 200
    if (child := os.fork()) == 0:
        with suppress(BaseException):
            _work(query)
            os._exit(0)
        os._exit(1)
    return 500 if os.waitpid(child, 0)[1] else 200


def app(environ, start_response):
    start_response(f"{_status_of(environ['PATH_INFO'], environ['QUERY_STRING'])} Done", [("Content-Length", "3")])
    return [b"ok\n"]


async def asgi(scope, receive, send):
    status = _status_of(scope["path"], scope["query_string"].decode())
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-length", b"3")]})
    await send({"type": "http.response.body", "body": b"ok\n"})
