"""The messages to systemd, on a real socket."""

import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from math import inf

import pytest

from harness.watchdog import Watchdog
from watchdog_sidecar.host.systemd import Notifier

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def manager(sandbox, request):
    """The socket on which systemd would listen, and its value for NOTIFY_SOCKET."""
    # A socket's path must be short, which the sandbox's may not be.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener, tempfile.TemporaryDirectory() as folder:
        abstract = getattr(request, "param", "") == "abstract"
        address = f"@{sandbox.token}" if abstract else f"{folder}/user@1"
        listener.bind(f"\0{sandbox.token}" if abstract else address)
        listener.settimeout(60)
        yield listener, address


def waiting(listener):
    messages = []
    listener.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            messages.append(listener.recv(256))
    listener.settimeout(60)
    return messages


def notifier(monkeypatch, **env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return Notifier()


@pytest.mark.parametrize("manager", ["path", "abstract"], indirect=True)
def test_a_services_life(sandbox, manager):
    listener, address = manager
    sandbox.env.update(NOTIFY_SOCKET=address, WATCHDOG_USEC="100000")
    # With so long an interval, only the need to feed systemd wakes the loop.
    watchdog = Watchdog(sandbox, {"web": {"match": {"cmdline": sandbox.token}, "max_rss": "1GiB"}}, interval="1h")

    def next_state():
        while (message := listener.recv(256)) == b"WATCHDOG=1":
            pass
        return message

    assert listener.recv(256) == b"READY=1"
    waiting(listener)
    assert [listener.recv(256) for _ in range(5)] == [b"WATCHDOG=1"] * 5
    watchdog.process.send_signal(signal.SIGHUP)
    assert [next_state(), next_state()] == [b"RELOADING=1", b"READY=1"]
    watchdog.path.write_text("pools: [")
    watchdog.process.send_signal(signal.SIGHUP)
    assert [next_state(), next_state()] == [b"RELOADING=1", b"READY=1"]
    watchdog.process.terminate()
    while next_state() != b"STOPPING=1":
        pass
    assert watchdog.process.wait() == 0


def test_hooks_do_not_inherit_the_socket(sandbox, manager):
    worker = sandbox.start([sys.executable, "-c", "import time; time.sleep(600)", sandbox.token])
    sandbox.env.update(NOTIFY_SOCKET=manager[1], WATCHDOG_USEC="30000000", WATCHDOG_PID="1")
    hook = ["sh", "-c", 'echo "<$NOTIFY_SOCKET$WATCHDOG_USEC$WATCHDOG_PID>"']
    pool = {"match": {"cmdline": f"{sandbox.token}$"}, "max_age": "1s", "hooks": {"before": hook}}
    assert Watchdog(sandbox, {"web": pool}).wait_log("hook: <(.*)>")[1] == ""
    assert worker.wait() == -signal.SIGTERM


def test_it_is_fed_at_half_the_timeout(manager, monkeypatch):
    listener, address = manager
    ours = notifier(monkeypatch, NOTIFY_SOCKET=address, WATCHDOG_USEC="30000000", WATCHDOG_PID=str(os.getpid()))
    for now in (100, 114, 115):
        ours.alive(now)
    assert (waiting(listener), ours.feed_at) == ([b"WATCHDOG=1"] * 2, 130)


@pytest.mark.parametrize("env", [{}, {"WATCHDOG_USEC": "soon"}, {"WATCHDOG_USEC": "1000", "WATCHDOG_PID": "0"}])
def test_without_a_timeout_of_its_own_it_is_only_ready(manager, monkeypatch, env):
    listener, address = manager
    ours = notifier(monkeypatch, NOTIFY_SOCKET=address, **env)
    ours.ready()
    ours.alive(100)
    assert (waiting(listener), ours.feed_at) == ([b"READY=1"], inf)


def test_a_full_queue_neither_blocks_nor_loses_ready(manager, monkeypatch):
    listener, address = manager
    ours = notifier(monkeypatch, NOTIFY_SOCKET=address, WATCHDOG_USEC="30000000")
    for _ in range(20_000):
        ours.reloading()
    ours.ready()
    ours.alive(100)
    assert set(waiting(listener)) == {b"RELOADING=1"}
    assert ours.feed_at < 101
    ours.alive(101)
    assert waiting(listener) == [b"READY=1", b"WATCHDOG=1"]


def test_a_missing_socket_does_not_make_the_loop_spin(tmp_path, monkeypatch):
    ours = notifier(monkeypatch, NOTIFY_SOCKET=str(tmp_path / "absent"), WATCHDOG_USEC="30000000")
    ours.ready()
    ours.alive(100)
    assert ours.feed_at == 115
