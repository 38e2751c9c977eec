"""The CPU that one worker spends on an empty request, without its adapter and with it. Name servers to run only those.

The two servers take turns under the same load, so that whatever else the machine does slows both.
"""

import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.isolation import isolate
from harness import web_servers
from harness.sandbox import Sandbox
from harness.standalone_servers import Granian, Hypercorn, Uvicorn
from harness.web_servers import EXEC, Gunicorn, Puma, Unicorn

ROUNDS, ROUND_SECONDS, CONNECTIONS = 41, 0.1, 8
REQUEST = b"GET /empty HTTP/1.1\r\nHost: shop\r\nUser-Agent: benchmark\r\nAccept: */*\r\n\r\n"
SERVERS = {
    **{f"gunicorn {kind}": partial(Gunicorn, worker_class=kind) for kind in ("sync", "gthread", "gevent", "uvicorn")},
    **{kind.runtime: kind for kind in (Uvicorn, Granian, Hypercorn, Unicorn, Puma)},
    "granian WSGI": partial(Granian, interface="wsgi"),
}


def cpu_ns(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def is_kept(connection):
    """Reads one reply, and returns whether the server keeps the connection."""
    reply = b""
    while not reply.partition(b"\r\n\r\n")[2].endswith(b"\n"):
        reply += (part := connection.recv(4096))
        assert part, reply
    assert reply.split()[1] == b"200", reply
    return b"connection: close" not in reply.lower()


def microseconds_each(server, pid):
    kept, served, before, end = [], 0, cpu_ns(pid), time.monotonic() + ROUND_SECONDS
    while time.monotonic() < end:
        missing = range(CONNECTIONS - len(kept))
        connections = kept + [socket.create_connection(("127.0.0.1", server.port)) for _ in missing]
        for connection in connections:
            connection.sendall(REQUEST)
        kept = [connection for connection in connections if is_kept(connection) or connection.close()]
        served += CONNECTIONS
    spent = cpu_ns(pid) - before
    for connection in kept:
        connection.close()
    return spent / served / 1000


def compare(start):
    with ExitStack() as stack:
        servers = []
        for adapter in (False, EXEC):
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))  # as the default counter_dir is
            server = start(stack.enter_context(Sandbox(folder)), workers=1, adapter=adapter)
            servers.append((server, int(server.post())))
        rounds = [[microseconds_each(*server) for server in servers] for _ in range(ROUNDS)]
        assert [any(server.sandbox.counter_dir.iterdir()) for server, _ in servers] == [False, True]
    bare, added = median(bare for bare, _ in rounds), median(adapted - bare for bare, adapted in rounds)
    return f"{bare:.1f} µs without; the adapter adds {added:.1f} µs, or {added / bare:.0%}"


if __name__ == "__main__":
    isolate()
    web_servers.APPS = Path(__file__).with_name("empty_apps")
    for name in sys.argv[1:] or SERVERS:
        print(f"{name}: {compare(SERVERS[name])}", flush=True)
