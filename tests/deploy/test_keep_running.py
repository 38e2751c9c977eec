"""`--keep-running`, on the real watchdog."""

import json
import signal
import socket
import subprocess
from contextlib import suppress
from urllib.error import HTTPError

import pytest

from harness.watchdog import COMMAND, Watchdog

RELOAD_OK = "config_last_reload_successful"


@pytest.fixture
def pools(sandbox):
    return {"jobs": {"match": {"cmdline": f"^{sandbox.token}"}, "max_age": "1s", "boot_time": "1s"}}


@pytest.fixture
def watchdog(sandbox, pools):
    return Watchdog(sandbox, pools, "--keep-running", start=False)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("listen: ADDRESS\npools: {jobs: {runtime: gunicron}}", "Did you mean gunicorn?"),
        ('{"listen": "ADDRESS", "interval": "soon"}', "interval"),
        ("pools:\n\tjobs: [\nlisten: 'ADDRESS'  # for probes\n", "a tab"),
        ("\N{BYTE ORDER MARK}listen: ADDRESS\r\npools: {\r\n", "not valid YAML"),
        ("listen: ADDRESS\n\0", "not text"),
    ],
)
def test_a_bad_config_leaves_it_healthy_where_the_file_says(watchdog, text, said):
    watchdog.path.write_text(text.replace("ADDRESS", f"127.0.0.1:{watchdog.port}"))
    watchdog.start()
    watchdog.wait_log(f"watching nothing until the config is fixed: {watchdog.path}.*{said}")
    assert f"watchdog_{RELOAD_OK} 0.0" in watchdog.get("/metrics")
    assert json.loads(watchdog.get("/status.json"))["pools"] == []
    assert watchdog.stop() == 0


@pytest.mark.parametrize("moved", [False, True])
def test_a_good_config_is_taken_up_whole(sandbox, watchdog, pools, moved):
    worker = sandbox.start([sandbox.token, "600"], executable="sleep")
    watchdog.path.write_text(f"listen: 127.0.0.1:{watchdog.port}\nlog_format: json\ninterval: 100ms\npools: [")
    watchdog.start()
    watchdog.wait_polls()
    assert worker.poll() is None
    assert json.loads(watchdog.log.splitlines()[0])["message"].startswith("watching nothing")

    watchdog.configure(pools, **({"state_dir": str(sandbox.folder / "state")} if moved else {}))
    assert worker.wait(60) == -signal.SIGTERM
    assert watchdog.metric(RELOAD_OK) == 1
    assert ("starting anew" in watchdog.log) is moved
    assert "next start" not in watchdog.log
    assert watchdog.process.poll() is None

    watchdog.path.write_text("pools: [")
    watchdog.wait_log("keeping the old config")


def test_without_it_a_bad_config_is_fatal(tmp_path):
    done = subprocess.run([*COMMAND, "--config", tmp_path / "missing.yaml"], capture_output=True, text=True)
    assert done.returncode == 2 and "No such file" in done.stderr


def test_an_address_that_is_taken_does_not_stop_enforcement(sandbox, watchdog):
    worker = sandbox.start([sandbox.token, "600"], executable="sleep")
    with socket.create_server(("127.0.0.1", watchdog.port)):
        process = sandbox.start(watchdog.command)
        assert worker.wait(60) == -signal.SIGTERM
    assert "cannot listen on" in process.log.read_text()


def test_a_pod_that_evicts_is_ready_once_its_workers_are_and_then_stays_so(sandbox):
    watchdog = Watchdog(sandbox, {"jobs": {"match": {"cmdline": f"^{sandbox.token}"}, "max_age": "1h", "evict": True}})

    def is_ready():
        with suppress(HTTPError):
            return watchdog.get("/-/ready")

    assert not is_ready()
    worker = sandbox.start([sandbox.token, "600"], executable="sleep")
    (report := sandbox.counter_dir / str(worker.pid)).write_text("0 ready=0\n")
    watchdog.wait_metric("workers", 1)
    assert not is_ready()
    report.write_text("0 ready=1\n")
    watchdog.wait(is_ready, "it to be ready")
    worker.kill()
    watchdog.wait(lambda: not watchdog.metric("workers"), "the worker to go")
    assert is_ready()
