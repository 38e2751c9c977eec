"""Starts processes for a test or a benchmark, and ends those, and only those, afterwards."""

import os
import socket
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from harness.waiting import wait_for

_ports_given = set()


def free_port():
    """A free loopback port below the ephemeral range, so that no client socket takes it meanwhile."""
    while True:
        port = 11000 + uuid.uuid4().int % 21000
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def alive(process):
    """Whether a psutil.Process still runs; a zombie does not, once its last thread has closed its sockets."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def freeze(process):
    """Stop a psutil.Process. On a busy machine its threads run on for a while after the signal, so wait for each."""
    process.suspend()
    wait_for(lambda: all(psutil.Process(one.id).status() == psutil.STATUS_STOPPED for one in process.threads()))


class Sandbox:
    """`token` is unique: put it in a command line, and match on it, to tie a config to this sandbox."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.token = f"wd{uuid.uuid4().hex[:12]}"
        self.counter_dir = self.folder / "counters"
        self.counter_dir.mkdir()
        self.env = {**os.environ, "WATCHDOG_COUNTER_DIR": str(self.counter_dir)}
        self._started = []
        self._adopted = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Everything is started as a session leader, which finds orphans too. Repeat, since masters respawn.
        wait_for(lambda: not self._kill_all(), "the sandbox's processes to end")
        for process in self._started:
            process.wait()

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        return path

    def start(self, command, env=None, **options):
        """Start a process; its output goes to the file at `.log` unless `options` say otherwise."""
        log = self.folder / f"process{len(self._started)}.log"
        with log.open("ab") as output:
            options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options}
            process = subprocess.Popen(
                [str(word) for word in command],
                env={**self.env, **(env or {})},
                cwd=options.pop("cwd", self.folder),
                start_new_session=True,
                **options,
            )
        process.log = log
        self._started.append(process)
        self.adopt(process.pid)
        return process

    def adopt(self, pid):
        """Also end this process, which one of ours started and which may leave its session and parent."""
        self._adopted.append(psutil.Process(pid))
        return self._adopted[-1]

    def _kill_all(self):
        # A pid is not reused while a session has that id, but it may be after the session has ended.
        sessions = {p.pid for p in self._adopted if p.is_running() or not psutil.pid_exists(p.pid)}
        doomed = {p for p in self._adopted if alive(p)}
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) in sessions and self._inherited_from_us(psutil.Process(pid)):
                    doomed.add(psutil.Process(pid))
        for process in doomed & set(self._adopted):
            with suppress(psutil.Error):
                doomed.update(process.children(recursive=True))
        doomed = [p for p in doomed if alive(p)]
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        return doomed

    def _inherited_from_us(self, process):
        # Titles overwrite the environment, so the working directory is the second witness.
        ours = process.environ().get("WATCHDOG_COUNTER_DIR") == str(self.counter_dir)
        return ours or Path(process.cwd()).is_relative_to(self.folder)
