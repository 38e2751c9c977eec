"""Hung jobs on real servers: their names, their stacks, the `before` hook and `watchdog why`."""

import json
import re
import socket
import sys

import pytest

from harness.node_servers import NodeCluster
from harness.programs import need_module
from harness.queues import RQ, wait_report
from harness.sandbox import alive
from harness.watchdog import Watchdog
from harness.web_servers import Gunicorn, Puma

WSGI = """
import ctypes, time
from flask import Flask
app = Flask("clinic")
def wait_for_the_lab(): time.sleep(3600)
def hold_the_gil():
    lock = ctypes.create_string_buffer(64)
    while True: ctypes.PyDLL(None).pthread_mutex_lock(lock)
@app.post("/patients/<name>/<how>/")
def record(name, how):
    hold_the_gil() if how == "gil" else wait_for_the_lab()
"""
ASGI = """
import asyncio, time
from fastapi import APIRouter, FastAPI
inner, patients, app = FastAPI(), APIRouter(), FastAPI()
async def wait_for_the_lab(): await asyncio.sleep(3600)
def block_the_loop(): time.sleep(3600)
@patients.post("/{name}/{how}/")
async def record(name: str, how: str):
    block_the_loop() if how == "blocks" else await wait_for_the_lab()
inner.include_router(patients, prefix="/patients")
app.mount("/", inner)
"""
AIOHTTP = """
import asyncio
from aiohttp import web
async def wait_for_the_lab(request): await asyncio.sleep(3600)
app = web.Application()
app.router.add_post("/patients/{name}/{how}/", wait_for_the_lab)
"""


@pytest.fixture
def hang():
    clients = []

    def send(server, path):
        clients.append(client := socket.create_connection(("127.0.0.1", server.port)))
        client.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n".encode())

    yield send
    for client in clients:
        client.close()


@pytest.mark.parametrize(
    ("worker_class", "app", "how", "function"),
    [
        ("sync", WSGI, "waits", "wait_for_the_lab"),
        ("sync", WSGI, "gil", "hold_the_gil"),
        ("gthread", WSGI, "waits", "wait_for_the_lab"),
        ("gthread", WSGI, "gil", "hold_the_gil"),
        ("gevent", WSGI, "waits", "wait_for_the_lab"),
        ("uvicorn", ASGI, "waits", "wait_for_the_lab"),
        ("uvicorn", ASGI, "blocks", "block_the_loop"),
        ("aiohttp", AIOHTTP, "waits", "wait_for_the_lab"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_job_that_a_limit_ends_leaves_its_route_and_its_stack(sandbox, hang, worker_class, app, how, function):
    need_module("flask"), need_module("fastapi")
    sandbox.write("clinic.py", app)
    server = Gunicorn(sandbox, "--timeout=300", worker_class=worker_class, workers=2, app="clinic:app")
    server.wait_ready(2)
    watchdog = server.watch(max_job_time="3s", hooks={"before": ["cp", "/proc/{pid}/cmdline", "before-ran"]})
    hang(server, f"/patients/alice.smith/{how}/")
    watchdog.wait_log(r"recycling worker \d+: job time .*\(POST /patients/[<{]name[>}]/[<{]how[>}]/\)")
    assert re.search(rf"is at .*{function} \(\S*clinic.py:\d+\)", watchdog.log)
    assert "alice" not in watchdog.log + watchdog.get("/status.json") + watchdog.get("/metrics")
    assert b"gunicorn" in (sandbox.folder / "before-ran").read_bytes()


def test_a_job_in_a_process_of_its_own_leaves_its_stack(sandbox):
    queue = RQ(sandbox)
    watchdog = queue.watch(queue.start(), max_job_time="3s")
    queue.enqueue()
    watchdog.wait_log("ending job process")
    assert re.search(r"in job \d+, .* is at .*\(\S*jobs.py:\d+\)", watchdog.log)


@pytest.mark.parametrize(("start", "file"), [(Gunicorn, "app.py"), (Puma, "app.ru"), (NodeCluster, None)])
def test_why_shows_a_living_worker_and_leaves_it_serving(sandbox, hang, start, file):
    server = start(sandbox, workers=1)
    [worker] = server.wait_ready(1)
    watchdog = server.watch(max_age="1h")
    hang(server, "/hold")
    watchdog.wait_metric("job_oldest_seconds", 0.5)
    said = watchdog.ask("why", str(worker.pid))
    assert "The oldest is POST /hold" in said and "Its heap is" in said and "hardly grown" in said
    assert not file or re.search(rf"job POST /hold.*\n(    .*\n)*    .*{file}:\d+", said)
    assert re.search(rf"{worker.pid} .* in POST /hold for", watchdog.ask("ps"))
    assert json.loads(watchdog.get("/status.json"))["pools"][0]["workers"][0]["oldest_job"]["name"] == "POST /hold"
    sandbox.write("release", "")
    assert int(server.post()) == worker.pid and alive(worker)


RACK = """
require "watchdog_sidecar/rack"
module Audit; TRAIL = []; end
run(lambda do |env|
  300.times { Audit::TRAIL << { user: "alice" * 20_000 } } if env["PATH_INFO"] == "/leak"
  Array.new(2000) { "x" * 40_000 }.then { Audit::TRAIL << "x" * 50_000 } if env["PATH_INFO"] == "/churn"
  [200, {}, ["ok"]]
end)
"""


def test_ruby_trims_what_was_freed_and_names_a_holder(sandbox):
    server = Puma(sandbox, workers=1)
    sandbox.write("app.ru", RACK)
    server.restart(server.process.args)
    [worker] = server.wait_ready(1)
    limit = worker.memory_info().rss + 60 * 2**20
    server.post("/churn")
    watchdog = server.watch(max_rss=f"{limit}B", runaway="off")
    watchdog.wait_metric("trimmed_bytes_total", 40 * 2**20)
    for _ in range(3):
        server.post("/leak")
    watchdog.wait_log(r"a leak: Audit::TRAIL holds \d+ MiB in \d+ entries")


PLAIN = """
import sys, time, watchdog_sidecar
with watchdog_sidecar.job("resize"):
    batch = [b"x" * 40_000 for _ in range(2000)]
    batch = max(batch, key=id)
time.sleep(600)
"""


@pytest.mark.parametrize("trim", [True, False])
def test_a_worker_that_trims_back_under_its_limit_stays(sandbox, trim):
    worker = sandbox.start([sys.executable, "-c", PLAIN, sandbox.token])
    wait_report(sandbox, worker.pid, done=1)
    pool = {"match": {"cmdline": sandbox.token}, "max_rss": "60MiB", "boot_time": "100ms", "trim": trim}
    watchdog = Watchdog(sandbox, {"p": pool})
    if trim:
        watchdog.wait_metric("trimmed_bytes_total", 60 * 2**20)
        watchdog.wait_polls()
        assert worker.poll() is None and watchdog.metric("recycles_total") == 0
    else:
        watchdog.wait_log("verdict: freed memory that the allocator keeps")


def test_a_request_that_gunicorn_times_out_is_a_crash(sandbox, hang):
    server = Gunicorn(sandbox, "--timeout=4", workers=1)
    server.wait_ready(1)
    watchdog = server.watch(max_age="1h")
    watchdog.wait_log("watching 1 worker")
    hang(server, "/hold")
    watchdog.wait_log("exited unasked.* in job POST /hold")
