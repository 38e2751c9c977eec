"""The adapter with other versions, classes, listeners and launch lines than the usual ones."""

import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from harness.asking import ask_to_drain
from harness.draining import (
    assert_reports_its_life,
    assert_waiting_clients_are_served,
    held_request,
    stop_and_see_it_drain,
)
from harness.launching import launched
from harness.old_versions import installed
from harness.sandbox import alive
from harness.web_servers import EXEC, Gunicorn, WebServer

OLDEST = "20.1.0"


@pytest.mark.parametrize(
    ("version", "worker_class"),
    [
        *((OLDEST, name) for name in ("gevent", "uvicorn", "aiohttp")),
        ("23.0.0", "gthread"),
        ("23.0.0", "eventlet"),
        ("23.0.0", "tornado"),
        ("25.3.0", "gthread"),
        ("25.3.0", "asgi"),
    ],
)
def test_older_versions_drain_too(sandbox, version, worker_class):
    sandbox.write("stall", "")
    server = Gunicorn(sandbox, "--keep-alive", 60, worker_class=worker_class, workers=1, adapter=EXEC, version=version)
    assert_reports_its_life(server, "gunicorn", hold_for=0.3)
    assert_waiting_clients_are_served(server)
    assert f"Starting gunicorn {version}" in server.log
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("worker_class", "requirement", "arguments"),
    [
        ("uvicorn", "uvicorn==0.15.0", ["-k", "uvicorn.workers.UvicornH11Worker"]),
        ("tornado", "tornado==6.1", []),
        ("aiohttp", "aiohttp==3.9.0", []),
    ],
    ids=["uvicorn", "tornado", "aiohttp"],
)
def test_the_oldest_known_version_of_each_class_drains(sandbox, worker_class, requirement, arguments):
    sandbox.write("stall", "")
    env = {"PYTHONPATH": str(installed(requirement))}
    server = Gunicorn(sandbox, "--keep-alive", 60, *arguments, worker_class=worker_class, workers=1, env=env)
    assert_reports_its_life(server, "gunicorn", hold_for=0.3)
    assert_waiting_clients_are_served(server)
    assert "Traceback" not in server.log


@pytest.mark.parametrize("version", [None, "25.3.0"])
def test_with_reuse_port_nobody_waits_for_a_draining_worker(sandbox, version):
    server = Gunicorn(sandbox, "--reuse-port", workers=2, version=version)
    workers = server.wait_ready(2)
    with held_request(server) as pid:
        stop_and_see_it_drain(server, psutil.Process(pid))
        served_by = {int(server.post()) for _ in range(20)}
    assert served_by == {worker.pid for worker in workers} - {pid}


def test_with_reuse_port_another_server_can_still_share_the_port(sandbox):
    first = Gunicorn(sandbox, "--reuse-port", workers=1)
    sandbox.start([*first.process.args[:3], "--reuse-port", "-b", f"127.0.0.1:{first.port}", "app:wsgi"], first.env)
    [worker] = first.wait_ready(1)
    first.wait(lambda: int(first.post()) != worker.pid, "the other server to answer")


@pytest.mark.parametrize("arguments", [[], ["--reuse-port"]], ids=["shared", "reuse_port"])
def test_the_new_master_after_usr2_has_the_adapter(sandbox, arguments):
    sandbox.write("serve.py", "from gunicorn.app.wsgiapp import run\nrun()")  # USR2 cannot repeat `python -m`
    server = Gunicorn(sandbox, *arguments, workers=1, adapter=EXEC, program=["serve.py"])
    [old] = server.wait_ready(1)
    server.master.send_signal(signal.SIGUSR2)
    [new] = server.wait(lambda: [w for child in server.children() for w in child.children()], "the new worker")
    server.wait(lambda: server.report(new.pid).get("ready") == "1", "its report")
    server.master.terminate()
    server.wait(lambda: not alive(old) and not alive(server.master), "the old server to exit")
    assert {int(server.post()) for _ in range(10)} == {new.pid}


EMBEDDED = """
import sys
from gunicorn.app.base import BaseApplication
class Server(BaseApplication):
    def load_config(self):
        for name, value in {"bind": sys.argv[1], "pidfile": sys.argv[2], "threads": 2}.items():
            self.cfg.set(name, value)
    def load(self):
        from app import wsgi
        return wsgi
Server().run()
"""


class Embedded(WebServer):
    runtime = "gunicorn"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        sandbox.write("setproctitle.py", "raise ImportError")
        command = [sys.executable, sandbox.write("serve.py", EMBEDDED), f"127.0.0.1:{self.port}", self.pidfile]
        self._start(command, {"HOME": str(self.folder), "XDG_RUNTIME_DIR": str(self.folder)}, EXEC)


def test_an_embedded_gunicorn_is_recycled(sandbox):
    server = Embedded(sandbox)
    server.wait_ready(1)
    with server.load(keep_alive=True) as load:
        server.watch(max_jobs=20).wait_metric("recycles_total", 2)
    assert load.failed == 0
    assert alive(server.master)


def test_a_subclass_keeps_its_own_handling_of_term(sandbox):
    source = "from gunicorn.workers.gthread import ThreadWorker\nfrom app import mark\nclass Own(ThreadWorker):\n"
    sandbox.write("own.py", source + "    def handle_exit(self, *signal): mark('told'); super().handle_exit(*signal)")
    server = Gunicorn(sandbox, "-k", "own.Own", "--keep-alive", 60, worker_class="gthread", workers=1)
    assert_waiting_clients_are_served(server)
    assert len(server.marked("told")) == 1


UNKNOWN_CLASS = """
import time
from gunicorn.workers.base import Worker
class SyncWorker(Worker):
    def run(self):
        while self.alive:
            self.notify()
            time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("worker_class = 'own.SyncWorker'", "the worker class SyncWorker"),
        ("import gunicorn\ngunicorn.__version__ = '99.0.0'", "gunicorn 99.0.0"),
    ],
    ids=["class", "version"],
)
def test_what_the_adapter_does_not_know_it_leaves_alone_and_says_so(sandbox, config, words):
    sandbox.write("own.py", UNKNOWN_CLASS)
    sandbox.write("gunicorn.conf.py", f"{config}\nimport watchdog_sidecar.adapters.gunicorn")
    server = Gunicorn(sandbox, worker_class=None, workers=1, adapter=False)
    [worker] = server.wait_ready(1)
    assert server.report(worker.pid)["drains"] == "0"
    assert f"does not know {words}" in server.log
    worker.terminate()
    server.wait(lambda: not alive(worker), "the worker to exit")
    assert "draining" not in server.report(worker.pid)


def test_a_program_that_only_imports_gunicorn_loads_next_to_nothing(sandbox):
    source = "import gunicorn.app.base, sys; print(*sys.modules)"
    loaded = subprocess.check_output(launched(sandbox, [sys.executable, "-c", source]), text=True).split()
    assert "watchdog_sidecar.adapters.gunicorn" in loaded
    assert "watchdog_sidecar.adapters.reporter" not in loaded


LATE_START = """
import time
import app
from gunicorn.workers.g{0} import {1}Worker
class Late({1}Worker):
    def handle(self, listener, *client):
        app.mark("accepted")
        while listener.fileno() >= 0:
            time.sleep(0.02)
        super().handle(listener, *client)
"""


@pytest.mark.parametrize("worker_class", ["gevent", "eventlet"])
def test_a_client_accepted_just_before_the_listener_closes_is_served(sandbox, worker_class):
    sandbox.write("late.py", LATE_START.format(worker_class, worker_class.title()))
    server = Gunicorn(sandbox, "-k", "late.Late", "--keep-alive", 60, worker_class=worker_class, workers=1)
    [worker] = server.wait_ready(1)
    server.wait(lambda: server.marked("accepted"), "the probe of the port to be accepted")
    (sandbox.folder / f"accepted.{worker.pid}").unlink()
    with closing(server.connection()) as connection:
        connection.request("POST", "/")
        server.wait(lambda: server.marked("accepted"), "the request to be accepted")
        ask_to_drain(worker.pid, server.report(worker.pid))
        assert int(connection.getresponse().read()) == worker.pid
