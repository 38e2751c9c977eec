"""The main job: real gunicorn workers, under load, recycled by each of the basic rules."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import watchdog
from harness.http_load import HttpLoad
from harness.programs import need_module, need_program
from harness.sandbox import alive, free_port, listening
from harness.waiting import wait_for
from harness.watchdog import Watchdog

ROOT = Path(__file__).parents[2]
RULES = {"rss": {"max_rss": "45MiB..50MiB"}, "age": {"max_age": "300ms..600ms"}, "jobs": {"max_jobs": "10..20"}}
APP = """
import os, time
while os.path.exists("stall"):
    open("stalled", "w").close()
    time.sleep(0.02)
kept = []

def app(environ, start_response):
    environ["wsgi.input"].read()
    kept.append(b"x" * int(os.environ.get("LEAK", 0)))
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"""


class Server:
    """Tied to the sandbox by its command line, which wrappers and masters share with workers."""

    def __init__(self, sandbox, *arguments, titles=False, wrap=(), bin=None, env=None):
        need_module("gunicorn")
        self.sandbox, self.port = sandbox, free_port()
        self.error_log = sandbox.folder / f"gunicorn{self.port}.log"
        sandbox.write(f"{sandbox.token}.py", APP)
        if not titles:
            sandbox.write("setproctitle.py", "raise ImportError")
        command = [Path(bin or os.path.dirname(sys.executable), "gunicorn"), "-w", 3, "-b", f"127.0.0.1:{self.port}"]
        command += ["--error-logfile", self.error_log, "--control-socket", f"control{self.port}", *arguments]
        env = {"PYTHONPATH": str(sandbox.folder), **(env or {})}
        self.process = sandbox.start([*wrap, *command, f"{sandbox.token}:app"], env=env)

    def found(self, pattern):
        return re.findall(pattern, self.error_log.read_text()) if self.error_log.exists() else []

    def masters(self, count=1):
        wait_for(lambda: len(self.found(r"Booting worker")) >= 3 * count, "gunicorn to boot")
        return [self.sandbox.adopt(int(pid)) for pid in self.found(r"Listening at: \S+ \((\d+)\)")]

    def pool(self, **rules):
        return {"runtime": "gunicorn", "match": {"cmdline": self.sandbox.token}, **rules}


def recycle_under_load(sandbox, reason, *arguments, bin=None):
    adapter = ["-c", "python:watchdog_sidecar.adapters.gunicorn"]
    server = Server(sandbox, *adapter, *arguments, bin=bin, env={"LEAK": str(2**20 * (reason == "rss"))})
    [master] = server.masters()
    dog = Watchdog(sandbox, {"web": server.pool(**RULES[reason], surge=False)})  # a spare would add signals and boots
    dog.wait_polls(2)  # jobs that it finds in its first interval count as done before it began
    with HttpLoad(server.port, keep_alive=bool(arguments)) as load:
        dog.wait_metric("recycles_total", 30, timeout=200)
    dog.configure({"web": server.pool(max_age="9h")})
    dog.wait_log("reloaded")
    dog.wait(lambda: dog.log.count("replaced worker") == dog.metric("recycles_total"), "the last replacement")
    dog.wait_metric("jobs_total", load.served)

    assert load.failed == 0, load
    assert dog.metric("jobs_total") == load.served
    replaced = len(server.found("Booting worker")) - 3
    assert dog.metric("recycles_total", reason=reason) == dog.metric("signals_total", signal="TERM") == replaced
    assert dog.metric("signals_total") == dog.metric("stop_duration_seconds_count") == replaced
    assert dog.metric("errors_total") == dog.metric("jobs_interrupted_total") == 0
    assert alive(master)
    assert not server.found("Handling signal: (?!chld)")


@pytest.mark.parametrize("reason", RULES)
@pytest.mark.parametrize("arguments", [(), ("--threads", "4")], ids=["sync", "gthread"])
def test_thirty_recycles_fail_no_request(sandbox, reason, arguments):
    recycle_under_load(sandbox, reason, *arguments)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_beside_the_other_watchdog(sandbox, origin, monkeypatch):
    def run(*command):
        subprocess.run(command, cwd=sandbox.folder, check=True)

    need_program("git", "apt install git")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    bin = sandbox.folder / "venv/bin"
    run(sys.executable, "-m", "venv", bin.parent)
    if origin == "wheel":
        run(bin / "pip", "wheel", "--quiet", "--no-deps", ROOT)
    package = next(sandbox.folder.glob("*.whl"), f"git+{ROOT.as_uri()}")
    run(bin / "pip", "install", "--quiet", "watchdog", "gunicorn", package)
    run(bin / "python", "-c", "import watchdog.observers, watchdog_sidecar as w; assert 'venv' in w.__file__")
    run(bin / "watchdog-sidecar", "--version")
    monkeypatch.setattr(watchdog, "COMMAND", [bin / "watchdog"])
    recycle_under_load(sandbox, "rss" if origin == "wheel" else "jobs", bin=bin)


def signalled(dog):
    return set(map(int, re.findall(r"recycling worker (\d+)", dog.log)))


@pytest.mark.parametrize("titles", [False, True], ids=["bare", "titled"])
@pytest.mark.parametrize("way", ["sh -c", "daemon", "preload", "USR2"])
def test_the_master_is_never_signalled(sandbox, way, titles):
    if titles:
        need_module("setproctitle")
    pool = {"runtime": "gunicorn", "match": {"cmdline": sandbox.token}, "max_age": "100ms", "boot_time": "1s"}
    dog = Watchdog(sandbox, {"web": pool})
    arguments = {"daemon": ["--daemon"], "preload": ["--preload"], "USR2": ["--preload"]}.get(way, [])
    stall = sandbox.write("stall" if way == "preload" else "unused", "")
    server = Server(sandbox, *arguments, titles=titles, wrap=["sh", "-c", '"$@"; exit', "sh"] * (way == "sh -c"))
    if way == "USR2":
        stall = sandbox.write("stall", "") if server.masters() else None
        server.process.send_signal(signal.SIGUSR2)
    if "--preload" in arguments:
        wait_for((sandbox.folder / "stalled").exists, "a master to preload")
        dog.wait_polls(15)
    stall.unlink()
    wait_for(lambda: len(server.found("Listening at")) == 1 + (way == "USR2"), "the masters")
    masters = server.masters()
    with HttpLoad(server.port) as load:
        if way == "USR2":
            dog.wait_metric("workers", 6)
            masters[0].terminate()
        dog.wait_metric("recycles_total", dog.metric("recycles_total") + 6)
    assert load.failed == 0, load
    assert signalled(dog) <= set(map(int, server.found(r"Booting worker with pid: (\d+)")))
    assert alive(masters[-1])
    assert len(server.found("Handling signal: term")) == (way == "USR2")


def test_only_workers_are_candidates_and_ps_says_why(sandbox):
    server = Server(sandbox, wrap=["sh", "-c", '"$@"; exit', "sh"])
    [master] = server.masters()
    wait_for(lambda: listening(server.port))
    with HttpLoad(server.port, clients=12) as load:
        wait_for(lambda: load.served > 100)
    sandbox.write("stall", "")
    preloading = Server(sandbox, "--preload").process
    wait_for((sandbox.folder / "stalled").exists)
    (sandbox.folder / "vim").symlink_to(need_program("tail", "apt install coreutils"))
    editor = sandbox.start(["./vim", "-F", "gunicorn", sandbox.token])
    dog = Watchdog(sandbox, {"web": server.pool(max_rss="1KiB")}, "--dry-run")

    rows = {row["pid"]: row for row in json.loads(dog.ask("ps", "--json"))["pools"][0]["processes"]}
    workers = {worker.pid for worker in master.children()}
    assert {pid for pid, row in rows.items() if row["verdict"].startswith("would stop")} == workers
    assert "master is never recycled" in rows[master.pid]["verdict"]
    assert "master is never recycled" in rows[preloading.pid]["verdict"]
    assert "wrapper" in rows[server.process.pid]["verdict"]
    assert "only mentions gunicorn" in rows[editor.pid]["verdict"]
    assert sandbox.token not in dog.ask("ps")

    dog.wait(lambda: dog.log.count("would stop") >= 3, "three verdicts")
    dog.wait_polls()
    assert sorted(map(int, re.findall(r"would stop worker (\d+)", dog.log))) == sorted(workers)
    assert all(alive(psutil.Process(pid)) for pid in workers)


def test_the_demo_ends_by_itself_and_leaves_nothing(sandbox):
    need_module("gunicorn")
    demo = sandbox.start([sys.executable, ROOT / "demo/run.py", "--seconds", "2"])
    started = set()
    wait_for(lambda: started.update(psutil.Process(demo.pid).children(recursive=True)) or demo.poll() is not None)
    assert demo.returncode == 0
    assert re.search(r"\n[\d,]+ requests served, 0 failed", demo.log.read_text())
    assert len(started) >= 5
    assert not any(map(alive, started))
