"""Lets uvicorn's supervisor give back a spare worker (docs/surge.md).

By itself, on TTOU the supervisor stops a worker as in a deploy, and replaces no other worker until that one has gone.
"""

import os
import re
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from time import monotonic
from typing import Any

from watchdog_sidecar import protocol
from watchdog_sidecar.adapters import replacements

_SUPERVISOR = "WATCHDOG_UVICORN_SUPERVISOR"
_EXIT_SEEN_WITHIN = 0.1


def is_parent() -> bool:
    """Whether this worker's parent is uvicorn's supervisor. If an app is the parent, TTIN would suspend that app."""
    return os.environ.get(_SUPERVISOR) == str(os.getppid())


def adapt(master: Any) -> None:
    stock_ttou, stock_keep_alive, stock_terminate = (
        master.handle_ttou,
        master.keep_subprocess_alive,
        master.terminate_all,
    )
    retired: list[Any] = []

    def handle_ttou() -> None:
        if not replacements.is_surging() or master.processes_num <= 1:
            stock_ttou()
            return
        worker = max(master.processes, key=_first_to_go)
        master.processes.remove(worker)
        master.processes_num -= 1
        retired.append(worker)
        _ask_to_drain(worker)

    def keep_subprocess_alive() -> None:
        retired[:] = [worker for worker in retired if worker.process.is_alive()]  # `is_alive` reaps those that exited
        for worker in master.processes:
            _ping_unless_draining(worker)
            worker.parent_conn.poll = partial(_answers_while_alive, worker)
        stock_keep_alive()

    def terminate_all() -> None:
        master.processes += retired
        stock_terminate()

    os.environ[_SUPERVISOR] = str(os.getpid())
    master.init_processes = replacements.marks_later_workers(master.init_processes)
    master.handle_ttou, master.terminate_all = handle_ttou, terminate_all
    master.keep_subprocess_alive = keep_subprocess_alive


def _ping_unless_draining(worker: Any) -> None:
    """A worker that is exiting answers no ping. uvicorn would wait out its whole time-out, and only then replace it."""
    if "draining" in _report_of(worker):
        worker.ping = lambda *_, **__: True
    else:
        vars(worker).pop("ping", None)


def _answers_while_alive(worker: Any, timeout: float) -> bool:
    """Wait for the answer to a ping, but not past the worker's exit, which may begin just as the ping is sent."""
    deadline = monotonic() + timeout
    while not wait([worker.parent_conn], _EXIT_SEEN_WITHIN):
        if not worker.process.is_alive() or monotonic() > deadline:
            return False
    return True


def _report_of(worker: Any) -> dict[str, str]:
    with suppress(OSError):
        descriptor = os.open(f"{protocol.counter_dir()}/{worker.pid}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, errors="replace") as file:
            if os.fstat(descriptor).st_uid == os.geteuid():
                return dict(re.findall(r" (\w+)=(\S*)", file.readline(protocol.MAX_FILE_BYTES)))
    return {}


def _first_to_go(worker: Any) -> tuple[bool, bool, str]:
    """A sort key that ranks a draining worker highest, then one that is still booting, then the youngest."""
    report = _report_of(worker)
    return "draining" in report, report.get("ready") != "1", report.get("start", "").zfill(20)


def _ask_to_drain(worker: Any) -> None:
    report = _report_of(worker)
    if "draining" in report or not worker.process.is_alive():
        return
    if found := re.match(r"drain:(\d+):", report.get("asks", "")):
        os.kill(worker.pid, int(found[1]))
    else:  # it has no request yet
        worker.terminate()
