"""Client connections that never block, so that one thread can look after many."""

import socket
import ssl
from contextlib import suppress

import h11

from harness.http2 import Http2Session, Reply


class Http1Session:
    """HTTP/1.1, in the shape of `Http2Session`."""

    def __init__(self, _scheme):
        self.outgoing = bytearray()
        self.reply = None
        self.told_to_leave = False

    def request(self, method, path, body, headers):
        self.reply = Reply()
        self._parser = h11.Connection(h11.CLIENT)
        fields = [("Host", "test"), ("Content-Length", str(len(body))), *headers.items()]
        for event in h11.Request(method=method, target=path, headers=fields), h11.Data(body), h11.EndOfMessage():
            self.outgoing += self._parser.send(event)

    def receive(self, data):
        if not self.reply or self.reply.end:
            return
        self._parser.receive_data(data)
        try:
            while not self.reply.end and (event := self._parser.next_event()) is not h11.NEED_DATA:
                self._handle(event)
        except h11.RemoteProtocolError:
            self.reply.end = "cut"

    def _handle(self, event):
        match event:
            case h11.Response():
                self.reply.status = event.status_code
                self.told_to_leave = (b"connection", b"close") in event.headers
            case h11.Data():
                self.reply.body += event.data
            case h11.EndOfMessage():
                self.reply.end = "whole"


SESSIONS = {"http/1.1": Http1Session, "h2": Http2Session}


class Connection:
    """A client that behaves well: told to leave, it sends no more requests, and hangs up after its reply."""

    def __init__(self, port, protocol, certificate=None):
        self.session = SESSIONS[protocol]("https" if certificate else "http")
        self.refused = self.closed = False
        self._socket = socket.socket()
        try:
            self._socket.connect(("127.0.0.1", port))
        except ConnectionRefusedError:
            self.refused = True
            self.close()
            return
        self.port = self._socket.getsockname()[1]
        self._socket.setblocking(False)
        if certificate:
            context = ssl.create_default_context(cafile=certificate)
            context.set_alpn_protocols([protocol])
            self._socket = context.wrap_socket(self._socket, server_hostname="127.0.0.1", do_handshake_on_connect=False)

    def request(self, path, method="POST", **headers):
        self.pump()
        if not self.closed:
            self.session.request(method, path, b"x=1" if method == "POST" else b"", headers)
            self.pump()

    def pump(self):
        """Send and receive all that can be, without waiting."""
        if self.closed:
            return
        try:
            with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                self._send()
            while data := self._socket.recv(65536):
                self.session.receive(data)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            if self.waiting or not self.session.told_to_leave:
                return
        except OSError:
            pass  # a reset ends it as a close does
        self.session.receive(b"")
        self.close()

    def _send(self):
        # After a failure to send, what the server sent before it closed can still be read.
        with suppress(ConnectionError, ssl.SSLEOFError):
            while self.session.outgoing:
                del self.session.outgoing[: self._socket.send(self.session.outgoing)]

    def close(self):
        self.closed = True
        self._socket.close()

    @property
    def waiting(self):
        return bool(self.session.reply) and not self.session.reply.end and not self.closed

    @property
    def outcome(self):
        """Of its last request. The app ends every body with a newline, so a body without one was cut."""
        reply = self.session.reply
        if self.refused:
            return "refused"
        if not reply and self.session.told_to_leave:
            return "sent away"
        if not reply:
            return "closed" if self.closed else "open"
        if not reply.end:
            return "waiting"
        if reply.end != "whole":
            return reply.end
        if reply.status != 200:
            return f"status {reply.status}"
        return "done" if reply.body.endswith(b"\n") else "cut"

    def __str__(self):
        # A GOAWAY that follows the reply races with the client's own hanging up.
        is_determined = self.waiting or isinstance(self.session, Http1Session)
        return self.outcome + (", told to leave" if self.session.told_to_leave and is_determined else "")
