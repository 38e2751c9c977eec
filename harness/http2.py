"""An HTTP/2 client for small requests, one at a time.

It works on frames, because the h2 library refuses every frame after a GOAWAY, even the rest of a reply.
"""

import select
import socket
from dataclasses import dataclass

import hpack
from hyperframe import frame as frames

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_FRAME_HEADER_SIZE = 9
_REFUSED_STREAM = 7


@dataclass
class Reply:
    status: int | None = None
    body: bytes = b""
    end: str | None = None  # "whole", "cut", or "unprocessed" if the server says that it never began

    def read(self):
        return self.body


class Http2Session:
    """The protocol, without I/O. Send what `outgoing` holds, and pass what arrives to `receive`."""

    def __init__(self, scheme="http"):
        self.outgoing = bytearray(_PREFACE + frames.SettingsFrame().serialize())
        self.reply = None
        self.told_to_leave = False
        self._scheme = scheme
        self._stream = -1
        self._incoming = b""
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()

    def request(self, method, path, body, headers):
        self._stream += 2
        self.reply = Reply()
        fields = {":method": method, ":path": path, ":scheme": self._scheme, ":authority": "test"}
        fields |= {"content-length": str(len(body))} | {name.lower(): value for name, value in headers.items()}
        self._send(frames.HeadersFrame(self._stream, self._encoder.encode(fields), flags=["END_HEADERS"]))
        self._send(frames.DataFrame(self._stream, body, flags=["END_STREAM"]))

    def receive(self, data):
        """Empty data means that the connection has ended."""
        if not data:
            self._end("cut")
        self._incoming += data
        while len(self._incoming) >= _FRAME_HEADER_SIZE:
            frame, length = frames.Frame.parse_frame_header(memoryview(self._incoming[:_FRAME_HEADER_SIZE]))
            end = _FRAME_HEADER_SIZE + length
            if len(self._incoming) < end:
                return
            frame.parse_body(memoryview(self._incoming[_FRAME_HEADER_SIZE:end]))
            self._incoming = self._incoming[end:]
            self._handle(frame)

    def _handle(self, frame):
        is_ours = frame.stream_id == self._stream
        match frame:
            case frames.SettingsFrame() if "ACK" not in frame.flags:
                self._send(frames.SettingsFrame(flags=["ACK"]))
            case frames.PingFrame() if "ACK" not in frame.flags:
                self._send(frames.PingFrame(opaque_data=frame.opaque_data, flags=["ACK"]))
            case frames.GoAwayFrame():
                self.told_to_leave = True
                if frame.last_stream_id < self._stream:
                    self._end("unprocessed")
            case frames.RstStreamFrame() if is_ours:
                self._end("unprocessed" if frame.error_code == _REFUSED_STREAM else "cut")
            case frames.HeadersFrame():
                self.reply.status = int(dict(self._decoder.decode(frame.data))[":status"])
            case frames.DataFrame() if frame.data:
                self.reply.body += frame.data
                self._send(frames.WindowUpdateFrame(0, len(frame.data)))
        if is_ours and "END_STREAM" in frame.flags:
            self._end("whole")

    def _end(self, how):
        if self.reply and not self.reply.end:
            self.reply.end = how

    def _send(self, frame):
        self.outgoing += frame.serialize()


class Http2Connection:
    """HTTP/2 without TLS, with as much of `http.client.HTTPConnection` as `HttpLoad` uses.

    After a GOAWAY it connects again. It repeats a request only if the server says that it did not process it, as
    RFC 9113, section 8.7, provides.
    """

    def __init__(self, port):
        self.port = port
        self.sock = None

    def connect(self):
        self.sock = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._session = Http2Session()

    def close(self):
        if self.sock:
            self.sock.close()
        self.sock = None

    def request(self, *request):
        self._request = request
        while not self._session.told_to_leave and select.select([self.sock], [], [], 0)[0]:
            self._receive()
        if self._session.told_to_leave:
            self.close()
            self.connect()
        self._session.request(*request)

    def getresponse(self):
        while not self._session.reply.end:
            self.sock.sendall(self._session.outgoing)
            self._session.outgoing.clear()
            self._receive()
        if self._session.reply.end == "unprocessed":
            self.request(*self._request)
            return self.getresponse()
        if self._session.reply.end == "cut":
            raise ConnectionResetError("the server reset the stream")
        return self._session.reply

    def _receive(self):
        if not (data := self.sock.recv(65536)):
            raise ConnectionResetError("the server closed the connection")
        self._session.receive(data)
