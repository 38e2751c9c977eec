"""granian in a free-threaded Python, where it is one process, and with the interface that the adapter does not know."""

from contextlib import closing

import pytest

from harness.draining import held_request
from harness.installing import in_free_threaded_python
from harness.sandbox import alive
from harness.standalone_servers import Granian
from harness.watchdog import COMMAND
from harness.web_servers import WebServer


class FreeThreaded(WebServer):
    runtime = "granian"

    def __init__(self, sandbox, interface, launcher):
        super().__init__(sandbox)
        program = in_free_threaded_python("granian") / "granian"
        options = ["--interface", interface, "--host", "127.0.0.1", "--port", self.port, "--workers", 2]
        self._start([*launcher, program, *options, f"app:{interface}"], None)
        self.pidfile.write_text(f"{self.master.pid}\n")


@pytest.mark.parametrize("interface", ["asgi", "wsgi"])
def test_a_free_threaded_granian_is_one_worker_that_drains(sandbox, interface):
    server = FreeThreaded(sandbox, interface, [*COMMAND, "exec", "--"])
    with held_request(server) as pid:
        assert pid == server.master.pid
        watchdog = server.watch(max_age="100ms", boot_time="1s")
        watchdog.wait(lambda: server.report(pid).get("draining"), "the drain")
    assert server.process.wait(60) == 0


def test_without_the_adapter_it_is_found_and_held(sandbox):
    server = FreeThreaded(sandbox, "asgi", [])
    server.post()
    watchdog = server.watch(max_age="100ms", boot_time="1s")
    watchdog.wait_metric("pool_held", 1, cause="needs_adapter")
    assert watchdog.metric("workers") == 1 and alive(server.master)


def test_the_status_says_at_once_that_the_adapter_stays_out_of_rsgi(sandbox, tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text("async def rsgi(scope, protocol): protocol.write_str(200, [], 'tea')")
    monkeypatch.setattr("harness.web_servers.APPS", tmp_path)
    server = Granian(sandbox, workers=2, interface="rsgi")
    watchdog = server.watch(max_rss="1GiB")
    said = "the granian adapter stays out: it does not know the interface rsgi"
    watchdog.wait(lambda: said in watchdog.ask("status"), "the status to say so")
    with closing(server.connection()) as connection:
        connection.request("GET", "/")
        assert connection.getresponse().read() == b"tea"
    assert server.log.count(said) == 1
