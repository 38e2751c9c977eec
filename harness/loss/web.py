"""The web rows: three workers, or a lone one with an open stream, and four clients that never retry."""

import http.client
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import psutil

from harness.http_load import HttpLoad
from harness.loss.rows import Mode, Result, Row
from harness.nginx import PhpBehindNginx
from harness.sandbox import Sandbox, alive
from harness.web_servers import EXEC, GUNICORN_HTTP2, Gunicorn, PhpFpm, Puma, Unicorn, Uwsgi, WebServer

BUILT_IN_REQUESTS = 50

Start = Callable[[Sandbox, Mode], WebServer]


@dataclass(frozen=True)
class Clients:
    suffix: str  # of the row's name
    keep_alive: bool = False
    http2: bool = False

    def load(self, server: WebServer, **options: object) -> HttpLoad:
        return server.load(keep_alive=self.keep_alive, http2=self.http2, **options)


CLOSING = Clients("")
KEEP_ALIVE = Clients(", keep-alive", keep_alive=True)
HTTP2 = Clients(", HTTP/2", keep_alive=True, http2=True)


def adapter(mode: Mode) -> str | bool:
    return EXEC if mode is Mode.OURS else False


def gunicorn(worker_class: str, *arguments: str, with_adapter: bool = True, **options: object) -> Start:
    def start(sandbox: Sandbox, mode: Mode) -> WebServer:
        limit = ["--max-requests", BUILT_IN_REQUESTS] if mode is Mode.BUILT_IN else []
        launch = with_adapter and adapter(mode)
        return Gunicorn(sandbox, *arguments, *limit, worker_class=worker_class, adapter=launch, **options)

    return start


def unicorn(sandbox: Sandbox, mode: Mode) -> WebServer:
    return Unicorn(sandbox, "preload_app true", adapter=adapter(mode))


def puma(version: int, sandbox: Sandbox, mode: Mode) -> WebServer:
    return Puma(sandbox, adapter=adapter(mode), version=version)


def uwsgi(threads: int, sandbox: Sandbox, mode: Mode) -> WebServer:
    limit = ["--max-requests", BUILT_IN_REQUESTS, "--min-worker-lifetime", 1] if mode is Mode.BUILT_IN else []
    return Uwsgi(sandbox, "--threads", threads, *limit, recent=threads > 1)


def php_fpm(kind: type[PhpFpm], sandbox: Sandbox, mode: Mode) -> WebServer:
    return kind(sandbox, f"pm.max_requests = {BUILT_IN_REQUESTS}" if mode is Mode.BUILT_IN else "")


def by_watchdog(server: WebServer, recycles: int) -> int:
    watchdog = server.watch(max_age="500ms")
    while (done := int(watchdog.metric("recycles_total"))) < recycles:
        watchdog.wait_metric("recycles_total", done + 1)
        time.sleep(min(2, (recycles - done - 1) / 10))  # scraping costs more than the watching does
    watchdog.stop()
    return watchdog.log.count("recycling worker")


def by_term(server: WebServer, recycles: int) -> int:
    for _ in range(recycles):
        server.wait(lambda: len(server.children()) == server.workers, "the replacement")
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


@contextmanager
def event_source(server: WebServer) -> Iterator[None]:
    """A stream that never ends, and that its client opens again whenever it is closed."""
    stop = threading.Event()

    def listen() -> None:
        while not stop.wait(0.01):
            with suppress(OSError, http.client.HTTPException), closing(server.connection()) as connection:
                connection.request("GET", "/endless", headers={"Accept": "text/event-stream"})
                reply = connection.getresponse()
                while reply.read(1) and not stop.is_set():
                    pass

    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def run(start: Start, clients: Clients, streaming: bool, sandbox: Sandbox, mode: Mode, recycles: int) -> Result:
    server = start(sandbox, mode)
    server.post()
    server.wait(lambda: len(server.children()) == server.workers, "the workers")
    load = clients.load(server, paths=("/", "/stream"))
    with event_source(server) if streaming else nullcontext(), load:
        done = RECYCLERS[mode](server, recycles)
    return Result(done, load.served + load.failed, {"failed": load.failed})


def row(name: str, start: Start, built_in: str | None = None, clients: Clients = CLOSING, share: float = 1) -> Row:
    return Row(name + clients.suffix, partial(run, start, clients, False), built_in, share=share)


def both(name: str, start: Start, built_in: str | None = None, share: float = 1) -> list[Row]:
    return [row(name, start, built_in, clients, share) for clients in (CLOSING, KEEP_ALIVE)]


def lone_worker_with_stream(worker_class: str) -> Row:
    """Without the adapter each recycle would wait for gunicorn's time-outs, so there is nothing to compare."""
    start = gunicorn(worker_class, workers=1)
    name = f"gunicorn {worker_class}, lone worker, open stream"
    return Row(name, partial(run, start, KEEP_ALIVE, True), share=SLOWEST, compared=False)


# Shares of the recycles, for rows in which each takes a second or more, or several.
SLOW, SLOWEST = 0.25, 0.1
LIMIT = "max_requests"

# gunicorn's sync workers, unicorn and uWSGI's workers keep no connections.
ROWS = [
    row("gunicorn sync", gunicorn("sync"), LIMIT),
    *both("gunicorn gthread", gunicorn("gthread"), LIMIT),
    *both("gunicorn gevent", gunicorn("gevent"), LIMIT, SLOW),
    # Without the adapter, each recycle would wait for `graceful_timeout`.
    replace(row("gunicorn gevent_pywsgi", gunicorn("gevent_pywsgi"), clients=KEEP_ALIVE, share=SLOW), compared=False),
    row("gunicorn eventlet", gunicorn("eventlet"), LIMIT, KEEP_ALIVE, share=SLOW),
    *both("gunicorn asgi", gunicorn("asgi"), LIMIT),
    row("gunicorn asgi, no uvloop", gunicorn("asgi", uvloop=False), LIMIT, KEEP_ALIVE),
    *both("gunicorn uvicorn", gunicorn("uvicorn"), LIMIT),
    row("gunicorn uvicorn, no uvloop", gunicorn("uvicorn", uvloop=False), LIMIT, KEEP_ALIVE),
    row("gunicorn tornado", gunicorn("tornado"), clients=KEEP_ALIVE, share=SLOW),
    row("gunicorn aiohttp", gunicorn("aiohttp"), LIMIT, KEEP_ALIVE),
    row("gunicorn sync, reuse_port", gunicorn("sync", "--reuse-port"), LIMIT),
    row("gunicorn gthread, reuse_port", gunicorn("gthread", "--reuse-port"), LIMIT),
    row("gunicorn 20.1 gthread", gunicorn("gthread", version="20.1.0"), LIMIT, KEEP_ALIVE),
    # Without the adapter these send no GOAWAY to a busy client, so each recycle would wait for `graceful_timeout`.
    *(
        replace(row(f"gunicorn {name}", gunicorn(name, *GUNICORN_HTTP2), clients=HTTP2, share=SLOW), compared=False)
        for name in ("gthread", "gevent")
    ),
    row("gunicorn asgi", gunicorn("asgi", *GUNICORN_HTTP2), LIMIT, HTTP2, SLOW),
    *map(lone_worker_with_stream, ("gthread", "gevent", "uvicorn")),
    row("gunicorn sync, no adapter", gunicorn("sync", with_adapter=False), LIMIT),
    row("gunicorn gthread, no adapter", gunicorn("gthread", with_adapter=False), LIMIT, KEEP_ALIVE),
    row("gunicorn gevent, no adapter", gunicorn("gevent", with_adapter=False), LIMIT, KEEP_ALIVE, share=SLOW),
    row("unicorn", unicorn),
    replace(row("unicorn, no adapter", lambda sandbox, _: unicorn(sandbox, Mode.TERM)), compared=False),
    *both("puma 5", partial(puma, 5)),
    *both("puma 8", partial(puma, 8)),
    row("uWSGI", partial(uwsgi, 1), "max-requests"),
    row("uWSGI threads", partial(uwsgi, 4), "max-requests"),
    row("php-fpm", partial(php_fpm, PhpFpm), "pm.max_requests"),
    row("php-fpm behind nginx", partial(php_fpm, PhpBehindNginx), "pm.max_requests"),
]
