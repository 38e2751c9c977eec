"""Starts a recycle as the watchdog would, for tests that run no daemon."""

import os
import signal

from watchdog_sidecar.host.asking import drain_signal, signal_for


def ask_to_drain(pid, report, stop=signal.SIGTERM):
    """`report` holds the fields of the worker's counter file. A worker that takes no requests gets `stop` itself."""
    os.kill(pid, drain_signal(report.get("asks", ""), in_place_of=stop.name.removeprefix("SIG")) or stop)


def ask_to_cut(pid, report):
    """As the watchdog does when a pool cannot spare a worker whose responses have promised no end."""
    os.kill(pid, signal_for("cut", report["asks"]))
