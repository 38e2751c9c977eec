"""The real watchdog asks an adapter for a drain, and sends plain signals to a worker that takes no requests."""

import sys

import pytest

from harness.queues import wait_report
from harness.watchdog import Watchdog
from watchdog_sidecar.host.asking import drain_signal
from watchdog_sidecar.protocol import SPARE_SIGNALS

WORKER = """
import signal, sys, time
from watchdog_sidecar.adapters.asking import listen_for_drain
from watchdog_sidecar.adapters.reporter import reporter
from watchdog_sidecar.protocol import SPARE_SIGNALS
signal.signal(signal.SIGTERM, lambda *_: sys.exit("TERM"))
signal.signal(signal.SIGINT, lambda *_: sys.exit("INT"))
def listen(): return listen_for_drain(lambda: sys.exit("asked"))
{setup}
reporter.announce(ready=1)
time.sleep(600)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and real-time signals")


@pytest.mark.parametrize(
    ("setup", "stop", "heard"),
    [
        ("listen()", None, "asked"),
        ("listen()", ["TERM", "1m", "KILL"], "asked"),
        ("listen()", ["INT", "1m", "KILL"], "INT"),
        ("", None, "TERM"),
        pytest.param("signal.signal(listen(), signal.SIG_DFL)", None, "TERM", marks=linux_only),
        pytest.param("signal.signal(SPARE_SIGNALS[0], print); listen()", None, "asked", marks=linux_only),
    ],
)
def test_what_a_worker_hears_in_a_recycle(sandbox, setup, stop, heard):
    worker = sandbox.start([sys.executable, "-c", WORKER.format(setup=setup), sandbox.token])
    wait_report(sandbox, worker.pid, ready=1)
    pool = {"match": {"cmdline": sandbox.token}, "max_age": "1s"}
    Watchdog(sandbox, {"p": pool | ({"stop": stop} if stop else {})})
    worker.wait(60)
    assert worker.log.read_text().strip() == heard


def test_a_report_can_name_only_a_spare_signal():
    spare = SPARE_SIGNALS[0]
    assert drain_signal(f"later:1,drain:{spare}:TERM", in_place_of="TERM") == spare
    assert drain_signal(f"drain:{spare}:KILL", in_place_of="KILL") is None
    assert drain_signal("drain:9:TERM", in_place_of="TERM") is None
