"""What the WSGI and ASGI adapters add to a request, in microseconds of CPU.

A real request varies by far more than that, so the adapter's own code is timed around a request that does
nothing, writing to a real counter file, less the same calls without the adapter. Each figure is the best of many
rounds. A path that the adapter has not seen lately costs more, since its ids must be taken out.
"""

import asyncio
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from types import SimpleNamespace
from unittest.mock import patch

from gunicorn.config import Config
from gunicorn.http import wsgi as gunicorn_wsgi

from benchmarks.isolation import isolate
from benchmarks.queue_adapters import cost
from watchdog_sidecar.adapters.asgi import counted
from watchdog_sidecar.adapters.drain import Drain
from watchdog_sidecar.adapters.gunicorn.wsgi import WatchedWsgi

PATHS = {"one path": 1, "a new id each time": 5_000}
HEADERS = ["host", "user-agent", "accept", "accept-encoding", "accept-language", "cookie", "x-forwarded-for"]


def paths(count: int) -> Callable[[], str]:
    return cycle([f"/orders/{number}/items" for number in range(count)]).__next__


def wsgi(path: Callable[[], str]) -> float:
    config, request, response = Config(), SimpleNamespace(), SimpleNamespace()
    environ = {"REQUEST_METHOD": "GET", "SCRIPT_NAME": "", "HTTP_ACCEPT": "x"}

    def one_request() -> None:
        environ["PATH_INFO"] = path()
        gunicorn_wsgi.create(request)
        config.post_request(None, request, environ, response)

    with patch.object(gunicorn_wsgi, "create", lambda _: (response, environ)):
        without = cost(one_request)
        watched = WatchedWsgi.__new__(WatchedWsgi)
        watched.cfg, watched.wsgi, watched.drain = config, None, Drain("benchmark")
        with suppress(NotImplementedError):  # it sets its hooks, and then has no worker class to run
            watched.run()
        return cost(one_request) - without


def asgi(path: Callable[[], str]) -> float:
    headers = [(name.encode(), b"x") for name in HEADERS]
    scope = {"type": "http", "method": "GET", "headers": headers}

    async def send(_: object) -> None:
        pass

    async def bare(_scope: object, _receive: object, send: Callable) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b""})

    def one_request(app: Callable) -> None:
        scope["path"] = path()
        with suppress(StopIteration):
            app(scope, None, send).send(None)

    async def in_a_task() -> float:
        counting = counted(bare, Drain("benchmark"), asyncio.get_running_loop())
        return cost(lambda: one_request(counting)) - cost(lambda: one_request(bare))

    return asyncio.run(in_a_task())


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.environ["WATCHDOG_COUNTER_DIR"] = folder
        for case, count in PATHS.items():
            figures = {"gunicorn, WSGI": wsgi(paths(count)), "gunicorn, ASGI": asgi(paths(count))}
            for name, figure in figures.items():
                print(f"{name}, {case}: {figure:.1f} µs")


if __name__ == "__main__":
    isolate()
    main()
