"""Checks that the web adapters' tests share."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from harness.asking import ask_to_drain
from harness.sandbox import alive


@contextmanager
def held_request(server):
    """Keep one request in progress, and yield its worker's pid. It must be served in the end."""
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.post, "/hold")
        try:
            [pid] = server.wait(lambda: server.marked("holding"), "the request to arrive")
            yield pid
        finally:
            server.sandbox.write("release", "")
        assert int(reply.result()) == pid


def stop_and_see_it_drain(server, worker, stop=signal.SIGTERM):
    ask_to_drain(worker.pid, server.report(worker.pid), stop)
    server.wait(lambda: server.report(worker.pid).get("draining") == "1", "the worker to drain")


def assert_reports_its_life(server, adapter, stop=signal.SIGTERM, hold_for=0):
    """Of a lone worker whose boot the file `stall` holds up. Its last request outlasts the stop by `hold_for`."""
    [pid] = server.wait(lambda: server.marked("stalled"), "the app to load")
    assert server.report(pid).items() >= {"adapter": adapter, "ready": "0"}.items()
    (server.folder / "stall").unlink()
    [worker] = server.wait_ready(1)
    server.post("/")
    server.post("/stream")
    with held_request(server):
        server.wait(lambda: server.report(pid).get("jobs") == "2", "two requests to be counted")
        assert server.report(pid).items() >= {"busy": "1", "job": "POST%20/hold"}.items()
        stop_and_see_it_drain(server, worker, stop)
        time.sleep(hold_for)
    server.wait(lambda: not alive(worker), "the worker to exit")
    assert server.report(pid).items() >= {"jobs": "3", "busy": "0"}.items()
    return pid


def assert_waiting_clients_are_served(server):
    """Of a lone worker's clients, one has connected and not yet sent; another is between two requests."""
    [worker] = server.wait_ready(1)
    with closing(server.connection()) as silent, closing(server.connection()) as kept:
        silent.connect()
        kept.request("POST", "/stream", b"x=1")  # accepted second, so `silent` is accepted by now
        reply = kept.getresponse()
        assert not reply.will_close
        reply.read()
        stop_and_see_it_drain(server, worker)
        time.sleep(0.2)  # the time in which the bare server closes them
        for connection in (silent, kept):
            connection.request("POST", "/stream", b"x=1")
        for connection in (silent, kept):
            reply = connection.getresponse()
            assert (reply.status, reply.will_close, int(reply.read())) == (200, True, worker.pid)
    server.wait(lambda: not alive(worker), "the worker to exit")
