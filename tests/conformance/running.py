"""One start of a server, stock or under the launcher."""

import os
import re
import shlex
import time
from contextlib import suppress
from pathlib import Path

import psutil

from harness.launching import launcher, without_package
from harness.programs import need_program
from harness.sandbox import alive
from harness.waiting import wait_for
from harness.watchdog import COMMAND, Watchdog
from watchdog_sidecar.host.counters import parse_report

_LOOKS_EVERY = 0.1
_VARIABLE = re.compile(r"([A-Z][A-Z_0-9]*)=(.*)")


class Running:
    """`image` holds what all starts share: the launcher, and a Python that lacks this package."""

    def __init__(self, server, sandbox, image, launched, env=None):
        self.server, self.sandbox, self.launched = server, sandbox, launched
        self.side = "launched" if launched else "stock"
        self.process = None
        self.has_hung = False
        self._image = image
        self._env = env or {}

    def start(self, *options, **settings):
        """Start the server with these options of its declaration, and return its clients."""
        self.clients = self.server.clients(self, options, **settings)
        line = " ".join([self.server.command, *self.clients.options]).format(**self.clients.placeholders)
        words = shlex.split(line)
        variables = [match for match in map(_VARIABLE.fullmatch, words) if match]
        name, *arguments = [word for word in words if not _VARIABLE.fullmatch(word)]
        program, version_env = self.server.version.find(name) if self.server.version else (None, {})
        command = without_package(self._image, [program or need_program(name, self.server.install), *arguments])
        env = _joined(self._env, version_env, self.clients.env) | dict(match.groups() for match in variables)
        self.process = self.sandbox.start([launcher(self._image), *command] if self.launched else command, env=env)
        self._main = psutil.Process(self.process.pid)
        self._known = {self._main}
        return self.clients

    @property
    def log(self):
        return self.process.log.read_text(errors="replace") if self.process else ""

    def signal(self, number, reacts_in=None):
        """Signal the main process, and let the server react."""
        self.process.send_signal(number)
        self.rest(reacts_in)

    def processes(self):
        """Those that are alive, orphans included."""
        with suppress(psutil.NoSuchProcess):
            self._known.update(self._main.children(recursive=True))
        self._known = set(filter(alive, self._known))
        return self._known

    def has_process(self, pid):
        return pid in {process.pid for process in self.processes()}

    def wait(self, condition, what, timeout=60):
        def look():
            self.clients.pump()
            return condition()

        def give_up():
            self.has_hung = True
            return f"{what}; the {self.side} server said:\n{self.log[-3000:]}"

        return wait_for(look, give_up, timeout)

    def rest(self, seconds=None, until=lambda: False):
        """Wait until the server has done all that it will do by itself: it has ended, or has been idle for `seconds`.

        Time counts only while none of its threads wants the CPU, so a slow machine gets longer.
        """
        looks_left = (seconds or self.server.reacts_in) / _LOOKS_EVERY

        def has_rested():
            nonlocal looks_left
            processes = self.processes()
            if until() or (not processes and self.process.poll() is not None):
                return True
            looks_left -= not any(map(_is_working, processes))
            time.sleep(_LOOKS_EVERY - 0.02)  # `wait` sleeps for the rest
            return looks_left <= 0

        self.wait(has_rested, "the server to come to rest", timeout=200)
        self.clients.pump()

    def exit_status(self):
        """Wait for the end of a server that should have nothing left to do."""
        self.rest(self.server.exits_in, until=lambda: self.process.poll() is not None)
        if self.process.poll() is None:
            self.has_hung = True
            return "it keeps running"
        return self.process.returncode

    def marked(self, mark):
        """The pids for which the app has created a file `mark.PID`."""
        return {int(path.suffix[1:]) for path in self.sandbox.folder.glob(f"{mark}.*")}

    def counter_files(self):
        return [path for path in self.sandbox.counter_dir.iterdir() if path.name.isdigit()]

    def reports(self):
        """What each adapter says, by pid."""
        parsed = {int(path.name): parse_report(path.read_bytes()) for path in self.counter_files()}
        return {pid: found[0] for pid, found in parsed.items() if found}

    def watch(self):
        match = {"pidfile": str(self.sandbox.write("server.pid", f"{self.process.pid}\n"))}
        pool = {"runtime": self.server.runtime, "match": match, "max_rss": "10GiB"}
        self.watchdog = Watchdog(self.sandbox, {"app": pool})
        self.watchdog.wait_log(r"watching \d+ worker")

    def recycle(self, pid):
        """Start the command that orders a recycle. It is not waited for, since the drain begins before it exits."""
        return self.sandbox.start([*COMMAND, "recycle", pid, "--config", self.watchdog.path])


def _joined(*environments):
    """Each variable here is a search path, or is set only once."""
    names = {name for env in environments for name in env}
    return {name: os.pathsep.join(env[name] for env in environments if name in env) for name in names}


def _is_working(process):
    try:
        threads = [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/stat")]
    except OSError:  # a thread has just ended
        return True
    return any(stat.rpartition(")")[2].split()[0] in "RD" for stat in threads)
