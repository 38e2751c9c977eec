"""Evictions that go wrong, and what becomes of a running job. test_eviction.py has the real API server."""

import json
import signal
import socket
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness.api_stand_in import StandIn, answering
from harness.certificates import make_certificate
from harness.contrib import rendered
from harness.draining import held_request
from harness.queues import RQ, Resque, report_of
from harness.sandbox import alive, free_port
from harness.threaded_queues import Sidekiq
from harness.watchdog import Watchdog
from harness.web_servers import Gunicorn
from watchdog_sidecar.host import eviction, pod
from watchdog_sidecar.messages.actions import Evict


@pytest.fixture
def serve(tmp_path, monkeypatch):
    def start(answer, host="127.0.0.1"):
        api = servers.enter_context(StandIn(tmp_path, answer, host))
        monkeypatch.setattr(pod, "ACCOUNT", api.account)
        monkeypatch.setenv("POD_NAME", "web-1")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.port))
        return api

    with ExitStack() as servers:
        yield start


@pytest.fixture
def evict(tmp_path):
    return lambda: eviction.evict_own_pod(Evict(90, SimpleNamespace(pid=7), hold_back_term=True), str(tmp_path))


def trickle(file):
    while True:
        file.write(b"H")
        time.sleep(0.05)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_each_request_has_the_token_of_the_moment(serve, evict, host):
    if host == "::1" and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    api = serve(answering(201), host)
    assert evict() is None
    (api.account / "token").write_text("second-token")
    assert evict() is None
    assert [one.headers["Authorization"] for one in api.requests] == ["Bearer first-token", "Bearer second-token"]
    assert api.requests[0].path == "/api/v1/namespaces/shop/pods/web-1/eviction"
    assert json.loads(api.requests[0].body)["deleteOptions"] == {"gracePeriodSeconds": 90}


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (answering(404, '{"message": "pods \\"web-1\\" not found"}'), "there is no pod web-1"),
        (answering(429, "Too many requests, please try again later."), "answered 429: Too many requests"),
        (answering(500, '{"message": "This pod has more than one PodDisruptionBudget"}'), "more than one"),
        (answering(502, "<html>\n" * 100_000), "answered 502: <html> <html>"),
        (answering(503, "[]"), "answered 503"),
        (answering(302), "answered 302"),
        (lambda file: file.write(b"SSH-2.0\r\n"), "cannot reach the API server at 127.0.0.1"),
        (lambda file: None, "cannot reach the API server at 127.0.0.1"),
    ],
)
def test_a_refusal_is_one_short_line_and_holds_back_no_term(serve, evict, tmp_path, answer, said):
    serve(answer)
    refusal = evict()
    assert said in refusal and len(refusal) < 400 and refusal.isprintable()
    assert not (tmp_path / eviction.DRAINING_LINK).is_symlink()


@pytest.mark.parametrize("answer", [trickle, lambda file: time.sleep(30)])
def test_a_slow_answer_is_given_up_on(serve, evict, monkeypatch, answer):
    serve(answer)
    monkeypatch.setattr(eviction, "TIMEOUT", 1)
    assert "did not answer within 1s" in evict()


def test_a_server_that_is_down(serve, evict, monkeypatch):
    serve(answering(201))
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(free_port()))
    assert "Connection refused. Is it down" in evict()


def test_the_token_goes_only_to_the_clusters_server_and_never_to_the_log(serve, evict, tmp_path):
    api = serve(answering(201))
    (api.account / "ca.crt").write_text(make_certificate(tmp_path)[0].read_text())
    assert "does not fit" in evict()
    (api.account / "token").write_text("secret\nsecret")
    assert "does not hold a token" in evict()
    (api.account / "namespace").unlink()
    assert "No such file" in evict()
    assert not api.requests


def test_a_hard_limit_acts_while_the_api_hangs(sandbox, serve):
    api = serve(trickle)
    worker = sandbox.start([sandbox.token, "600"], executable="sleep")
    pool = {"match": {"cmdline": f"^{sandbox.token}"}, "max_age": "1s", "boot_time": "1s", "evict": True}
    watchdog = Watchdog(sandbox, {"jobs": pool}, prefix=api.prefix())
    watchdog.wait(lambda: api.requests, "the request")
    watchdog.configure({"jobs": {**pool, "hard_rss": "100KiB"}})
    assert worker.wait(60) == -signal.SIGKILL


@pytest.mark.parametrize(("kind", "signals"), [(Resque, 1), (Sidekiq, 1), (RQ, 0)])
def test_a_running_job_outlasts_the_eviction(sandbox, serve, kind, signals):
    """TERM ends the job of Resque at once and that of Sidekiq in time. A second one ends that of RQ."""
    api, queue = serve(answering(201)), kind(sandbox)
    worker = queue.start()
    queue.wait("started", queue.enqueue())
    pool = {"runtime": queue.runtime, "match": queue.match(worker), "max_age": "1s", "evict": True}
    watchdog = Watchdog(sandbox, {"jobs": pool}, prefix=api.prefix())
    watchdog.wait_log("evicted the pod")

    # As the kubelet would: the shipped hook, and then TERM.
    [app] = rendered("evict")["Deployment"]["spec"]["template"]["spec"]["containers"]
    hook = app["lifecycle"]["preStop"]["exec"]["command"]
    pre_stop = sandbox.start(hook)
    watchdog.wait(
        lambda: watchdog.metric("signals_total") or report_of(sandbox, worker.pid).get("draining") == "1",
        "a signal or the drain",
    )
    watchdog.wait_polls(10)
    if pre_stop.poll() is not None:
        worker.terminate()
    watchdog.wait_polls(10)
    assert watchdog.metric("signals_total") == signals
    queue.release()
    queue.assert_all_done_once()
    assert worker.wait(60) == 0
    assert pre_stop.wait(60) == 0


def test_web_workers_drain_before_the_kubelets_term(sandbox, serve):
    """On that TERM, this gunicorn would cut its requests at once."""
    api, server = serve(answering(201)), Gunicorn(sandbox, "--graceful-timeout", 0, worker_class="gthread", workers=2)
    workers = server.wait_ready(2)
    [app] = rendered("evict")["Deployment"]["spec"]["template"]["spec"]["containers"]
    with held_request(server):
        watchdog = Watchdog(sandbox, {"web": server.pool(max_age="1s", evict=True)}, prefix=api.prefix())
        watchdog.wait_log("evicted the pod")
        pre_stop = sandbox.start(app["lifecycle"]["preStop"]["exec"]["command"])
        watchdog.wait(
            lambda: all(server.report(one.pid).get("draining") or not alive(one) for one in workers), "drains"
        )
        watchdog.wait_polls(20)
        assert pre_stop.poll() is None
    assert pre_stop.wait(60) == 0
    assert not any(map(alive, workers))
