"""uvicorn, granian and hypercorn, run by themselves, and puma in single mode."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from harness.asking import ask_to_drain
from harness.loss.rows import Mode
from harness.loss.standalone import ROWS
from harness.sandbox import alive
from harness.standalone_servers import FastApi, Granian, Hypercorn, SinglePuma, Uvicorn

# The usual set-ups are in tests/conformance/.
SERVERS = {
    "uvicorn, one process": partial(Uvicorn, alone=True),
    "fastapi run": FastApi,
    "granian WSGI, no titles": partial(Granian, interface="wsgi", titles=False),
    "hypercorn WSGI": partial(Hypercorn, app="app:wsgi"),
    "puma, single mode": SinglePuma,
}


def roles(watchdog):
    rows = [line.split() for line in watchdog.ask("ps").splitlines()[2:]]
    return sorted(row[1] for row in rows if row[1] != "other")


@pytest.mark.parametrize("name", SERVERS)
def test_a_worker_finishes_its_request_and_is_replaced(sandbox, name):
    server = SERVERS[name](sandbox, workers=2)
    server.wait_ready(2)
    watchdog = server.watch(max_jobs=1)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(server.post, "/hold")
        try:
            [pid] = server.wait(lambda: server.marked("holding"), "the request")
            watchdog.ask("recycle", str(pid))
            server.wait(lambda: server.report(pid).get("draining"), "the drain")
        finally:
            sandbox.write("release", "")
        assert int(reply.result()) == pid
    watchdog.wait_log(f"replaced worker {pid}")
    assert alive(server.master)
    assert watchdog.metric("signals_total", signal="TERM") == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({"workers": 2}, ["helper", "master", "worker", "worker"], id="--workers"),
        pytest.param(
            {"workers": 1, "env": {"WEB_CONCURRENCY": "2"}}, ["helper", "master", "worker", "worker"], id="env"
        ),
        pytest.param({"workers": 1}, ["worker"], id="one process"),
    ],
)
def test_uvicorn_is_found_and_held_without_the_adapter(sandbox, options, expected):
    server = Uvicorn(sandbox, adapter=False, **options)
    server.post()
    watchdog = server.watch(max_age="100ms", boot_time="1s")
    watchdog.wait_metric("pool_held", 1, cause="needs_adapter")
    assert roles(watchdog) == expected
    assert watchdog.metric("signals_total") == 0


@pytest.mark.parametrize("start", [Granian, partial(Granian, titles=False), Hypercorn])
def test_without_the_adapter_a_worker_is_held_and_a_runaway_is_reloaded(sandbox, start):
    server = start(sandbox, workers=1, adapter=False)
    pid = int(server.post())
    watchdog = server.watch(runtime="off", max_age="100ms", boot_time="1s")
    watchdog.wait_metric("pool_held", 1, cause="needs_adapter")
    assert roles(watchdog) == ["helper", "master", "worker"]
    assert watchdog.metric("signals_total") == 0
    watchdog.stop()
    server.watch(max_rss="2MiB", boot_time="1s").wait_log(f"(?s)sent parent:HUP.*replaced worker {pid}")
    assert alive(server.master)


def test_puma_in_single_mode_is_found_and_held_without_the_adapter(sandbox):
    server = SinglePuma(sandbox, workers=1, adapter=False)
    server.post()
    watchdog = server.watch(max_age="100ms", boot_time="1s")
    watchdog.wait_metric("pool_held", 1, cause="needs_adapter")
    assert roles(watchdog) == ["worker"]


@pytest.mark.parametrize("start", [Uvicorn, Granian, partial(Granian, interface="wsgi"), Hypercorn, SinglePuma])
def test_an_event_stream_does_not_keep_a_worker(sandbox, start):
    server = start(sandbox, workers=1)
    pid = int(server.post())
    with closing(server.connection()) as connection:
        connection.request("GET", "/endless", headers={"Accept": "text/event-stream"})
        assert connection.getresponse().read(1)
        watchdog = server.watch(max_age="100ms", boot_time="1s")
        watchdog.wait_log(f"worker {pid} exited")
    assert "KILL" not in watchdog.log


def test_uvicorn_that_a_script_runs_is_found_by_its_adapter(sandbox):
    script = (
        "import sys, uvicorn\nif __name__ == '__main__':\n uvicorn.run('app:asgi', port=int(sys.argv[4]), workers=2)"
    )
    server = Uvicorn(sandbox, workers=2, line=[sys.executable, sandbox.write("main.py", script)])
    server.wait_ready(2)
    pid = int(server.post())
    server.watch(max_jobs=1).wait_log(f"replaced worker {pid}")


def test_a_slow_exit_does_not_make_uvicorn_wait_out_its_health_check(sandbox):
    server = Uvicorn(sandbox, "--timeout-worker-healthcheck", 600, workers=2)
    server.wait_ready(2)
    with closing(server.connection()) as connection:
        connection.request("GET", "/hold")
        [pid] = server.wait(lambda: server.marked("holding"), "the request")
        ask_to_drain(pid, server.report(pid))
        server.wait(lambda: "draining" in server.report(pid), "the drain")
        [worker] = [one for one in server.children() if one.pid == pid]
        time.sleep(1)  # in which the supervisor looks twice
        worker.suspend()  # it answers nothing, as while a large app's interpreter shuts down
        time.sleep(1)
        worker.kill()
    server.wait_ready(2)


LEAVES_AT_A_PING = """
import os
from uvicorn.supervisors.multiprocess import Process
from app import asgi

def leave(worker):
    worker.child_conn.recv()
    os._exit(0)

async def app(scope, receive, send):
    await asgi(scope, receive, send)
    if scope["type"] == "http":
        Process.pong = leave
"""


def test_uvicorn_replaces_a_worker_that_exits_just_as_it_is_pinged(sandbox):
    sandbox.write("leaving.py", LEAVES_AT_A_PING)
    line = [sys.executable, "-m", "uvicorn", "leaving:app"]
    server = Uvicorn(sandbox, "--timeout-worker-healthcheck", 600, workers=2, line=line)
    server.wait_ready(2)
    pid = int(server.post())
    server.wait(lambda: pid not in [child.pid for child in server.children()], "its exit")
    assert pid not in [worker.pid for worker in server.wait_ready(2)]


def test_the_worker_of_uvicorns_reloader_is_held(sandbox):
    server = Uvicorn(sandbox, "--reload", workers=1)
    server.post()
    watchdog = server.watch(max_age="100ms", boot_time="1s")
    watchdog.wait_log("holding recycles: .*without --reload")
    assert watchdog.metric("signals_total") == 0


@pytest.mark.parametrize("kind", [Uvicorn, Granian, Hypercorn])
def test_a_replacement_that_cannot_boot_does_not_halt_the_server(sandbox, kind):
    server = kind(sandbox, workers=2)
    server.wait_ready(2)
    broken = sandbox.write("broken", "")
    server.children()[0].terminate()
    server.wait(lambda: len(server.marked("failed")) >= 2, "two failed boots")
    server.post()
    broken.unlink()
    server.wait_ready(2)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_no_request_fails(sandbox, monkeypatch, row):
    monkeypatch.setattr("harness.loss.standalone.WORKERS", 2)
    result = row.run(sandbox, Mode.OURS, 2)
    assert result.total > 0
    assert result.losses == {"failed": 0}
