"""An adapter checks what it relies on, and everybody hears at once if it stays out."""

import sys

import pytest

from harness.queues import wait_report
from harness.watchdog import Watchdog
from watchdog_sidecar.adapters.whole import lacking


@pytest.mark.parametrize(
    ("name", "exists"),
    [
        ("socketserver:TCPServer", True),
        ("socketserver:TCPServer.serve_forever", True),
        ("socketserver:TCPServer.server_address", True),  # given to instances, by a base class
        ("socketserver:TCPServer.serve_forever.poll_interval", True),
        ("socketserver:TCPServer.serve_forever.interval", False),
        ("socketserver:TCPServer.getsockname", False),  # it only calls that, on something else
        ("socketserver:Renamed.serve_forever", False),
        ("renamed_module:TCPServer", False),
    ],
)
def test_a_name_is_looked_for(name, exists):
    assert lacking([name]) == ("" if exists else f"it finds no {name.replace(':', '.')}")


WORKER = """
import time
from watchdog_sidecar.adapters.whole import or_stay_out
for _ in range(2):
    with or_stay_out("shop"):
        raise KeyError("till")
time.sleep(600)
"""


def test_an_error_is_told_once_and_shown_before_any_limit_is_broken(sandbox):
    worker = sandbox.start([sys.executable, "-c", WORKER, sandbox.token])
    wait_report(sandbox, worker.pid, drains=0)
    said = "the shop adapter stays out: it ran into KeyError('till')"
    dog = Watchdog(sandbox, {"p": {"match": {"cmdline": sandbox.token}, "max_rss": "1GiB", "boot_time": "100ms"}})
    dog.wait(lambda: said in dog.log and said in dog.ask("status"), "the log and the status to say so")
    assert said in dog.ask("ps")
    assert worker.log.read_text() == f"watchdog-sidecar: {said}\n"
