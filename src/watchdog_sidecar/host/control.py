"""The Unix socket for an operator's commands. It lies in a folder that only the watchdog's user can enter.

A client sends one line of JSON, `[NAME, FIELDS]`, and gets one line back.
"""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from typing import Any

from watchdog_sidecar.host.state_file import make_private_folder, name_for, private_folder
from watchdog_sidecar.messages.commands import Refused

MAX_CLIENTS = 32
_MAX_REQUEST, _MAX_REPLY = 2**18, 2**26
_TIMEOUT = 10.0

Respond = Callable[[str, dict[str, Any]], dict[str, Any]]


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """An address for the socket at `path`.

    Addresses are limited to about 100 characters, so on Linux it goes through a descriptor of the folder.
    """
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


@contextmanager
def _connection(path: Path) -> Iterator[socket.socket]:
    with _address(path) as address, socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_TIMEOUT)
        client.connect(address)
        yield client


def request(path: Path, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    with _connection(path) as client, client.makefile("rb") as stream:
        client.sendall(json.dumps([name, fields]).encode() + b"\n")
        if not (line := stream.readline(_MAX_REPLY)).endswith(b"\n"):
            raise ConnectionResetError(0, "it hung up")
    reply: dict[str, Any] = json.loads(line)
    if "refused" in reply:
        raise Refused(reply["refused"])
    return reply


def running_watchdogs(counter_dir: str, config_path: str | None) -> dict[Path, dict[str, Any]]:
    """The sockets that this user may use, each with its watchdog's `config` and `state`.

    Anyone can put a socket in the counter folder. So root tries other users' sockets only if none of its own answers
    for the config. A folder counts only if it belongs to the user that it is named for.
    """
    sockets = sorted(Path(counter_dir).glob("state-*/*.sock"))
    own = [path for path in sockets if path.parent == private_folder(counter_dir)]
    return (_answering(own, config_path) if config_path else {}) or _answering(sockets, config_path)


def _answering(sockets: list[Path], config_path: str | None) -> dict[Path, dict[str, Any]]:
    found = {}
    for path in sockets:
        with suppress(OSError, ValueError, LookupError, TypeError, Refused):
            if path.parent.name == f"state-{path.parent.lstat().st_uid}":
                about = request(path, "About", {})
                config = os.path.realpath(about["config"])
                if config_path is None or config == os.path.realpath(config_path):
                    found[path] = about
    return found


class ControlServer(ThreadingUnixStreamServer):
    """`respond` runs on a client's thread, and may raise Refused."""

    daemon_threads = True
    request_queue_size = 128  # a client that finds the queue full is turned away, and does not wait

    def __init__(self, counter_dir: str, config_path: str, respond: Respond) -> None:
        self.respond = respond
        self._clients: dict[Any, None] = {}  # oldest first
        self._path = private_folder(counter_dir) / f"{name_for(config_path)}.sock"
        make_private_folder(self._path.parent)
        with suppress(OSError), _connection(self._path):
            raise Refused("another watchdog runs this config")
        self._path.unlink(missing_ok=True)
        with _address(self._path) as address:
            super().__init__(address, _Client)
        self._path.chmod(0o600)
        threading.Thread(target=self.serve_forever, args=(None,), name="control", daemon=True).start()

    @property
    def is_lost(self) -> bool:
        """Whether the socket's file is gone, as after a clean-up of the counter folder."""
        return not os.path.lexists(self._path)

    def retire(self) -> None:
        """Stop the server's thread, without waiting for it to end."""

        def end() -> None:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)  # which wakes it
            self.shutdown()
            self.server_close()

        with suppress(RuntimeError):  # no thread can be had
            threading.Thread(target=end, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            client, address = super().get_request()
        except OSError:  # out of descriptors, and trying again at once would take a core from the loop
            time.sleep(0.1)
            raise
        # Drop the oldest client to make room, so that stalled clients cannot use up descriptors or keep an operator
        # out.
        for oldest in list(self._clients)[: 1 - MAX_CLIENTS]:
            self._clients.pop(oldest, None)
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        self._clients[client] = None
        return client, address

    def close_request(self, request: Any) -> None:
        self._clients.pop(request, None)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print no traceback when a client stalls or hangs up."""


class _Client(StreamRequestHandler):
    server: ControlServer
    timeout = _TIMEOUT

    def handle(self) -> None:
        try:
            reply = self.server.respond(*json.loads(self.rfile.readline(_MAX_REQUEST)))
        except Refused as refusal:
            reply = {"refused": str(refusal)}
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            reply = {"refused": "this version of the watchdog does not know that command"}
        self.wfile.write(json.dumps(reply).encode() + b"\n")
