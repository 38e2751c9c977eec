"""One app under load, first healthy and then leaking: through the README's steps, or alone as the control."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import psutil

from harness.balancing import BalancedConnection
from harness.http_load import HttpLoad, Request
from harness.real_apps.catalog import BY_NAME, WORKERS, App
from harness.real_apps.preparing import confined, copy_site, environment
from harness.sandbox import Sandbox, listening
from harness.waiting import wait_for
from harness.watchdog import COMMAND

HEALTHY_SECONDS = 20
CONTROL_LEAKS_FOR = 20
PATIENCE = 600  # seconds, for a start and for the recycles


@dataclass
class Phase:
    requests: int = 0
    errors: dict[str, int] = field(default_factory=dict)
    recycles: int = 0
    largest: int = 0  # the RSS of the app's largest process, at the end


@dataclass
class Outcome:
    init_said: str
    healthy: Phase
    leaking: Phase

    def faults(self) -> list[str]:
        """Of a run with the watchdog."""
        faults = {
            "requests failed": self.healthy.errors or self.leaking.errors,
            "a healthy worker was recycled again": self.healthy.recycles > WORKERS,
            "a leak was not recycled": self.leaking.recycles < WORKERS,
        }
        return [fault for fault, happened in faults.items() if happened]


def run(app: App, watched: bool) -> tuple[Outcome | None, str]:
    """The outcome, unless the trial broke off, and the logs. `watchdog init` takes every server that it can see."""
    command = confined(sys.executable, "-m", __name__, app.name, "watched" if watched else "control")
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if done.returncode:
        return None, done.stderr
    said, healthy, leaking = json.loads(done.stdout).values()
    return Outcome(said, Phase(**healthy), Phase(**leaking)), done.stderr


class _Trial:
    def __init__(self, app: App, watched: bool, sandbox: Sandbox) -> None:
        self.app, self.watched, self.sandbox = app, watched, sandbox
        copy_site(app, sandbox.folder)
        command, self.ports = app.start(app.command, sandbox.folder)
        launcher = [*COMMAND, "exec", "--"] if watched else []
        self.server = sandbox.start([*launcher, *command], env=environment(app, sandbox.folder))
        self.watchdog: subprocess.Popen | None = None

    def measure(self) -> Outcome:
        self._wait_until_it_serves()
        said = self._init_and_watch() if self.watched else ""
        with self._phase() as healthy:
            time.sleep(HEALTHY_SECONDS)
        with self._phase() as leaking:
            before = self._replacements()
            self.sandbox.write("leak", "")
            if self.watched:
                with suppress(AssertionError):  # the outcome says so
                    self._wait(lambda: self._replacements() >= before + WORKERS, "the replacements")
            time.sleep(2 if self.watched else CONTROL_LEAKS_FOR)
        return Outcome(said, healthy, leaking)

    def logs(self) -> str:
        watchdog = self.watchdog.log.read_text() if self.watchdog else ""
        return f"--- the app\n{self.server.log.read_text(errors='replace')[-3000:]}\n--- the watchdog\n{watchdog}"

    def _wait(self, condition: Callable[[], object], what: str) -> None:
        wait_for(lambda: self.server.poll() is not None or condition() or time.sleep(0.2), what, PATIENCE)
        assert self.server.poll() is None, "the app has exited"

    def _wait_until_it_serves(self) -> None:
        self._wait(lambda: all(map(listening, self.ports)), "the app to listen")
        for port in self.ports:
            with self._load([port], keep_alive=False) as load:
                self._wait(lambda load=load: load.served >= 10 or load.failed >= 100, "the app to serve")
            assert load.served >= 10, load

    def _init_and_watch(self) -> str:
        init = subprocess.run([*COMMAND, "init"], env=self.sandbox.env, capture_output=True, text=True)
        print(f"--- init\n{init.stdout}{init.stderr}", file=sys.stderr)
        assert init.returncode == 0, "init failed"
        self.watchdog = self.sandbox.start([*COMMAND, "--config", self.sandbox.write("watchdog.yaml", init.stdout)])
        self._wait(lambda: self._logged(r"watching \d+ worker"), "the watchdog to start")
        return init.stderr.strip()

    def _load(self, ports: list[int], keep_alive: bool) -> HttpLoad:
        body = json.dumps(self.app.body).encode() if self.app.body else None
        request = Request("POST" if body else "GET", body, self.app.headers)
        connection = partial(BalancedConnection, ports)
        return HttpLoad(0, 2, keep_alive, [self.app.path], pause=0.1, connection=connection, request=request)

    @contextmanager
    def _phase(self) -> Iterator[Phase]:
        phase, before = Phase(), self._logged("recycling worker")
        with self._load(self.ports, keep_alive=True) as kept, self._load(self.ports, keep_alive=False) as closing:
            yield phase
        phase.requests = sum(load.served + load.failed for load in (kept, closing))
        phase.errors = dict(kept.errors + closing.errors)
        phase.recycles = self._logged("recycling worker") - before
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                phase.largest = max(phase.largest, process.memory_info().rss)

    def _replacements(self) -> int:
        return self._logged(r"\d+ replaced worker")

    def _logged(self, pattern: str) -> int:
        return len(re.findall(pattern, self.watchdog.log.read_text())) if self.watchdog else 0


def _main(name: str, arm: str) -> None:
    assert len(psutil.pids()) == 2, "a trial runs only in namespaces of its own: use `make bench-apps`"
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        trial = _Trial(BY_NAME[name], arm == "watched", sandbox)
        try:
            print(json.dumps(asdict(trial.measure())))
        finally:
            print(trial.logs(), file=sys.stderr)


if __name__ == "__main__":
    _main(*sys.argv[1:])
