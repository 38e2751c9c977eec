"""A recycle of puma, in each version. The test asks for it, as a watchdog would."""

import signal
import socket
import time
from contextlib import ExitStack, closing
from http.client import IncompleteRead

import pytest

from harness import newer_ruby
from harness.asking import ask_to_drain
from harness.draining import assert_waiting_clients_are_served, held_request, stop_and_see_it_drain
from harness.launching import launched
from harness.queues import wait_report
from harness.sandbox import alive, freeze, listening
from harness.waiting import wait_for
from harness.web_servers import EXEC, Puma, WebServer
from watchdog_sidecar.host.asking import signal_for

versions = pytest.mark.parametrize("version", [5, 6, 8])
DEPLOY_TIME_OUTS = "worker_shutdown_timeout 1\nforce_shutdown_after 1\nworker_check_interval 1"
STREAMS = """
run(lambda do |env|
  headers = env["PATH_INFO"] == "/file" ? { "content-disposition" => "attachment" } : {}
  ended = -> { headers.any? && File.exist?("release") }
  [200, headers, Enumerator.new { |out| begin; out << "."; sleep 0.05; end until ended.call }]
end)
"""


def single(sandbox, config="", **options):
    server = Puma(sandbox, config, workers=0, adapter=EXEC, **options)
    server.wait(lambda: server.report(server.master.pid).get("ready") == "1", "the server")
    return server


def send(server, path):
    connection = server.connection()
    connection.request("POST", path, b"x=1")
    return connection


def stream(stack, server, path, **headers):
    connection = stack.enter_context(closing(server.connection()))
    connection.request("GET", path, headers=headers)
    return connection.getresponse()


def ask_to_cut(worker, report):
    worker.send_signal(signal_for("cut", report["asks"]))


@versions
def test_clients_that_are_about_to_send_are_served(sandbox, version):
    assert_waiting_clients_are_served(Puma(sandbox, "preload_app!", workers=1, adapter=EXEC, version=version))


@versions
def test_a_request_in_progress_outlasts_a_deploys_time_outs_and_is_told_to_leave(sandbox, version):
    server = Puma(sandbox, DEPLOY_TIME_OUTS, workers=1, version=version)
    [worker] = server.wait_ready(1)
    with closing(send(server, "/hold")) as connection:
        server.wait(lambda: server.marked("holding"), "the request to arrive")
        stop_and_see_it_drain(server, worker)
        time.sleep(5)
        sandbox.write("release", "")
        reply = connection.getresponse()
        assert (reply.status, reply.will_close) == (200, True)


def test_streams_last_until_the_watchdog_asks_to_cut_them(sandbox):
    sandbox.write("streams.ru", STREAMS)
    config = f"{DEPLOY_TIME_OUTS}\nbefore_worker_shutdown {{ File.write('shut down', '') }}"
    server = Puma(sandbox, config, workers=1, app="streams.ru", adapter=EXEC, version=8)
    [worker] = server.wait_ready(1)
    with ExitStack() as stack:
        endless, file = stream(stack, server, "/chat/12"), stream(stack, server, "/file")
        events = stream(stack, server, "/", Accept="text/event-stream")
        stop_and_see_it_drain(server, worker)
        wait_report(sandbox, worker.pid, busy=2, endless=1)
        time.sleep(4)
        ask_to_cut(worker, wait_report(sandbox, worker.pid, busy=2, endless=1))
        wait_report(sandbox, worker.pid, busy=1, endless=0, cut=1, cut_job="GET%20/chat/:id")
        sandbox.write("release", "")
        assert set(file.read()) == set(b".")
        for reply in (endless, events):
            with pytest.raises(IncompleteRead):
                reply.read()
    server.wait((sandbox.folder / "shut down").exists, "the app's shutdown code")
    assert server.report(worker.pid)["cut"] == "1"


@versions
def test_a_stream_can_be_cut_while_it_holds_the_only_thread(sandbox, version):
    sandbox.write("streams.ru", STREAMS)
    server = Puma(sandbox, "threads 1, 1", workers=1, app="streams.ru", adapter=EXEC, version=version)
    [worker] = server.wait_ready(1)
    with ExitStack() as stack:
        stream(stack, server, "/")
        waiting = stack.enter_context(closing(send(server, "/file")))
        time.sleep(0.5)  # in which the accept loop begins to wait for a thread
        stop_and_see_it_drain(server, worker)
        ask_to_cut(worker, wait_report(sandbox, worker.pid, endless=1))
        sandbox.write("release", "")
        assert waiting.getresponse().status == 200


def test_a_slow_upload_keeps_its_worker_busy(sandbox):
    server = Puma(sandbox, DEPLOY_TIME_OUTS, workers=1, version=8)
    [worker] = server.wait_ready(1)
    with socket.create_connection(("127.0.0.1", server.port)) as upload:
        upload.sendall(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\na")
        server.post()  # accepted second, so the upload is accepted by now
        stop_and_see_it_drain(server, worker)
        time.sleep(5)
        assert server.report(worker.pid)["busy"] == "1"
        upload.sendall(b"b")
        assert upload.recv(100).startswith(b"HTTP/1.1 200")
    server.wait(lambda: not alive(worker), "the worker to exit")


@versions
def test_a_single_puma_serves_its_backlog_and_then_refuses(sandbox, version):
    server = single(sandbox, "threads 1, 1", version=version)
    first = send(server, "/sleep/1")
    waiting = [send(server, "/") for _ in range(5)] + [send(server, "/hold")]
    stop_and_see_it_drain(server, server.master)
    server.wait(lambda: server.marked("holding"), "the last request to arrive")
    server.wait(lambda: not listening(server.port), "new clients to be refused")
    sandbox.write("release", "")
    for connection in (first, *waiting):
        with closing(connection):
            assert connection.getresponse().status == 200
    assert server.process.wait(60) == -signal.SIGTERM


def test_a_deploy_still_finishes_requests_once_a_single_puma_has_closed_its_listeners(sandbox):
    """With `drain_on_shutdown`, puma looks at its listeners again."""
    server = single(sandbox, "drain_on_shutdown true", version=8)
    with held_request(server):
        stop_and_see_it_drain(server, server.master)
        server.wait(lambda: not listening(server.port), "new clients to be refused")
        server.master.terminate()
        time.sleep(3)  # longer than silent connections are waited for
    assert server.process.wait(60) == -signal.SIGTERM
    assert "Exception" not in server.log


def test_a_single_puma_on_a_unix_socket_refuses_too(sandbox):
    path = str(sandbox.folder / "puma.sock")
    server = WebServer(sandbox)
    puma = sandbox.start(launched(sandbox, [newer_ruby.program("puma", 8), "-b", f"unix://{path}", "app.ru"]))
    report = wait_report(sandbox, puma.pid, ready=1)

    def is_refused():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(path) != 0

    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        client.sendall(b"GET /hold HTTP/1.1\r\nHost: x\r\n\r\n")
        ask_to_drain(puma.pid, report)
        wait_for(lambda: server.marked("holding") and is_refused(), puma.log.read_text)
        sandbox.write("release", "")
        assert client.recv(100).startswith(b"HTTP/1.1 200")
    assert puma.wait(60) == -signal.SIGTERM


@pytest.mark.parametrize("first", ["recycle", "restart"])
def test_a_single_puma_exits_when_its_recycle_meets_a_hot_restart(sandbox, first):
    """It would keep its pid, which the watchdog would end with KILL."""
    server = single(sandbox, version=8)
    with held_request(server):
        if first == "recycle":
            stop_and_see_it_drain(server, server.master)
        server.master.send_signal(signal.SIGUSR2)
        time.sleep(0.5)
        stop_and_see_it_drain(server, server.master)
    assert server.process.wait(60) == -signal.SIGTERM


@versions
def test_the_worker_that_ends_a_surge_is_drained(sandbox, version):
    server = Puma(sandbox, DEPLOY_TIME_OUTS, workers=1, adapter=EXEC, version=version)
    [old] = server.wait_ready(1)
    (note := sandbox.counter_dir / f"{server.master.pid}.surge").touch()
    server.master.send_signal(signal.SIGTTIN)
    server.wait_ready(2)
    freeze(old)  # so that the spare takes the request
    with held_request(server) as spare:
        old.resume()
        server.master.send_signal(signal.SIGTTOU)
        server.wait(lambda: server.report(spare).get("draining") == "1", "the spare to drain")
        note.unlink()
        old.terminate()  # the retiring worker does not stand in the way of another's replacement
        server.wait(lambda: len({child.pid for child in server.children()} - {old.pid, spare}) == 1, "a replacement")
        time.sleep(4)
    server.wait(lambda: spare not in [child.pid for child in server.children()], "the spare to exit")
    time.sleep(2)  # two of the master's checks
    assert len(server.children()) == 1


@pytest.mark.parametrize("version", [5, 8])
def test_with_fork_worker_a_recycle_spares_the_silent_clients_of_the_first_worker(sandbox, version):
    """That worker restarts its server, in order to fork the replacement."""
    server = Puma(sandbox, "fork_worker 0\nworker_check_interval 1", workers=2, adapter=EXEC, version=version)
    [first] = server.wait_ready(1)
    second = server.wait(first.children, "the second worker")[0]
    server.wait(lambda: server.report(second.pid).get("ready") == "1", "the second worker")
    freeze(second)
    with closing(send(server, "/")) as kept:
        kept.getresponse().read()
        second.resume()
        stop_and_see_it_drain(server, second)
        will_close = False
        while not will_close:  # a connection that is closed without that warning fails the test
            kept.request("POST", "/", b"x=1")
            reply = kept.getresponse()
            will_close = reply.will_close
            assert int(reply.read()) == first.pid
            time.sleep(0.1)


def test_after_an_error_in_the_adapter_puma_stops_as_it_does_by_itself(sandbox):
    fault = "class WatchdogSidecar::PumaDrain; def wait = raise('on purpose'); end"
    server = Puma(sandbox, fault, workers=1, adapter=EXEC, version=8)
    [worker] = server.wait_ready(1)
    with held_request(server):
        stop_and_see_it_drain(server, worker)
        server.wait(lambda: server.report(worker.pid).get("drains") == "0", "the report")
    server.wait(lambda: not alive(worker), "the worker to exit")
    assert "the rack adapter stays out: it ran into RuntimeError: on purpose" in server.log
