"""Empty requests a second that one worker serves to wrk, without its adapter and with it."""

import re
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.isolation import isolate
from harness.programs import need_program
from harness.sandbox import Sandbox
from harness.standalone_servers import Granian, Hypercorn, Uvicorn
from harness.web_servers import EXEC, Gunicorn, Puma, Unicorn

ROUNDS = 7
SERVERS = {
    **{f"gunicorn {kind}": partial(Gunicorn, worker_class=kind) for kind in ("sync", "gthread", "gevent", "uvicorn")},
    **{kind.runtime: kind for kind in (Uvicorn, Granian, Hypercorn, Unicorn, Puma)},
}


def rate(server):
    command = [need_program("wrk", "apt install wrk"), "-t1", "-c8", "-d1s", f"http://127.0.0.1:{server.port}/sleep/0"]
    report = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec: +(\S+)", report)[1])


def compare(start):
    """The two take turns, so that whatever else the machine does slows both."""
    with ExitStack() as stack:
        servers = []
        for adapter in (False, EXEC):
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))  # as the default counter_dir is
            sandbox = stack.enter_context(Sandbox(folder))
            servers.append(server := start(sandbox, workers=1, adapter=adapter))
            server.post()
        rounds = [[rate(server) for server in servers] for _ in range(ROUNDS)]
        assert [any(server.sandbox.counter_dir.iterdir()) for server in servers] == [False, True]
    bare, adapted = map(median, zip(*rounds, strict=True))
    return f"{bare:,.0f} without, {adapted:,.0f} with; {1e6 / adapted - 1e6 / bare:.0f} µs more a request"


if __name__ == "__main__":
    isolate()
    for name, start in SERVERS.items():
        print(f"{name}: {compare(start)}")
