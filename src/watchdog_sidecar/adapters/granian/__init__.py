"""The granian adapter. It counts and drains the requests of ASGI and WSGI apps, and lets the master lose a worker."""

from functools import wraps
from typing import Any

import granian


def attach() -> None:
    server: Any = granian.Granian
    stock_serve = server.serve

    @wraps(stock_serve)
    def serve(master: Any, *arguments: Any, **keywords: Any) -> Any:
        from watchdog_sidecar.adapters.granian.master import adapt  # only now, since apps import granian too

        adapt(master)
        return stock_serve(master, *arguments, **keywords)

    server.serve = serve
