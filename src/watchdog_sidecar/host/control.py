"""The Unix socket for `recycle`, `pause` and `resume`. It lies in a folder that only the watchdog's user can enter.

A client sends one line of JSON, `[NAME, FIELDS]`, and gets one line back.
"""

import json
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from typing import Any

from watchdog_sidecar.host.state_file import make_private_folder, name_for, private_folder
from watchdog_sidecar.messages.commands import Refused

_MAX_REQUEST = 2**20
_TIMEOUT = 10.0

Respond = Callable[[str, dict[str, Any]], dict[str, Any]]


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's address has about 100 characters at most, which a folder's descriptor gets around."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


def request(path: Path, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    with _address(path) as address, socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_TIMEOUT)
        client.connect(address)
        client.sendall(json.dumps([name, fields]).encode() + b"\n")
        with client.makefile("rb") as stream:
            if not (line := stream.readline()):
                raise ConnectionResetError(0, "it hung up")
    reply: dict[str, Any] = json.loads(line)
    if "refused" in reply:
        raise Refused(reply["refused"])
    return reply


def running_watchdogs(counter_dir: str, config_path: str | None) -> dict[Path, dict[str, Any]]:
    """The sockets that this user may use, each with its watchdog's `config` and `state`."""
    found = {}
    for path in Path(counter_dir).glob("state-*/*.sock"):
        with suppress(OSError, ValueError, LookupError, Refused):
            about = request(path, "About", {})
            if config_path is None or os.path.realpath(about["config"]) == os.path.realpath(config_path):
                found[path] = about
    return found


class ControlServer(ThreadingUnixStreamServer):
    """`respond` runs on a client's thread, and may raise Refused."""

    daemon_threads = True

    def __init__(self, counter_dir: str, config_path: str, respond: Respond) -> None:
        self.respond = respond
        self._path = private_folder(counter_dir) / f"{name_for(config_path)}.sock"
        make_private_folder(self._path.parent)
        with suppress(OSError):
            request(self._path, "About", {})
            raise Refused("another watchdog runs this config")
        self._path.unlink(missing_ok=True)
        with _address(self._path) as address:
            super().__init__(address, _Client)
        self._path.chmod(0o600)
        threading.Thread(target=self.serve_forever, args=(None,), name="control", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that stalls or hangs up is its own affair."""


class _Client(StreamRequestHandler):
    server: ControlServer
    timeout = _TIMEOUT

    def handle(self) -> None:
        try:
            reply = self.server.respond(*json.loads(self.rfile.readline(_MAX_REQUEST)))
        except Refused as refusal:
            reply = {"refused": str(refusal)}
        except (ValueError, TypeError, LookupError, AttributeError):
            reply = {"refused": "that is no command of this version of the watchdog"}
        self.wfile.write(json.dumps(reply).encode() + b"\n")
