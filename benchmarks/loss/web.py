"""The web rows: three workers, and four clients that never retry."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.loss.rows import Mode, Result, Row
from tests.support.http_load import HttpLoad
from tests.support.sandbox import Sandbox, alive
from tests.support.watchdog import Watchdog
from tests.support.web_servers import Gunicorn, PhpFpm, Puma, Unicorn, Uwsgi, WebServer

WORKERS = 3
BUILT_IN_REQUESTS = 50


def gunicorn(worker_class: str, sandbox: Sandbox, mode: Mode) -> WebServer:
    limit = ["--max-requests", BUILT_IN_REQUESTS] if mode is Mode.BUILT_IN else []
    return Gunicorn(sandbox, *limit, worker_class=worker_class, adapter=mode is Mode.OURS)


def unicorn(sandbox: Sandbox, mode: Mode) -> WebServer:
    return Unicorn(sandbox, "preload_app true")


def puma(sandbox: Sandbox, mode: Mode) -> WebServer:
    return Puma(sandbox, adapter=mode is Mode.OURS)


def uwsgi(sandbox: Sandbox, mode: Mode) -> WebServer:
    limit = ["--max-requests", BUILT_IN_REQUESTS, "--min-worker-lifetime", 1] if mode is Mode.BUILT_IN else []
    return Uwsgi(sandbox, *limit)


def php_fpm(sandbox: Sandbox, mode: Mode) -> WebServer:
    return PhpFpm(sandbox, f"pm.max_requests = {BUILT_IN_REQUESTS}" if mode is Mode.BUILT_IN else "")


def by_watchdog(server: WebServer, recycles: int) -> int:
    watchdog = Watchdog(server.sandbox, {"web": server.pool(max_age="1s", boot_time="1s")})
    while (done := int(watchdog.metric("recycles_total"))) < recycles:
        watchdog.wait_metric("recycles_total", done + 1)
        time.sleep(min(2, (recycles - done - 1) / 10))  # scraping costs more than the watching does
    watchdog.stop()
    return done


def by_term(server: WebServer, recycles: int) -> int:
    for _ in range(recycles):
        time.sleep(0.4)  # for the last replacement to boot
        oldest = server.wait(server.children, "a worker")[0]
        with suppress(psutil.NoSuchProcess):
            oldest.send_signal(signal.SIGTERM)
        server.wait(lambda worker=oldest: not alive(worker), "the worker to exit")
    return recycles


def by_built_in_limit(server: WebServer, recycles: int) -> int:
    seen = set()

    def gone() -> int:
        children = server.children()
        seen.update(children)
        return len(seen) - len(children)

    server.wait(lambda: gone() >= recycles, f"{recycles} recycles", timeout=60 + 5 * recycles)
    return gone()


RECYCLERS = {Mode.OURS: by_watchdog, Mode.TERM: by_term, Mode.BUILT_IN: by_built_in_limit}


def run(
    start: Callable[[Sandbox, Mode], WebServer], keep_alive: bool, sandbox: Sandbox, mode: Mode, recycles: int
) -> Result:
    server = start(sandbox, mode)
    server.post()
    server.wait(lambda: len(server.children()) == WORKERS, "the workers")
    load: HttpLoad = server.load(keep_alive=keep_alive, paths=("/", "/stream"))
    with load:
        done = RECYCLERS[mode](server, recycles)
    return Result(done, load.served + load.failed, {"failed": load.failed})


def rows(name: str, start: Callable[[Sandbox, Mode], WebServer], built_in: str | None, keeps: bool) -> list[Row]:
    """`keeps`: whether the server keeps connections at all."""
    names = {False: name, True: f"{name}, keep-alive"} if keeps else {False: name}
    return [Row(name, partial(run, start, keep_alive), built_in) for keep_alive, name in names.items()]


ROWS = [
    *rows("gunicorn sync", partial(gunicorn, "sync"), "max_requests", keeps=False),
    *rows("gunicorn gthread", partial(gunicorn, "gthread"), "max_requests", keeps=True),
    *rows("gunicorn gevent", partial(gunicorn, "gevent"), "max_requests", keeps=True),
    *rows("gunicorn asgi", partial(gunicorn, "asgi"), "max_requests", keeps=True),
    *rows("gunicorn uvicorn", partial(gunicorn, "uvicorn"), "max_requests", keeps=True),
    *rows("unicorn", unicorn, None, keeps=False),
    *rows("puma", puma, None, keeps=True),
    *rows("uWSGI", uwsgi, "max-requests", keeps=False),
    *rows("php-fpm", php_fpm, "pm.max_requests", keeps=True),
]
