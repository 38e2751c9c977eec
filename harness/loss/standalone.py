"""The rows of uvicorn, granian, hypercorn and puma in single mode, under the load of the web rows.

A server of one process runs in several copies, under a parent that holds their listener as a systemd socket does.
"""

from collections.abc import Callable
from functools import partial

from harness.loss import web
from harness.loss.rows import Mode, Result, Row
from harness.loss.web import CLOSING, HTTP2, KEEP_ALIVE, Clients
from harness.sandbox import Sandbox, alive
from harness.standalone_servers import FastApi, Granian, Hypercorn, SinglePuma, Uvicorn
from harness.web_servers import WebServer

WORKERS = 4
GRANIAN_2 = "2.8.10"
LIMITS = {
    "--limit-max-requests": [web.BUILT_IN_REQUESTS],
    "--max-requests": [web.BUILT_IN_REQUESTS],
    "--workers-max-rss": [1, "--rss-sample-interval", 1],
}


def uvicorn_with_http2(sandbox: Sandbox, *arguments: object, **options: object) -> WebServer:
    return Uvicorn(sandbox, "--http", "zttp", "--http2", *arguments, **options)


def start(kind: Callable[..., WebServer], limit: str | None, options: dict, sandbox: Sandbox, mode: Mode) -> WebServer:
    arguments = [limit, *LIMITS[limit]] if limit and mode is Mode.BUILT_IN else []
    server = kind(sandbox, *arguments, workers=WORKERS, adapter=mode is Mode.OURS, **options)
    server.pool = partial(server.pool, max_unavailable=WORKERS - 1)  # each boots a new interpreter
    return server


def until_the_master_exits(server: WebServer, clients: Clients) -> Result:
    """One TERM is all that it takes."""
    server.post()
    with clients.load(server) as load:
        server.wait(lambda: load.served > 100, "the load")
        server.children()[0].terminate()
        server.wait(lambda: not alive(server.master), "the master to exit")
    return Result(1, load.served + load.failed, {"server exit": 1, "failed": load.failed})


def row(
    name: str,
    kind: Callable[..., WebServer],
    limit: str | None,
    clients: Clients = KEEP_ALIVE,
    share: float = 1,
    **options: object,
) -> Row:
    begin = partial(start, kind, limit, options)
    usual = web.row(name, begin, limit, clients, share)

    def run(sandbox: Sandbox, mode: Mode, recycles: int) -> Result:
        if mode is Mode.TERM and kind in (Granian, Hypercorn):
            return until_the_master_exits(begin(sandbox, mode), clients)
        return usual.run(sandbox, mode, recycles)

    return Row(usual.name, run, limit, share)


ROWS = [
    row("uvicorn", Uvicorn, "--limit-max-requests", CLOSING, share=web.SLOWEST),
    row("uvicorn", Uvicorn, "--limit-max-requests", share=2),
    row("uvicorn", uvicorn_with_http2, "--limit-max-requests", HTTP2, share=web.SLOW),
    row("uvicorn, one process", Uvicorn, "--limit-max-requests", share=web.SLOWEST, alone=True),
    row("fastapi run", FastApi, None, share=web.SLOWEST),
    row("granian ASGI", Granian, "--workers-max-rss", CLOSING, share=web.SLOWEST),
    row("granian ASGI", Granian, "--workers-max-rss", share=2),
    row("granian ASGI", Granian, "--workers-max-rss", HTTP2, share=web.SLOW),
    row("granian 2 ASGI", Granian, "--workers-max-rss", share=web.SLOW, version=GRANIAN_2),
    row("granian 2 WSGI", Granian, "--workers-max-rss", share=web.SLOWEST, version=GRANIAN_2, interface="wsgi"),
    row("granian WSGI", Granian, "--workers-max-rss", share=web.SLOWEST, interface="wsgi"),
    row("hypercorn", Hypercorn, "--max-requests", CLOSING, share=web.SLOWEST),
    row("hypercorn", Hypercorn, "--max-requests", share=2),
    row("hypercorn", Hypercorn, "--max-requests", HTTP2, share=web.SLOW),
    row("puma 5, single mode", SinglePuma, None, share=2),
    row("puma 8, single mode", SinglePuma, None, version=8),
]
