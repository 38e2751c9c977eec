"""The web rows: three workers, and four clients that never retry."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.loss.rows import Mode, Result, Row
from harness.http_load import HttpLoad
from harness.sandbox import Sandbox, alive
from harness.web_servers import Gunicorn, PhpFpm, Puma, Unicorn, Uwsgi, WebServer

WORKERS = 3
BUILT_IN_REQUESTS = 50

Start = Callable[[Sandbox, Mode], WebServer]


def gunicorn(worker_class: str, sandbox: Sandbox, mode: Mode, adapter: bool = True, uvloop: bool = True) -> WebServer:
    limit = ["--max-requests", BUILT_IN_REQUESTS] if mode is Mode.BUILT_IN else []
    return Gunicorn(sandbox, *limit, worker_class=worker_class, adapter=adapter and mode is Mode.OURS, uvloop=uvloop)


def unicorn(sandbox: Sandbox, mode: Mode) -> WebServer:
    return Unicorn(sandbox, "preload_app true")


def puma(sandbox: Sandbox, mode: Mode) -> WebServer:
    return Puma(sandbox, adapter=mode is Mode.OURS)


def uwsgi(threads: int, sandbox: Sandbox, mode: Mode) -> WebServer:
    limit = ["--max-requests", BUILT_IN_REQUESTS, "--min-worker-lifetime", 1] if mode is Mode.BUILT_IN else []
    return Uwsgi(sandbox, "--threads", threads, *limit, recent=threads > 1)


def php_fpm(sandbox: Sandbox, mode: Mode) -> WebServer:
    return PhpFpm(sandbox, f"pm.max_requests = {BUILT_IN_REQUESTS}" if mode is Mode.BUILT_IN else "")


def by_watchdog(server: WebServer, recycles: int) -> int:
    watchdog = server.watch(max_age="500ms")
    while (done := int(watchdog.metric("recycles_total"))) < recycles:
        watchdog.wait_metric("recycles_total", done + 1)
        time.sleep(min(2, (recycles - done - 1) / 10))  # scraping costs more than the watching does
    watchdog.stop()
    return watchdog.log.count("recycling worker")


def by_term(server: WebServer, recycles: int) -> int:
    for _ in range(recycles):
        server.wait(lambda: len(server.children()) == WORKERS, "the replacement")
        time.sleep(0.4)  # for it to boot
        oldest = server.children()[0]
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


def run(start: Start, keep_alive: bool, sandbox: Sandbox, mode: Mode, recycles: int) -> Result:
    server = start(sandbox, mode)
    server.post()
    server.wait(lambda: len(server.children()) == WORKERS, "the workers")
    load: HttpLoad = server.load(keep_alive=keep_alive, paths=("/", "/stream"))
    with load:
        done = RECYCLERS[mode](server, recycles)
    return Result(done, load.served + load.failed, {"failed": load.failed})


def row(name: str, start: Start, built_in: str | None = None, keep_alive: bool = False, **notes: bool) -> Row:
    return Row(name + ", keep-alive" * keep_alive, partial(run, start, keep_alive), built_in, **notes)


def both(name: str, start: Start, built_in: str | None = None) -> list[Row]:
    return [row(name, start, built_in, keep_alive) for keep_alive in (False, True)]


# gunicorn's sync workers, unicorn and uWSGI's workers keep no connections.
ROWS = [
    row("gunicorn sync", partial(gunicorn, "sync"), "max_requests"),
    *both("gunicorn gthread", partial(gunicorn, "gthread"), "max_requests"),
    *both("gunicorn gevent", partial(gunicorn, "gevent"), "max_requests"),
    *both("gunicorn asgi", partial(gunicorn, "asgi"), "max_requests"),
    row("gunicorn asgi, no uvloop", partial(gunicorn, "asgi", uvloop=False), "max_requests", keep_alive=True),
    *both("gunicorn uvicorn", partial(gunicorn, "uvicorn"), "max_requests"),
    row("gunicorn uvicorn, no uvloop", partial(gunicorn, "uvicorn", uvloop=False), "max_requests", keep_alive=True),
    row("gunicorn sync, no adapter", partial(gunicorn, "sync", adapter=False), "max_requests"),
    row("gunicorn gthread, no adapter", partial(gunicorn, "gthread", adapter=False), "max_requests", keep_alive=True),
    row("gunicorn gevent, no adapter", partial(gunicorn, "gevent", adapter=False), "max_requests", keep_alive=True),
    row("unicorn", unicorn),
    *both("puma", puma),
    row("uWSGI", partial(uwsgi, 1), "max-requests"),
    row("uWSGI threads", partial(uwsgi, 4), "max-requests"),
    row("php-fpm", php_fpm, "pm.max_requests"),
    row("php-fpm", php_fpm, "pm.max_requests", keep_alive=True, unavoidable=True),
]
