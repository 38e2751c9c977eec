"""A FastCGI client, as nginx is to php-fpm, with as much of http.client's interface as HttpLoad uses."""

import http.client
import socket
import struct
from types import SimpleNamespace

_BEGIN, _END, _PARAMS, _STDIN, _STDOUT = 1, 3, 4, 5, 6
_HEADER = struct.Struct("!BBHHBx")
_RESPONDER = 1


def _record(kind, content=b""):
    return _HEADER.pack(1, kind, 1, len(content), 0) + content


def _pair(name, value):
    return struct.pack("!II", len(name) | 1 << 31, len(value) | 1 << 31) + name + value


class FastCgiConnection:
    def __init__(self, port, script):
        self.port, self.script, self.sock = port, script, None

    def connect(self):
        self.sock = socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def close(self):
        if self.sock:
            self.sock.close()
            self.sock = None

    def request(self, method, path, body, headers):
        if not self.sock:
            self.connect()
        params = {
            "REQUEST_METHOD": method,
            "REQUEST_URI": path,
            "SCRIPT_FILENAME": self.script,
            "CONTENT_LENGTH": len(body),
        }
        keep_connection = headers.get("Connection") != "close"
        self.sock.sendall(
            _record(_BEGIN, struct.pack("!HB5x", _RESPONDER, keep_connection))
            + _record(_PARAMS, b"".join(_pair(k.encode(), str(v).encode()) for k, v in params.items()))
            + _record(_PARAMS)
            + _record(_STDIN, body)
            + _record(_STDIN)
        )

    def getresponse(self):
        output, kind = b"", None
        while kind != _END:
            _, kind, _, length, padding = _HEADER.unpack(self._read(_HEADER.size))
            content = self._read(length + padding)[:length]
            output += content if kind == _STDOUT else b""
        head, _, body = output.partition(b"\r\n\r\n")
        status = int(head.partition(b"Status: ")[2][:3] or 200)
        return SimpleNamespace(status=status, read=lambda: body)

    def _read(self, size):
        data = b""
        while len(data) < size:
            if not (more := self.sock.recv(size - len(data))):
                raise http.client.RemoteDisconnected
            data += more
        return data
