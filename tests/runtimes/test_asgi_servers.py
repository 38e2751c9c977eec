"""uvicorn, granian and hypercorn, run by themselves."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from harness.more_web_servers import FastApi, Uvicorn
from harness.sandbox import alive

SERVERS = {
    "uvicorn": Uvicorn,
    "uvicorn 0.30": partial(Uvicorn, version="0.30.0"),
    "uvicorn, one process": partial(Uvicorn, alone=True),
    "fastapi run": FastApi,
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
    assert watchdog.metric("signals_total") == 1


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


def test_uvicorn_that_a_script_runs_is_found_by_its_adapter(sandbox):
    script = (
        "import sys, uvicorn\nif __name__ == '__main__':\n uvicorn.run('app:asgi', port=int(sys.argv[4]), workers=2)"
    )
    server = Uvicorn(sandbox, workers=2, line=[sys.executable, sandbox.write("main.py", script)])
    server.wait_ready(2)
    pid = int(server.post())
    server.watch(max_jobs=1).wait_log(f"replaced worker {pid}")


def test_the_worker_of_uvicorns_reloader_is_held(sandbox):
    server = Uvicorn(sandbox, "--reload", workers=1)
    server.post()
    watchdog = server.watch(max_age="100ms", boot_time="1s")
    watchdog.wait_log("holding recycles: .*without --reload")
    assert watchdog.metric("signals_total") == 0


@pytest.mark.parametrize("kind", [Uvicorn])
def test_a_replacement_that_cannot_boot_does_not_halt_the_server(sandbox, kind):
    server = kind(sandbox, workers=2)
    server.wait_ready(2)
    broken = sandbox.write("broken", "")
    server.children()[0].terminate()
    server.wait(lambda: len(server.marked("failed")) >= 2, "two failed boots")
    server.post()
    broken.unlink()
    server.wait_ready(2)
