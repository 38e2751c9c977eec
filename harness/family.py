"""Starts and steers puppet.py."""

import sys
import uuid
from pathlib import Path

import psutil

from harness.sandbox import alive
from harness.waiting import wait_for

PUPPET = Path(__file__).with_name("puppet.py")
READY = "reporter.announce(ready=1)"


class Family:
    def __init__(self, sandbox, workers=3, master="", worker=READY, prefix=()):
        self.token = f"{sandbox.token}-{uuid.uuid4().hex[:6]}"
        self.folder = sandbox.folder / self.token
        self.folder.mkdir()
        command = [*prefix, sys.executable, PUPPET, self.token, workers, master, worker]
        self.process = sandbox.start(command, cwd=self.folder)
        self.master = psutil.Process(self.process.pid)
        wait_for(lambda: len(list(self.folder.glob("up.*"))) >= workers, lambda: self.process.log.read_text()[-900:])
        self.first = self.workers()

    def pool(self, **settings):
        return {"match": {"cmdline": self.token}, **settings}

    def workers(self):
        return sorted(filter(alive, self.master.children()), key=lambda worker: worker.pid)

    def tell(self, process, code, wait=True):
        (draft := self.folder / "draft").write_text(code)
        order = draft.replace(self.folder / f"order.{process.pid}")
        wait_for(lambda: not wait or not order.exists() or not alive(process), f"{process.pid} to run {code}")

    def signals(self, process=None):
        """Those that were caught, in order: as (pid, name), or the names for one process."""
        path = self.folder / "signals"
        noted = (
            [(int(pid), name) for pid, name in map(str.split, path.read_text().splitlines())] if path.exists() else []
        )
        return [name for pid, name in noted if pid == process.pid] if process else noted
