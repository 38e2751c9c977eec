"""Stands in for the Kubernetes API server, to answer an eviction as a real one cannot be made to."""

import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.certificates import make_certificate
from harness.cluster import as_in_a_pod, write_account


class StandIn(ThreadingHTTPServer):
    """`answer(file)` writes the whole response. `account` has the files of a service account for it."""

    def __init__(self, folder, answer, host="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _Handler)
        self.answer, self.requests = answer, []
        certificate, key = make_certificate(folder)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.account = write_account(folder / "account", "first-token\n", certificate)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # the base class would ask DNS for the host's name
        self.host, self.port = self.socket.getsockname()[:2]

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def prefix(self):
        return as_in_a_pod(self.account, "web-1", self.host, self.port)


def answering(status, body=""):
    return lambda file: file.write(f"HTTP/1.1 {status} \r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(self)
        with suppress(OSError):
            self.server.answer(self.wfile)
