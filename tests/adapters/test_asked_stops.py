"""What only a recycle gets under uvicorn, granian and hypercorn, and what their masters outlive."""

import socket
import time
from functools import partial

import pytest

from harness.asking import ask_to_drain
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
    sandbox.write("faulty.py", FAULTY.format("routes.path_name"))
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
