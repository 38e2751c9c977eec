"""The server of `watchdog queue web`. GET only reads; POST moves."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from redis import Redis, RedisError

from watchdog_sidecar.queues import pages, text
from watchdog_sidecar.queues.errors import Refused, Unsettled
from watchdog_sidecar.queues.jobs import parse_args
from watchdog_sidecar.queues.layout import Resque
from watchdog_sidecar.queues.operations import Result, find, move
from watchdog_sidecar.queues.pages import Form

MAX_FORM_BYTES = 65536
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(ThreadingHTTPServer):
    def __init__(self, client: Redis, namespace: str, port: int, log: Callable[[str], None]) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.client = client
        self.namespace = namespace
        self.resque = Resque(client, namespace)
        self.log = log
        self.token = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Request lines hold the token, and job arguments."""

    def do_GET(self) -> None:
        if self._admitted():
            self._respond(self._preview, self.path.partition("?")[2])

    def do_POST(self) -> None:
        if not self._admitted():
            return
        length = self.headers.get("Content-Length", "")
        if length.isdecimal() and len(length) < 10 and int(length) <= MAX_FORM_BYTES:
            self._respond(self._move, self.rfile.read(int(length)).decode(errors="replace"))
        else:
            self.send_error(HTTPStatus.BAD_REQUEST, f"A form may have at most {MAX_FORM_BYTES} bytes")

    def _admitted(self) -> bool:
        token = self.path.partition("?")[0].strip("/")
        if secrets.compare_digest(token.encode(), self.server.token.encode()):
            return True
        self.send_error(HTTPStatus.FORBIDDEN, "Open the full URL that `watchdog queue web` printed")
        return False

    def _respond(self, body: Callable[[Form], None], query: str) -> None:
        """The page is streamed, so that a long scan can show its progress."""
        form = Form(**{name: value for name, value in parse_qsl(query) if name in Form._fields})
        self.send_response(HTTPStatus.OK)
        for header in _HEADERS.items():
            self.send_header(*header)
        self.end_headers()
        self._write(pages.HEAD)
        try:
            body(form)
        except (Refused, Unsettled, RedisError) as error:
            self._write(pages.paragraph(text.failure(error), "alert"), pages.back(form, "Back"))

    def _write(self, *html: str) -> None:
        self.wfile.write("".join(html).encode(errors="replace"))

    def _show_progress(self, result: Result) -> None:
        self._write(pages.progress(result))

    def _preview(self, form: Form) -> None:
        server, resque = self.server, self.server.resque
        result, target, problem = None, "", ""
        try:
            if form.source:
                request = (server.client, form.source, form.job_class, parse_args(form.args))
                result = find(*request, namespace=server.namespace, progress=self._show_progress)
                target = form.target and resque.target(form.target, form.source)
        except Refused as error:
            problem = pages.paragraph(text.failure(error), "alert")

        queues = resque.names()
        classes = [name for name, _ in result.classes.most_common(100)] if result else []
        self._write(pages.search(form, {name: resque.length(name) for name in queues}, classes), problem)
        if not queues:
            self._write(pages.paragraph(f"The namespace {resque.namespace!r} has no queues."))
        if not result:
            return
        if target and result.matched:
            self._write(pages.confirm(form, result, target), pages.notes(text.unattended(resque, target)))
        else:
            self._write(pages.paragraph(text.found(result, form.source), "status"))
            self._write(pages.choose_target(form, queues) if result.matched else "")
        self._write(pages.notes(text.remarks(result)), pages.table(result) if result.jobs else "")

    def _move(self, form: Form) -> None:
        def progress(result: Result) -> None:
            # A confirmed move goes on when the tab is closed.
            with suppress(OSError):
                self._show_progress(result)

        server, target = self.server, form.target.strip()
        request = (server.client, form.source, target, form.job_class, parse_args(form.args))
        result = move(*request, namespace=server.namespace, progress=progress)
        summary = text.moved(result, form.source, target)
        server.log(summary)
        remarks = text.remarks(result) + text.unattended(server.resque, target)
        self._write(pages.paragraph(summary, "status"), pages.notes(remarks), pages.back(form, "Back"))
