"""What the adapter must leave as it is under granian, and how it drains there."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.asking import ask_to_drain
from harness.standalone_servers import Granian

APP = """
import flask

app = flask.Flask("shop")
HEADERS = [("Set-Cookie", "a=1")]


@app.get("/flask")
def view():
    reply = flask.Response(b"tea", 418, HEADERS)
    reply.call_on_close(lambda: open("closed", "w").close())
    return reply


def late(start_response):
    start_response("418 Teapot", HEADERS)
    yield from (b"t", b"ea")


def wsgi(environ, start_response):
    if environ["PATH_INFO"] == "/list":
        start_response("418 Teapot", HEADERS)
        return [b"t", b"ea"]
    if environ["PATH_INFO"] == "/error":
        raise ValueError("on purpose")
    return late(start_response) if environ["PATH_INFO"] == "/generator" else app(environ, start_response)
"""


@pytest.fixture
def server(sandbox, tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.setattr("harness.web_servers.APPS", tmp_path)
    return Granian(sandbox, workers=1, interface="wsgi")


def get(connection, path):
    connection.request("GET", path)
    reply = connection.getresponse()
    return reply, reply.read()


def test_a_wsgi_reply_keeps_its_status_and_headers(server):
    [worker] = server.wait_ready(1)
    with closing(server.connection()) as connection:
        for path in ("/flask", "/list", "/generator"):
            reply, body = get(connection, path)
            assert (reply.status, reply.getheader("Set-Cookie"), body) == (418, "a=1", b"tea"), path
        assert get(connection, "/list")[0].getheader("Content-Length") == "3"
        assert get(connection, "/error")[0].status == 500
    server.wait((server.folder / "closed").exists, "the body to be closed")
    server.wait(lambda: server.report(worker.pid).items() >= {"jobs": "5", "busy": "0"}.items(), "five finished jobs")


def test_a_drain_tells_wsgi_clients_to_close(server):
    [worker] = server.wait_ready(1)
    connections = {path: server.connection() for path in ("/flask", "/list", "/generator")}
    for path, connection in connections.items():
        assert not get(connection, path)[0].will_close
    ask_to_drain(worker.pid, server.report(worker.pid))
    server.wait(lambda: server.report(worker.pid).get("draining"), "the drain")
    for path, connection in connections.items():
        with closing(connection):
            assert get(connection, path)[0].will_close, path


def test_a_drain_needs_no_temporary_folder(sandbox):
    too_long_for_a_socket = sandbox.folder / ("t" * 120)
    too_long_for_a_socket.mkdir()
    sandbox.env["TMPDIR"] = str(too_long_for_a_socket)
    server = Granian(sandbox, workers=1)
    [worker] = server.wait_ready(1)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(server.post, "/hold")
        try:
            server.wait(lambda: server.marked("holding"), "the request")
            ask_to_drain(worker.pid, server.report(worker.pid))
            server.wait(lambda: server.report(worker.pid).get("draining") or "Traceback" in server.log, "the drain")
        finally:
            sandbox.write("release", "")
        assert int(reply.result()) == worker.pid
    assert int(server.post()) != worker.pid
