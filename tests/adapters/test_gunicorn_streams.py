"""Responses that never end, in a worker that drains."""

import http.client
import time
from contextlib import closing, contextmanager

import pytest

from harness.asking import ask_to_cut, ask_to_drain
from harness.draining import stop_and_see_it_drain
from harness.sandbox import alive
from harness.web_servers import GUNICORN_CLASSES, Gunicorn
from watchdog_sidecar.adapters.drain import LINGER_SECONDS

every_class = pytest.mark.parametrize("worker_class", GUNICORN_CLASSES)


@contextmanager
def stream(server, path, headers=None):
    with closing(server.connection()) as connection:
        connection.request("GET", path, headers=headers or {})
        yield connection.getresponse()


def drain_and_cut(server, worker, after=0):
    ask_to_drain(worker.pid, server.report(worker.pid))
    server.wait(lambda: server.report(worker.pid).get("endless") == "1", "the response to be reported")
    time.sleep(after)
    assert alive(worker) and "cut" not in server.report(worker.pid)
    ask_to_cut(worker.pid, server.report(worker.pid))


def assert_exits_in_order(server, worker, worker_class):
    server.wait(lambda: not alive(worker), "the worker to exit", timeout=25)
    if worker_class != "tornado":  # which has no place for shutdown code
        assert server.marked("shut-down") == [worker.pid]
    assert "Traceback" not in server.log


@every_class
def test_an_event_source_is_no_job_and_is_closed_at_once(sandbox, worker_class):
    server = Gunicorn(sandbox, worker_class=worker_class, workers=1)
    [worker] = server.wait_ready(1)
    with stream(server, "/endless", {"Accept": "text/event-stream"}):
        assert server.report(worker.pid)["busy"] == "0"
        ask_to_drain(worker.pid, server.report(worker.pid))
        assert_exits_in_order(server, worker, worker_class)


@every_class
def test_any_other_endless_response_is_cut_only_on_request_and_its_client_can_tell(sandbox, worker_class):
    server = Gunicorn(sandbox, "--graceful-timeout", 0, worker_class=worker_class, workers=1)
    [worker] = server.wait_ready(1)
    path = "/endless" if worker_class == "sync" else "/silent"
    with stream(server, path) as reply:
        assert server.report(worker.pid)["busy"] == "1"
        drain_and_cut(server, worker, after=LINGER_SECONDS + 0.5)
        assert_exits_in_order(server, worker, worker_class)
        assert server.report(worker.pid).items() >= {"cut": "1", "cut_job": f"GET%20{path}", "busy": "0"}.items()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


DOWNLOAD = f"""
import time
def app(environ, start_response):
    start_response("200 OK", [HEADER])
    yield b"first,"
    time.sleep({LINGER_SECONDS + 1})
    yield b"last"
"""


@pytest.mark.parametrize("header", [("Content-Length", "10"), ("Content-Disposition", "attachment")], ids=str)
def test_a_slow_download_is_not_cut(sandbox, header):
    sandbox.write("export.py", f"HEADER = {header}{DOWNLOAD}")
    server = Gunicorn(sandbox, "--graceful-timeout", 0, worker_class="gthread", workers=1, app="export:app")
    [worker] = server.wait_ready(1)
    with stream(server, "/") as reply:
        stop_and_see_it_drain(server, worker)
        assert reply.read() == b"first,last"


BACKGROUND_WORK = """
import time
from concurrent.futures import ThreadPoolExecutor
import app
def wsgi(environ, start_response, background=ThreadPoolExecutor()):
    background.submit(lambda: (time.sleep(2), app.mark("sent")))
    return app.wsgi(environ, start_response)
"""


def test_the_apps_own_threads_finish_though_a_streams_thread_never_does(sandbox):
    sandbox.write("mailer.py", BACKGROUND_WORK)
    server = Gunicorn(sandbox, worker_class="gthread", workers=1, app="mailer:wsgi")
    [worker] = server.wait_ready(1)
    with stream(server, "/silent", {"Accept": "text/event-stream"}):
        ask_to_drain(worker.pid, server.report(worker.pid))
        assert_exits_in_order(server, worker, "gthread")
    assert server.marked("sent") == [worker.pid]


FLOOD = """
import app
async def asgi(scope, receive, send):
    async def flood(message):
        await send({**message, "body": b" " * 2**22} if message.get("more_body") else message)
    await app.asgi(scope, receive, flood)
"""


@pytest.mark.parametrize("worker_class", ["asgi", "uvicorn"])
def test_a_client_that_has_stopped_reading_does_not_keep_the_worker(sandbox, worker_class):
    sandbox.write("flood.py", FLOOD)
    server = Gunicorn(sandbox, "--graceful-timeout", 1, worker_class=worker_class, workers=1, app="flood:asgi")
    [worker] = server.wait_ready(1)
    with stream(server, "/endless"):
        drain_and_cut(server, worker)
        assert_exits_in_order(server, worker, worker_class)
