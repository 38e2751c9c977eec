"""The clients of a web server: one of each kind, in each protocol that it speaks."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from harness.certificates import make_certificate
from harness.sandbox import free_port, listening
from tests.conformance.connections import Connection

APPS = Path(__file__).with_name("apps")


class WebClients:
    def __init__(self, running, options, tls=False):
        self._running = running
        self._server = server = running.server
        folder = running.sandbox.folder
        shutil.copytree(APPS, folder, dirs_exist_ok=True)
        self._port = free_port()
        self._certificate = make_certificate(folder)[0] if tls else None
        has_http2 = server.http2 is not None and (tls or not server.http2_needs_tls)
        self._protocols = ["http/1.1", "h2"] if has_http2 else ["http/1.1"]
        self._working, self._idle, self._late = {}, {}, {}
        self._all = []
        self.worker = None  # the pid that has the long request
        self.options = [server.tls if tls else server.listen, server.http2 or "", *options]
        self.placeholders = {"port": self._port}
        # gunicorn puts a control socket in the home folder.
        self.env = {"PYTHONPATH": str(folder), "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}

    def wait_until_served(self):
        running = self._running

        def is_up():
            assert running.process.poll() is None, running.log
            return len(running.marked("loaded")) >= self._server.workers and listening(self._port)

        running.wait(is_up, "the app to load and the server to listen")
        assert self.serve_one() == "done", running.log
        running.rest(0.2)

    def serve_one(self, path="/", protocol="http/1.1", **request):
        """The outcome of one request by a new client."""
        connection = self._connect(protocol)
        connection.request(path, **request)
        self._running.wait(lambda: not connection.waiting, f"an answer to {path}")
        connection.close()
        return connection.outcome

    def try_odd_work(self):
        seen = {f"{protocol} that fails": self.serve_one("/fail", protocol) for protocol in self._protocols}
        # Whether a refusal is read or is overtaken by a reset is a matter of chance.
        return seen | {"huge header is served": self.serve_one(Cookie="x" * (1 << 20)) == "done"}

    def begin_work(self, endless_streams=True):
        """Put the clients in place, all at one worker if it can take them."""
        if not self._server.concurrent:
            self._begin_long_request("http/1.1")
            self._begin_stream("http/1.1", "stream")
            return
        for protocol in self._protocols:
            self._begin_long_request(protocol)
            self._begin_stream(protocol, "stream")
            if endless_streams:
                self._begin_stream(protocol, "events", method="GET", Accept="text/event-stream")
            self._idle[f"{protocol} keep-alive"] = self.keep_alive(protocol)
        self._idle["silent"] = self._connect_to_worker("http/1.1")
        self._running.rest(0.2)

    def keep_alive(self, protocol="http/1.1"):
        """A connection that has been served once."""
        connection = self._connect_to_worker(protocol)
        connection.request("/")
        self._running.wait(lambda: not connection.waiting, "the first answer")
        assert connection.outcome == "done", self._running.log
        connection.session.reply = None
        return connection

    def offer_more_work(self):
        """The idle clients send a request, and a new one comes."""
        self._late = self._idle | {"newcomer": self._connect("http/1.1")}
        for connection in self._late.values():
            connection.request("/")

    def work(self):
        """The outcome of each request that `begin_work` began."""
        return {name: connection.outcome for name, connection in self._working.items()}

    def later_work(self):
        return {name: connection.outcome for name, connection in self._late.items()}

    def seen(self):
        return {name: str(connection) for name, connection in (self._working | self._idle | self._late).items()}

    def not_told_to_leave(self):
        """HTTP/2 has no other way to say that a connection will close than GOAWAY."""
        connections = (self._working | self._idle).items()
        return [name for name, one in connections if name.startswith("h2") and not one.session.told_to_leave]

    def shutdown_code(self):
        """Whether it has run in the worker that had the clients or, if there were none, in any."""
        marked = {mark: self._running.marked(mark) for mark in ("ended", "lifespan-ended")}
        return {mark: self.worker in pids if self.worker else bool(pids) for mark, pids in marked.items()}

    def leave(self):
        """Those who wait for nothing hang up. Some servers would wait for them."""
        for connection in self._all:
            if not connection.waiting:
                connection.close()

    def pump(self):
        for connection in self._all:
            connection.pump()

    def _begin_long_request(self, protocol):
        mark = f"long{len(self._working)}"
        connection = self._working[f"{protocol} long request"] = self._connect_to_worker(protocol)
        connection.request(f"/long/{mark}")
        [self.worker] = self._running.wait(lambda: self._running.marked(mark), "the long request to arrive")

    def _begin_stream(self, protocol, name, **request):
        connection = self._working[f"{protocol} {name}"] = self._connect_to_worker(protocol)
        connection.request(f"/{name}", **request)
        self._running.wait(lambda: connection.session.reply.body, f"the first part of /{name}")

    def _connect(self, protocol):
        self._all.append(Connection(self._port, protocol, self._certificate))
        return self._all[-1]

    def _connect_to_worker(self, protocol):
        """What becomes of an idle client depends on whether its worker is busy, so chance must not pick the worker."""
        if self._server.workers == 1 or not self._server.concurrent:
            return self._connect(protocol)

        def connect():
            connection = self._connect(protocol)
            owner = self._running.wait(lambda: self._owner(connection), "a worker to accept")
            self.worker = self.worker or owner
            return connection if owner == self.worker else connection.close()

        return self._running.wait(connect, f"worker {self.worker} to accept")

    def _owner(self, connection):
        for process in self._running.processes():
            with suppress(psutil.NoSuchProcess):
                if any(one.raddr and one.raddr.port == connection.port for one in process.net_connections("tcp4")):
                    return process.pid
        return None
