"""What only a recycle gets under uvicorn, granian and hypercorn, and what their masters outlive."""

import signal
import socket
import time
from contextlib import closing
from functools import partial

import pytest

from harness import web_servers
from harness.asking import ask_to_cut, ask_to_drain
from harness.draining import assert_waiting_clients_are_served, held_request, stop_and_see_it_drain
from harness.http2 import Http2Session
from harness.sandbox import alive
from harness.standalone_servers import Granian, Hypercorn, Uvicorn
from harness.web_servers import Gunicorn
from watchdog_sidecar.adapters.drain import LINGER_SECONDS

LoneUvicorn = partial(Uvicorn, alone=True)


@pytest.mark.parametrize("kind", [Granian, Hypercorn])
def test_the_master_outlives_one_kill_after_another(sandbox, kind):
    server = kind(sandbox, workers=1)
    for _ in range(3):
        [worker] = server.wait_ready(1)
        worker.kill()
        server.wait(lambda worker=worker: not worker.is_running(), "the master to notice")
    assert int(server.post()) and alive(server.master)


@pytest.mark.parametrize(
    ("kind", "option"), [(LoneUvicorn, "--timeout-graceful-shutdown"), (Hypercorn, "--graceful-timeout")]
)
def test_a_deploys_time_out_does_not_bound_a_recycle(sandbox, kind, option):
    server = kind(sandbox, option, 1, workers=1)
    [worker] = server.wait_ready(1)
    with held_request(server):
        stop_and_see_it_drain(server, worker)
        time.sleep(LINGER_SECONDS + 2)


def test_hypercorn_takes_a_plain_term_for_one_worker_as_a_recycle(sandbox):
    """A watchdog that cannot ask sends that, and the stock server would end with it."""
    server = Hypercorn(sandbox, workers=1)
    [worker] = server.wait_ready(1)
    with held_request(server):
        worker.terminate()
        server.wait(lambda: server.report(worker.pid).get("draining"), "the drain")
    server.wait(lambda: not alive(worker), "the worker to exit")
    assert int(server.post()) != worker.pid


def test_hypercorn_does_not_wait_for_an_http2_client_that_has_left(sandbox):
    server, session = Hypercorn(sandbox, workers=1), Http2Session()
    [worker] = server.wait_ready(1)
    session.request("POST", "/hold", b"", {})
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(session.outgoing)
        server.wait(lambda: server.marked("holding"), "the request")
    stop_and_see_it_drain(server, worker)
    sandbox.write("release", "")
    server.wait(lambda: not alive(worker), "the worker to exit")


@pytest.mark.parametrize("start", [LoneUvicorn, Granian, Hypercorn, partial(Gunicorn, worker_class="asgi")])
def test_a_deploy_during_a_recycle_still_lets_silent_clients_send(sandbox, start, monkeypatch):
    def recycle_and_deploy(server, worker):
        stop_and_see_it_drain(server, worker)
        server.master.terminate()
        worker.terminate()  # as systemd does

    monkeypatch.setattr("harness.draining.stop_and_see_it_drain", recycle_and_deploy)
    assert_waiting_clients_are_served(start(sandbox, workers=1))


FAULTY = """
from watchdog_sidecar.adapters import drain, routes
from app import asgi, wsgi
{} = None
"""


@pytest.mark.parametrize(("worker_class", "app"), [("gthread", "wsgi"), ("uvicorn", "asgi")])
def test_an_error_in_counting_fails_no_request(sandbox, worker_class, app):
    sandbox.write("faulty.py", FAULTY.format("routes.first_name"))
    server = Gunicorn(sandbox, worker_class=worker_class, workers=1, app=f"faulty:{app}")
    pid = int(server.post())
    assert int(server.post()) == pid
    assert server.report(pid)["drains"] == "0" and "asks" not in server.report(pid)
    assert server.log.count("adapter stays out") == 1


@pytest.mark.parametrize(("worker_class", "app"), [("gthread", "wsgi"), ("gevent", "wsgi"), ("uvicorn", "asgi")])
def test_an_error_in_a_drain_leaves_the_stop_to_the_server(sandbox, worker_class, app):
    sandbox.write("faulty.py", FAULTY.format("drain.Drain.poll"))
    server = Gunicorn(sandbox, worker_class=worker_class, workers=1, app=f"faulty:{app}")
    [worker] = server.wait_ready(1)
    with held_request(server):
        ask_to_drain(worker.pid, server.report(worker.pid))
        server.wait(lambda: server.report(worker.pid).get("drains") == "0", "the adapter to give up")
    server.wait(lambda: not alive(worker), "the worker to exit")


@pytest.mark.parametrize("start", [LoneUvicorn, Granian, partial(Granian, interface="wsgi"), Hypercorn])
def test_an_endless_response_is_reported_and_cut_on_request(sandbox, start):
    server = start(sandbox, workers=1)
    [worker] = server.wait_ready(1)
    with closing(server.connection()) as connection:
        connection.request("GET", "/endless")
        assert connection.getresponse().read(1)
        stop_and_see_it_drain(server, worker)
        server.wait(lambda: server.report(worker.pid).get("endless") == "1", "the response to be reported")
        ask_to_cut(worker.pid, server.report(worker.pid))
        server.wait(lambda: not alive(worker), "the worker to exit")
    assert server.report(worker.pid).items() >= {"cut": "1", "cut_job": "GET%20/endless"}.items()


TASKS = """
import asyncio, os
import plain
from watchdog_sidecar.adapters import detached_tasks
detached_tasks.TASK_SECONDS = float(os.environ["TASK_SECONDS"])
tasks = []
async def refresh():
    while True:
        await asyncio.sleep(0.1)
async def send_mail():
    while not os.path.exists("release"):
        await asyncio.sleep(0.02)
    plain.mark("sent")
async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        tasks.append(asyncio.create_task(asyncio.sleep(3600)))
    else:
        tasks.extend(map(asyncio.create_task, (refresh(), send_mail())))
    await plain.asgi(scope, receive, send)
"""


@pytest.fixture
def with_tasks(sandbox, tmp_path_factory, monkeypatch):
    """Starts a lone worker, has it begin a task, and drains it until it waits for that."""
    apps = tmp_path_factory.mktemp("apps")
    (apps / "plain.py").write_text((web_servers.APPS / "app.py").read_text())
    (apps / "app.py").write_text(TASKS)
    monkeypatch.setattr(web_servers, "APPS", apps)

    def start_and_drain(start, task_seconds):
        sandbox.env["TASK_SECONDS"] = str(task_seconds)
        server = start(sandbox, workers=1)
        [worker] = server.wait_ready(1)
        server.post()
        stop_and_see_it_drain(server, worker)
        return server, worker

    return start_and_drain


@pytest.mark.parametrize("start", [LoneUvicorn, Granian, Hypercorn, partial(Gunicorn, worker_class="asgi")])
def test_a_drain_waits_for_a_requests_task_and_not_for_the_apps_own(sandbox, with_tasks, start):
    server, worker = with_tasks(start, task_seconds=600)
    waits = {"busy": "1", "job": "task%20send_mail"}
    server.wait(lambda: server.report(worker.pid).items() >= waits.items(), "the task to be reported")
    sandbox.write("release", "")
    server.wait(lambda: not alive(worker), "the worker to exit")
    assert server.marked("sent") == [worker.pid]
    assert server.report(worker.pid)["jobs"] == "1" and "cut" not in server.report(worker.pid)


def test_a_task_that_takes_too_long_is_counted_as_cut(with_tasks):
    server, worker = with_tasks(LoneUvicorn, task_seconds=3)
    server.wait(lambda: not alive(worker), "the worker to exit")
    assert server.report(worker.pid).items() >= {"cut": "1", "cut_job": "task%20send_mail"}.items()


@pytest.mark.parametrize("version", [None, "0.30.0"])
def test_uvicorn_gives_a_spare_back_by_a_drain_and_goes_on_replacing_workers(sandbox, version):
    server = Uvicorn(sandbox, "--timeout-graceful-shutdown", 1, workers=2, version=version)
    first = server.wait_ready(2)
    assert server.report(first[0].pid)["spares"] == "1"
    server.master.send_signal(signal.SIGTTIN)
    [spare] = set(server.wait_ready(3)) - set(first)
    for worker in first:  # so that the request goes to the spare
        worker.suspend()
    with held_request(server):
        for worker in first:
            worker.resume()
        (sandbox.counter_dir / f"{server.master.pid}.surge").touch()
        server.master.send_signal(signal.SIGTTOU)
        server.wait(lambda: server.report(spare.pid).get("draining"), "the spare to drain")
        first[0].kill()
        server.wait(lambda: len(set(server.children()) - {*first, spare}) == 1, "a replacement")
        time.sleep(LINGER_SECONDS + 2)
    server.wait(lambda: not spare.is_running(), "the spare to be reaped")
    assert len(server.wait_ready(2)) == 2
