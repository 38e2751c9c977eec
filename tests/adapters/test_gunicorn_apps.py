"""Real frameworks under the gunicorn adapter: their routes name the jobs, and their features keep working."""

import pytest

from harness.asking import ask_to_drain
from harness.programs import need_module
from harness.sandbox import alive
from harness.watchdog import direct
from harness.web_servers import Gunicorn

# A short request leaves the counter file too soon to be read, so the app records the name that it has as it ends.
SPY = """
from watchdog_sidecar.adapters.reporter import reporter
def end(token, end=reporter.end):
    name = reporter.names().get(token)
    end(token)
    with open("names", "a") as names:
        print(name, file=names)
reporter.end = end
"""
FLASK = """
import flask, os
app = flask.Flask("shop")
app.add_url_rule("/users/<name>", "user", lambda name: name)
app.add_url_rule("/file", "file", lambda: flask.send_file(os.path.abspath("shop.py")))
def sendfile(*arguments, sendfile=os.sendfile):
    open("sendfile.0", "w")
    return sendfile(*arguments)
os.sendfile = sendfile
"""
DJANGO = """
from django.conf import settings
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
from django.core import asgi, wsgi
from django.http import HttpResponse
from django.urls import include, path
urlpatterns = [path("users/", include([path("<name>", lambda request, name: HttpResponse(name))]))]
app = {}
"""
FASTAPI = """
import fastapi
app = fastapi.FastAPI()
@app.get("/users/{name}")
async def user(name):
    return fastapi.Response(name)
@app.websocket("/echo")
async def echo(socket: fastapi.WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)
    open("left.0", "w")
"""
AIOHTTP = """
from aiohttp import web
sockets = []
async def user(request):
    return web.Response(text=request.match_info["name"])
async def echo(request):
    sockets.append(socket := web.WebSocketResponse())
    await socket.prepare(request)
    async for message in socket:
        await socket.send_str(message.data)
    open("left.0", "w")
    return socket
async def say_goodbye(_):
    for socket in sockets:
        await socket.close(code=1001)
app = web.Application()
app.add_routes([web.get("/users/{name}", user), web.get("/echo", echo)])
app.on_shutdown.append(say_goodbye)
"""


def serve(sandbox, framework, source, worker_class, *arguments):
    need_module(framework)
    sandbox.write("shop.py", SPY + source)
    sandbox.write("names", "")
    return Gunicorn(sandbox, *arguments, worker_class=worker_class, workers=1, app="shop:app")


def get(server, path):
    with direct.open(f"http://127.0.0.1:{server.port}{path}", timeout=60) as reply:
        return reply.read().decode()


@pytest.mark.parametrize(
    ("framework", "source", "worker_class", "route"),
    [
        ("flask", FLASK, "sync", "/users/<name>"),
        ("django", DJANGO.format("wsgi.get_wsgi_application()"), "gthread", "/users/<name>"),
        ("django", DJANGO.format("asgi.get_asgi_application()"), "asgi", "/users/<name>"),
        ("fastapi", FASTAPI, "uvicorn", "/users/{name}"),
        ("aiohttp", AIOHTTP, "aiohttp", "/users/{name}"),
    ],
    ids=["flask", "django-wsgi", "django-asgi", "fastapi", "aiohttp"],
)
def test_a_request_is_named_by_its_route(sandbox, framework, source, worker_class, route):
    server = serve(sandbox, framework, source, worker_class)
    assert get(server, "/users/ann?token=secret") == "ann"
    assert server.wait((sandbox.folder / "names").read_text, "the request to end") == f"GET {route}\n"


def test_files_are_still_sent_by_sendfile(sandbox):
    server = serve(sandbox, "flask", FLASK, "sync")
    assert get(server, "/file") == SPY + FLASK
    assert server.marked("sendfile")


@pytest.mark.parametrize(
    ("framework", "source", "worker_class", "code"),
    [
        ("fastapi", FASTAPI, "asgi", 1012),
        ("fastapi", FASTAPI, "uvicorn", 1012),
        ("aiohttp", AIOHTTP, "aiohttp", 1001),
    ],
    ids=["asgi", "uvicorn", "aiohttp"],
)
def test_a_websocket_is_closed_in_order_and_does_not_hold_up_a_recycle(sandbox, framework, source, worker_class, code):
    need_module("websockets")
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.client import connect

    server = serve(sandbox, framework, source, worker_class, "--graceful-timeout", 3600)
    [worker] = server.wait_ready(1)
    with connect(f"ws://127.0.0.1:{server.port}/echo", proxy=None) as socket:
        socket.send("hello")
        assert socket.recv(60) == "hello"
        assert server.report(worker.pid)["busy"] == "0"
        ask_to_drain(worker.pid, server.report(worker.pid))
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv(60)
        server.wait(lambda: not alive(worker), "the worker to exit")
    assert closed.value.rcvd.code == code
    assert server.marked("left")
    assert "Traceback" not in server.log
