"""The life of real gunicorn workers with the adapter. Signals come from the test, not from a watchdog."""

import os
import signal
import time
from contextlib import closing

import pytest

from harness.draining import (
    assert_reports_its_life,
    assert_waiting_clients_are_served,
    held_request,
    stop_and_see_it_drain,
)
from harness.sandbox import alive
from harness.web_servers import EXEC, GUNICORN_CLASSES, Gunicorn

LOOK_EACH_SECOND = ("gevent", "gevent_pywsgi", "eventlet", "tornado")
IMPORT = "import watchdog_sidecar.adapters.gunicorn\n"


@pytest.mark.parametrize("worker_class", GUNICORN_CLASSES)
def test_a_worker_reports_its_life_and_finishes_a_request_that_outlasts_gunicorns_timeouts(sandbox, worker_class):
    sandbox.write("stall", "")
    server = Gunicorn(sandbox, "--graceful-timeout", 0, worker_class=worker_class, workers=1)
    pid = assert_reports_its_life(server, "gunicorn", hold_for=2.2 if worker_class in LOOK_EACH_SECOND else 0.3)
    assert server.marked("shut-down") == ([pid] if worker_class in ("asgi", "uvicorn", "aiohttp") else [])
    assert "Traceback" not in server.log


def test_a_draining_pywsgi_worker_serves_the_clients_it_has(sandbox):
    assert_waiting_clients_are_served(Gunicorn(sandbox, "--keep-alive", 60, worker_class="gevent_pywsgi", workers=1))


@pytest.mark.parametrize("worker_class", ["asgi", "uvicorn", "eventlet", "tornado", "aiohttp"])
def test_the_heartbeat_goes_on_during_a_drain(sandbox, worker_class):
    server = Gunicorn(sandbox, worker_class=worker_class, workers=1)
    [worker] = server.wait_ready(1)
    files = (f"/proc/{worker.pid}/fd/{fd}" for fd in os.listdir(f"/proc/{worker.pid}/fd"))
    heartbeat = next(file for file in files if "wgunicorn-" in os.readlink(file))
    with held_request(server):
        stop_and_see_it_drain(server, worker)
        start = time.monotonic()
        server.wait(lambda: os.stat(heartbeat).st_mtime > start + 1.1, "a heartbeat")


@pytest.mark.parametrize("worker_class", ["gevent", "eventlet", "asgi"])
def test_graceful_timeout_still_bounds_a_stop_by_the_master(sandbox, worker_class):
    server = Gunicorn(sandbox, "--graceful-timeout", 0, worker_class=worker_class, workers=1)
    [worker] = server.wait_ready(1)
    with closing(server.connection()) as connection:
        connection.request("POST", "/hold")
        server.wait(lambda: server.marked("holding"), "the request to arrive")
        server.master.send_signal(signal.SIGHUP)
        server.wait(lambda: not alive(worker), "the worker to exit")


def test_a_term_just_after_the_fork_is_not_lost(sandbox):
    hook = "def post_fork(_, worker):\n    if worker.age == 1: os.kill(os.getpid(), 15)"
    sandbox.write("gunicorn.conf.py", f"import os\n{hook}")
    server = Gunicorn(sandbox, workers=1)
    server.wait_ready(1)
    assert server.log.count("Booting worker") == 2


def test_broken_code_on_disk_holds_the_pool_until_it_is_mended(sandbox):
    server = Gunicorn(sandbox, workers=2)
    first, second = server.wait_ready(2)
    broken = sandbox.write("broken", "")
    first.terminate()
    server.wait(lambda: len(server.marked("failed")) >= 2, "two failed boots")
    assert int(server.post()) == second.pid
    broken.unlink()
    assert second in server.wait_ready(2)


@pytest.mark.parametrize(
    ("adapter", "arguments", "line"),
    [
        pytest.param(True, [], "", id="-c"),
        pytest.param(False, [], IMPORT, id="import"),
        pytest.param(EXEC, ["-c", "gunicorn.conf.py"], "", id="exec"),
        pytest.param(EXEC, ["-c", "python:watchdog_sidecar.adapters.gunicorn"], "", id="exec and -c"),
        pytest.param(EXEC, [], IMPORT, id="exec and import"),
    ],
)
def test_an_existing_config_keeps_its_hooks_and_is_read_again_on_hup(sandbox, adapter, arguments, line):
    def configure(mark):
        hooks = f"def post_request(worker, _): open(f'{mark}.{{worker.pid}}', 'w')\n"
        hooks += f"def post_fork(_, worker): open(f'{mark}-fork.{{worker.pid}}', 'w')\n"
        sandbox.write("gunicorn.conf.py", hooks + line)

    def check(mark):
        [worker] = server.wait_ready(1)
        server.post()
        server.wait(lambda: server.report(worker.pid).get("jobs") == "1", "the count")
        assert server.marked(mark) == server.marked(f"{mark}-fork") == [worker.pid]
        return worker

    configure("first")
    server = Gunicorn(sandbox, *arguments, workers=1, adapter=adapter)
    old = check("first")
    configure("reloaded")
    server.master.send_signal(signal.SIGHUP)
    server.wait(lambda: not alive(old), "the reload")
    check("reloaded")


def test_garbage_is_collected_between_requests(sandbox):
    config = "from watchdog_sidecar.adapters.gunicorn import gc_between_requests\ngc_between_requests(0.2)"
    sandbox.write("gunicorn.conf.py", config)
    server = Gunicorn(sandbox, workers=1, adapter=False)
    [worker] = server.wait_ready(1)
    assert server.report(worker.pid)["gc_runs"] == "0"
    for _ in range(2):
        server.post("/sleep/0.2")
    server.wait(lambda: server.report(worker.pid).get("gc_runs") == "2", "two collections")


@pytest.mark.parametrize("folder", ["/dev/null/missing", "/proc/self"], ids=["missing", "read-only"])
def test_trouble_with_the_counter_folder_fails_no_request(sandbox, folder):
    server = Gunicorn(sandbox, workers=1, env={"WATCHDOG_COUNTER_DIR": folder})
    assert server.post() == server.post("/stream")
    assert "Traceback" not in server.log


def test_a_full_counter_folder_fails_no_request(sandbox):
    # With this limit, as on a full disk, a file can be made but not written. It stops gunicorn's log too.
    hook = "def post_fork(_, worker): resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    sandbox.write("gunicorn.conf.py", f"import resource\n{hook}")
    server = Gunicorn(sandbox, workers=1)
    assert (pid := server.post()) == server.post("/stream")
    assert (sandbox.counter_dir / str(int(pid))).read_text() == ""
