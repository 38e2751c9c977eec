"""aiohttp's worker classes, which close silent connections at once, and cut requests at `graceful_timeout`."""

import asyncio
from typing import Any

from aiohttp import web

from watchdog_sidecar.adapters import asgi, routes
from watchdog_sidecar.adapters.drain import Drain, Request, client_reconnects, promises_an_end
from watchdog_sidecar.adapters.gunicorn.loops import WatchedLoop


class _AiohttpRequest(Request):
    response: Any = None

    def __init__(self) -> None:
        self.task = asyncio.current_task()

    def is_open_ended(self) -> bool:
        # What the handler does after the end of its response is never cut.
        return self.response is not None and not self.response._eof_sent and not promises_an_end(self.response.headers)

    def close(self) -> None:
        # An app that closes its websockets in `on_shutdown` gets there first.
        if self.task:
            asyncio.get_running_loop().call_later(asgi.GOODBYE_SECONDS, self.task.cancel)


def _count_requests(drain: Drain, handlers: Any = web.RequestHandler, responses: Any = web.StreamResponse) -> None:
    routes.note_routes_of_frameworks()
    handle_request, prepare_headers = handlers._handle_request, responses._prepare_headers
    requests: dict[int, _AiohttpRequest] = {}  # by the id of aiohttp's request, which is not hashable

    async def counting(handler: Any, incoming: Any, *arguments: Any) -> Any:
        request = requests[id(incoming)] = _AiohttpRequest()
        headers = incoming.headers
        reconnects = client_reconnects(incoming.method, headers.get("Upgrade", ""), headers.get("Accept", ""))
        drain.request_began(request, incoming.method, incoming.path, reconnects, vars(incoming))
        try:
            return await handle_request(handler, incoming, *arguments)
        finally:
            del requests[id(incoming)]
            drain.request_ended(request)

    async def response_began(response: Any) -> None:
        if request := requests.get(id(response._req)):
            request.response = response
        if drain.begun:
            response.force_close()
        await prepare_headers(response)

    handlers._handle_request, responses._prepare_headers = counting, response_began


class WatchedAiohttp(WatchedLoop):
    def run(self) -> None:
        _count_requests(self.drain)
        self._sites: list[Any] = []
        stock_start = web.SockSite.start

        # The worker keeps its sites in a local variable.
        async def start(site: Any) -> None:
            await stock_start(site)
            if site._sock in self.sockets:
                self._sites.append(site)

        web.SockSite.start = start  # type: ignore[method-assign, assignment]
        super().run()

    async def stop_accepting(self) -> None:
        await asgi.stop_accepting([site._server for site in self._sites])

    def count_connections(self) -> int:
        return len(self._sites[0]._runner.server.connections)  # all sites have the same runner

    def handle_exit(self, sig: int, frame: object) -> None:
        super().handle_exit(sig, frame)
        if self.drain.handed_over:
            self._notify_waiter_done()  # wakes its main task
