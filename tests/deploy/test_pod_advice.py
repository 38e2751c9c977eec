"""What the watchdog says of a pod, on a fake /proc in which it is process 7."""

import sys
from math import inf

import pytest

from watchdog_sidecar import protocol
from watchdog_sidecar.config.model import Config, PoolConfig
from watchdog_sidecar.host import pod

PAUSE = "1 0 0:10 / / ro - overlay overlay rw\n"
SHM = "0:20 / /dev/shm"
VOLUME = "0:30 / /run/watchdog"
DISK_VOLUME = r"8:1 /pods/a/counters /run/my\040counters"
HOSTS = "8:1 /pods/a/etc-hosts /etc/hosts"


def container(number, *mounts):
    return "".join(f"{number} 0 {mount} rw - any any rw\n" for mount in [f"0:{number} / /", HOSTS, *mounts])


SIDECAR = container(11, SHM, VOLUME, DISK_VOLUME)


@pytest.fixture
def advice(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr(pod, "_APP_EXPECTED_AT", -inf)
    monkeypatch.setattr(protocol, "DEFAULT_COUNTER_DIR", str(tmp_path / "default"))
    monkeypatch.setattr(sys, "argv", ["/venv/bin/watchdog", "-c", "w.yaml"])

    def run(others, folder="/run/watchdog", listen=None, first="/pause", pools=()):
        proc = tmp_path / "proc"
        for pid, mounts in {1: PAUSE, 7: SIDECAR, **others}.items():
            (proc / str(pid)).mkdir(parents=True)
            if mounts:
                (proc / f"{pid}/mountinfo").write_text(mounts)
        (proc / "self").symlink_to("7")
        (proc / "1/cmdline").write_text(first.replace(" ", "\0") + "\0")
        return "\n".join(pod.pod_advice(Config(pools, str(folder), listen), proc))

    return run


def test_outside_a_pod_nothing_is_said(advice, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    assert not advice({}, "/counters", ("127.0.0.1", 1))


@pytest.mark.parametrize(
    ("host", "fix"),
    [("127.0.0.1", "'0.0.0.0:9'`"), ("LocalHost", "'0.0.0.0:9'`"), ("::1", "'[::]:9'`"), ("0.0.0.0", ""), ("::", "")],
)
def test_a_loopback_listen(advice, host, fix):
    assert advice({}, listen=(host, 9)).rpartition(" ")[2] == fix


@pytest.mark.parametrize(
    ("first", "others", "told"),
    [
        ("tini -- watchdog -c w.yaml", {}, True),
        ("gunicorn -c python:watchdog_sidecar.adapters.gunicorn app", {}, False),
        ("sh -c gunicorn app & watchdog -c w.yaml", {8: SIDECAR}, False),
    ],
)
def test_pid_1_is_of_the_watchdogs_own_container(advice, first, others, told):
    said = advice({1: SIDECAR, **others}, "/counters", first=first)
    assert "shareProcessNamespace" in said if told else not said


@pytest.mark.parametrize(
    ("folder", "others", "told"),
    [
        ("/counters", {}, True),
        ("/run/watchdog", {}, False),
        ("/run/watchdog", {8: SIDECAR, 9: None}, False),  # a hook, and a process that has just exited
        ("/run/watchdog", {9: container(12, SHM)}, True),
        ("/run/watchdog", {8: container(13), 9: container(12, "0:30 / /elsewhere")}, False),
        ("/dev/shm/counters", {9: container(12, SHM)}, False),
        ("/dev/shm/counters", {9: container(12, "0:21 / /dev/shm")}, True),
        ("/run/my counters", {9: container(12, DISK_VOLUME)}, False),
        ("/run/my counters", {9: container(12)}, True),
    ],
)
def test_an_unshared_counter_folder(advice, folder, others, told):
    said = advice(others, folder)
    assert f"no other container shares counter_dir {folder}," in said if told else not said


def test_the_app_is_given_time_to_start(advice, monkeypatch):
    monkeypatch.setattr(pod, "_APP_EXPECTED_AT", inf)
    assert not advice({9: container(12)})


@pytest.mark.parametrize(("folder", "told"), [(".", True), ("default", False)])
def test_workers_that_report_to_the_default_folder(advice, tmp_path, folder, told):
    (tmp_path / "default").mkdir()
    (tmp_path / "default/9").touch()
    assert ("Set WATCHDOG_COUNTER_DIR=" in advice({9: container(12)}, tmp_path / folder)) is told


@pytest.mark.parametrize(
    ("lacking", "fix"),
    [
        ("KUBERNETES_SERVICE_HOST", "Remove `evict` here"),
        ("POD_NAME", "metadata.name"),
        ("token", "Mount the service account's"),
        ("nothing", None),
    ],
)
def test_what_evict_lacks_is_said_before_it_is_needed(advice, tmp_path, monkeypatch, lacking, fix):
    monkeypatch.setenv("POD_NAME", "web-1")
    monkeypatch.setattr(pod, "ACCOUNT", tmp_path)
    monkeypatch.delenv(lacking, raising=False)
    if lacking != "token":
        (tmp_path / "token").touch()
    said = advice({}, pools=(PoolConfig("web", evict=True),))
    assert fix in said if fix else not said
