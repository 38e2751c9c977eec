"""The server of `watchdog queue web`. GET only reads; POST starts a move.

A question, its move's progress and its result share one URL, so a reload, Back or a second tab cannot ask again.
"""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from weakref import WeakSet

from redis import Redis, RedisError, ResponseError

from watchdog_sidecar.queues import pages, text
from watchdog_sidecar.queues.errors import Refused, Unsettled
from watchdog_sidecar.queues.forms import Form
from watchdog_sidecar.queues.jobs import parse_args
from watchdog_sidecar.queues.layout import Resque
from watchdog_sidecar.queues.moves import Move, Moves
from watchdog_sidecar.queues.operations import Result, find

MAX_FORM_BYTES = 65536
_PROGRESS_SECONDS = 0.2
_LAST_WORDS_SECONDS = 2
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": pages.CONTENT_POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(ThreadingHTTPServer):
    def __init__(self, client: Redis, namespace: str, port: int, log: Callable[[str], None]) -> None:
        self.resque = Resque(client, namespace)
        self.moves = Moves(self.resque, log)
        self.followers: WeakSet[threading.Thread] = WeakSet()  # the threads that are streaming a move's progress
        super().__init__(("127.0.0.1", port), _Handler)
        self.token = secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}"

    def server_close(self) -> None:
        """Let the open pages say how far their moves got."""
        self.moves.stop()
        for follower in list(self.followers):
            follower.join(_LAST_WORDS_SECONDS)
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60
    error_message_format = pages.ERROR
    _progress_due = 0.0

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since request lines hold the token and job arguments."""

    def do_GET(self) -> None:
        if not self._admitted():
            return
        form = Form.parse(self.path.partition("?")[2])
        if form.request() and form.ended is None:
            self._redirect(form._replace(ended=self.server.moves.ended))
            return
        # The page is streamed, so that a long scan or move can show its progress.
        self.send_response(HTTPStatus.OK)
        for header in _HEADERS.items():
            self.send_header(*header)
        self.end_headers()
        self._write(pages.HEAD)
        try:
            self._show(form)
        except (Refused, Unsettled, RedisError) as error:
            self._write(pages.paragraph(text.failure(error), "alert"), pages.link(form, "Try again"))
        self._write(pages.END)

    def do_POST(self) -> None:
        if not self._admitted():
            return
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= MAX_FORM_BYTES):
            self.send_error(HTTPStatus.BAD_REQUEST, f"A form may have at most {MAX_FORM_BYTES} bytes")
            return
        form = Form.parse(self.rfile.read(int(length)).decode(errors="replace"))
        if request := form.request():
            self.server.moves.start_once(request, form.ended or 0)
        self._redirect(form)

    def _redirect(self, form: Form) -> None:
        self.send_response(HTTPStatus.SEE_OTHER)
        self.send_header("Location", form.url())
        self.end_headers()

    def _admitted(self) -> bool:
        token = self.path.partition("?")[0].strip("/")
        if secrets.compare_digest(token.encode(), self.server.token.encode()):
            return True
        self.send_error(
            HTTPStatus.FORBIDDEN, "Open the full URL that `watchdog queue web` printed when it last started"
        )
        return False

    def _write(self, *html: str) -> None:
        self.wfile.write("".join(html).encode(errors="replace"))

    def _show(self, form: Form) -> None:
        request = form.request()
        if request and (move := self.server.moves.answering(request, form.ended or 0)):
            self._follow(form, move)
        elif running := self.server.moves.running_on(form.queue):
            busy = pages.paragraph("A move is running on this queue, so try again when it has ended.", "status")
            self._write(busy, pages.other_moves([running]), pages.link(form, "Try again"))
        elif not (request and self._ask(form)):
            self._search(form)

    def _find(self, form: Form) -> Result:
        def progress(result: Result) -> None:
            if result.remaining and time.monotonic() >= self._progress_due:
                self._progress_due = time.monotonic() + _PROGRESS_SECONDS
                self._write(pages.progress(result))

        resque = self.server.resque
        request = (resque.client, form.queue, form.class_name or None, parse_args(form.args))
        return find(*request, namespace=resque.namespace, progress=progress)

    def _ask(self, form: Form) -> bool:
        """Ask whether to move, and return False if the form must be corrected first."""
        resque = self.server.resque
        try:
            target = resque.target(form.target, resque.source(form.queue))
        except Refused:
            return False
        result = self._find(form)
        if result.matched:
            self._write(pages.question(form, result, target), pages.notes(text.unattended(resque, target)))
        else:
            self._write(pages.paragraph(text.found(result, form.queue), "status"), pages.back(form))
        self._write(pages.notes(text.remarks(result)), pages.jobs(result))
        return True

    def _search(self, form: Form) -> None:
        resque = self.server.resque
        lengths: dict[str, int | None] = dict.fromkeys(resque.names())
        if form.source:
            lengths.setdefault(form.queue)
        for queue in lengths:
            with suppress(Refused, ResponseError):  # one odd or forbidden key must not hide the other queues
                lengths[queue] = resque.length(queue)
        self._write(pages.search(form, lengths), pages.other_moves(self.server.moves.latest()))
        if not lengths:
            self._write(pages.paragraph(f"The namespace {resque.namespace!r} has no queues."))
        if not form.source:
            return
        try:
            result = self._find(form)
        except Refused as error:
            self._write(pages.paragraph(text.failure(error), "alert"))
            self._write(pages.target_field(form, []) if form.target else "")  # keep the typed target for the next try
            return
        self._write(pages.class_choices(result))
        if form.job_class.strip():
            found = text.found(result, form.queue, form.class_name)
            self._write(pages.paragraph(found, "status"), self._target_field(form, lengths))
        else:
            self._write(pages.paragraph(text.holds(result, form.queue), "status"))
        self._write(pages.notes(text.malformed(result)))
        self._write(pages.jobs(result) if result.jobs else pages.classes(form, result))

    def _target_field(self, form: Form, queues: dict[str, int | None]) -> str:
        field = pages.target_field(form, [queue for queue in queues if queue != form.queue])
        try:
            if form.target:
                self.server.resque.target(form.target, form.queue)
        except Refused as error:
            return field + pages.paragraph(text.failure(error), "alert")
        return field

    def _follow(self, form: Form, move: Move) -> None:
        self.server.followers.add(threading.current_thread())
        self._write(pages.move_heading(move.request))
        while not move.over.is_set():
            self._write(pages.progress(move.result, moving=True))
            move.over.wait(_PROGRESS_SECONDS)
        self._write(pages.outcome(form._replace(ended=self.server.moves.ended), move))
