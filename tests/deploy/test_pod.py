"""The shipped pod, with the Dockerfile's install steps and the ConfigMap's config, unchanged."""

import json
import re
import sys
from pathlib import Path

import psutil
import pytest

from harness.http_load import HttpLoad
from harness.images import build_images
from harness.pods import Pod, need_namespaces, passes
from harness.waiting import wait_for

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"), pytest.mark.timeout(900)]

# The daemon's next look at the pod, without the minute's wait.
LATER_LOOK = """
from watchdog_sidecar.config.load import load
from watchdog_sidecar.host import pod
pod._APP_EXPECTED_AT = 0
print(*pod.pod_advice(load("/etc/watchdog-sidecar/watchdog.yaml")), end="")
"""
NOTHING = "pools: {jobs: {runtime: resque, max_rss: 1GiB}}"
WORKER = """
import signal, watchdog_sidecar
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
while not signal.sigtimedwait([signal.SIGTERM], 0.2):
    with watchdog_sidecar.job():
        pass
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    need_namespaces()
    return build_images(tmp_path_factory.mktemp("images"))


@pytest.fixture
def pod(sandbox, images):
    return Pod(sandbox, images)


def events(process, **fields):
    lines = process.log.read_text().split("\n")[:-1]
    assert all(line.startswith("{") for line in lines), lines
    return [event for event in map(json.loads, lines) if fields.items() <= event.items()]


def test_workers_are_recycled_by_memory_and_by_job_count(pod, images):
    sidecar, [app] = pod.sidecar, pod.spec["containers"]
    assert images["watchdog-sidecar"].user == "10001:10001"
    with pod.network():
        watchdog = pod.start(sidecar)
        wait_for(lambda: passes(sidecar, "livenessProbe"), watchdog.log.read_text)
        gunicorn = pod.start(app)
        wait_for(lambda: passes(app, "readinessProbe"), gunicorn.log.read_text)

        for reason, load in [("jobs", HttpLoad(8000, pause=0)), ("rss", HttpLoad(8000, 1, False, ["/leak"], 0.05))]:
            with load:
                wait_for(lambda r=reason: events(watchdog, event="exited", reason=r), watchdog.log.read_text, 300)
            assert load.served and not load.failed
        assert passes(sidecar, "livenessProbe")

    assert {event["signal"] for event in events(watchdog, event="signalled")} <= {"TERM"}
    assert not events(watchdog, level="error")
    assert not re.search("counter_dir|Set `", watchdog.log.read_text())
    for container in (watchdog, gunicorn):
        [main] = psutil.Process(container.pid).children()
        assert (main.uids().real, main.gids().real) == (10001, 10001)
        assert "CapPrm:\t0000000000000000" in Path(f"/proc/{main.pid}/status").read_text()
        with pytest.raises(OSError, match="Read-only"):
            Path(f"/proc/{main.pid}/root/file").touch()


def test_a_worker_that_is_its_containers_main_process_ends_the_container(pod):
    config = {"log_format": "json", "pools": {"jobs": {"match": {"cmdline": "^python -c"}, "max_jobs": 5}}}
    (pod.volumes["watchdog-config"] / "watchdog.yaml").write_text(json.dumps(config))
    watchdog = pod.start(pod.sidecar)
    app = {**pod.spec["containers"][0], "command": ["/opt/watchdog/exec", "python", "-c", WORKER]}
    assert pod.start(app).wait(120) == 0
    wait_for(lambda: events(watchdog, event="exited", reason="jobs"), watchdog.log.read_text)
    pod.start(app)  # as the kubelet would
    wait_for(lambda: "replaced worker" in watchdog.log.read_text(), watchdog.log.read_text)


@pytest.mark.parametrize(
    "text",
    [None, "pools: [", "listen: 192.0.2.1:80\n" + NOTHING, "listen: off\n" + NOTHING, NOTHING],
    ids=["missing", "not YAML", "another's address", "off", "on loopback by default"],
)
def test_no_config_fails_the_probe(pod, text):
    file = pod.volumes["watchdog-config"] / "watchdog.yaml"
    shipped = file.read_text()
    file.unlink() if text is None else file.write_text(text)
    with pod.network():
        watchdog = pod.start(pod.sidecar)
        wait_for(lambda: passes(pod.sidecar, "livenessProbe"), watchdog.log.read_text)
        file.write_text(shipped)
        pod.start(pod.spec["containers"][0])
        wait_for(lambda: re.search(r"watching \d worker", watchdog.log.read_text()), watchdog.log.read_text)
        assert passes(pod.sidecar, "livenessProbe")
    assert "cannot reach" not in watchdog.log.read_text()


def without_shared_processes(pod):
    del pod.spec["shareProcessNamespace"]


def without_the_counter_volume(pod):
    pod.sidecar["volumeMounts"].pop()


def on_loopback(pod):
    file = pod.volumes["watchdog-config"] / "watchdog.yaml"
    file.write_text(file.read_text().replace("0.0.0.0", "127.0.0.1"))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (without_shared_processes, "Set `shareProcessNamespace: true` in the pod's spec"),
        (without_the_counter_volume, "Mount one emptyDir volume there"),
        (on_loopback, "Set `listen: '0.0.0.0:10393'`"),
    ],
)
def test_a_mistake_in_the_spec_is_logged_with_its_advice(pod, mistake, advice):
    mistake(pod)
    watchdog = pod.start(pod.sidecar)
    wait_for(lambda: advice in watchdog.log.read_text(), watchdog.log.read_text)
    assert watchdog.poll() is None


@pytest.mark.parametrize("mounted", [True, False])
def test_whether_the_app_mounts_the_counter_volume_is_seen_from_the_sidecar(pod, mounted):
    sidecar, [app] = pod.sidecar, pod.spec["containers"]
    mounts = [mount for mount in app["volumeMounts"] if mounted or mount["name"] != "watchdog-counters"]
    running = pod.start({**app, "volumeMounts": mounts, "command": ["sh", "-c", "echo up; sleep 600"]})
    wait_for(lambda: running.log.read_text() == "up\n", running.log.read_text)
    look = pod.start({**sidecar, "command": ["python", "-c", LATER_LOOK], "args": []})
    assert look.wait() == 0
    said = look.log.read_text()
    assert said == "" if mounted else said.startswith("no other container shares counter_dir /run/watchdog")
