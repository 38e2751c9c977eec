"""The rows in which all three workers pass their limit at once, and each has a long stream or a stuck thread.

All must be replaced while that work goes on, and one more client must be served all the while.
"""

import http.client
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

import psutil

from harness.loss import web
from harness.loss.rows import Mode, Result, Row
from harness.sandbox import Sandbox, alive, freeze
from harness.standalone_servers import Uvicorn
from harness.web_servers import Puma, Unicorn, WebServer

STREAM, STUCK = "/heavy/stream", "/heavy/hold"
SLOW = "waited 1 s"
# Half of what those two routes take.
ROOM_MIB = 15
REPLACED_WITHIN = 60


def hold_up(server: WebServer, worker: psutil.Process, path: str) -> http.client.HTTPConnection:
    """The other workers are suspended for a moment, so that this one gets the request."""
    with ExitStack() as resume:
        for other in set(server.children()) - {worker}:
            freeze(other)
            resume.callback(other.resume)
        connection = server.connection()
        connection.request("POST", path, b"x=1")
        server.wait(lambda: worker.pid in server.marked("holding"), "the request to arrive")
    return connection


def is_whole(connection: http.client.HTTPConnection) -> bool:
    with closing(connection), suppress(OSError, http.client.HTTPException):
        return connection.getresponse().read().endswith(b"\n")
    return False


def wait_at_most(seconds: float, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


def run(start: web.Start, path: str, sandbox: Sandbox, mode: Mode, seconds: int) -> Result:
    server = start(sandbox, mode)
    server.post()
    server.wait(lambda: len(server.children()) == server.workers, "the workers")
    old = server.wait_ready(server.workers) if mode is Mode.OURS else server.children()
    limit = max(worker.memory_info().rss for worker in old) // 2**20 + ROOM_MIB
    connections = [hold_up(server, worker, path) for worker in old]
    release_at = time.monotonic() + seconds
    if path == STUCK:
        while connections:
            connections.pop().close()

    def replaced() -> int:
        new = [worker for worker in server.children() if worker not in old]
        if mode is not Mode.OURS:
            return len(new)
        ready = sum(server.report(worker.pid).get("ready") == "1" for worker in new)
        return min(ready, sum(server.report(worker.pid).get("draining") == "1" for worker in old))

    load = server.load(clients=1, keep_alive=True, pause=0.05)
    with ExitStack() as loading:
        if server.runtime != "unicorn":
            loading.enter_context(load)
        if mode is Mode.OURS:
            server.watch(max_rss=f"{limit}MiB")
        else:
            for worker in old:
                worker.send_signal(signal.SIGQUIT if server.runtime == "unicorn" else signal.SIGTERM)
        if server.runtime == "unicorn":  # its busy workers serve nobody else, with or without a recycle
            wait_at_most(REPLACED_WITHIN, replaced)
            loading.enter_context(load)
        wait_at_most(REPLACED_WITHIN, lambda: replaced() >= len(old))
        time.sleep(max(0, release_at - time.monotonic()))
        done = min(replaced(), len(old))
        sandbox.write("release", "")
        cut = sum(not is_whole(connection) for connection in connections)
        if mode is Mode.OURS:
            server.wait(lambda: not any(map(alive, old)), "the old workers to exit")
            server.wait(lambda: not list(sandbox.counter_dir.glob("*.surge")), "the spares to be retired")
            server.wait_ready(server.workers)
    losses = {"not replaced": len(old) - done, "cut": cut, "failed": load.failed, SLOW: load.slow}
    return Result(done, load.served + load.failed + len(connections), losses)


SERVERS: dict[str, web.Start] = {
    "gunicorn gthread": web.gunicorn("gthread"),
    "gunicorn uvicorn": web.gunicorn("uvicorn"),
    "uvicorn": lambda sandbox, mode: Uvicorn(sandbox, adapter=mode is Mode.OURS),
    "puma 8": lambda sandbox, mode: Puma(sandbox, adapter=web.adapter(mode), version=8),
    # Its `timeout` bounds every request, recycle or not.
    "unicorn": lambda sandbox, mode: Unicorn(sandbox, "timeout 3600", adapter=web.adapter(mode)),
}
ROWS = [
    Row(f"{name}, all workers {state}", partial(run, start, path), is_timed=True)
    for name, start in SERVERS.items()
    for state, path in (("streaming", STREAM), ("stuck", STUCK))
]
