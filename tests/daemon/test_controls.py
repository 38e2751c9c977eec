"""`recycle`, `pause` and `resume`, against the real watchdog."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from urllib.error import HTTPError
from urllib.request import Request

import psutil
import pytest

from harness.family import READY, Family
from harness.namespaces import need_root
from harness.programs import need_program
from harness.watchdog import COMMAND, Watchdog, direct
from harness.web_servers import Gunicorn
from watchdog_sidecar.host.control import MAX_CLIENTS

NOBODY = 65534


def run(sandbox, *arguments, prefix=()):
    """The exit status, and all that was printed."""
    process = sandbox.start([*prefix, *COMMAND, *arguments])
    return process.wait(), process.log.read_text()


def watched(sandbox, family, *arguments, **settings):
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")}, *arguments, **settings)
    dog.wait_metric("workers", len(family.first))
    return dog


def as_nobody(capabilities):
    """Another user, who can reach an interpreter and folders that are root's."""
    need_root()
    setpriv = [need_program("setpriv", "apt install util-linux"), f"--reuid={NOBODY}", f"--regid={NOBODY}"]
    return [*setpriv, "--clear-groups", f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}"]


def test_a_gunicorn_is_recycled_by_hand_under_load(sandbox):
    server = Gunicorn(sandbox, workers=2)
    old = server.wait_ready(2)
    dog = server.watch(max_rss="1GiB")
    dog.wait_metric("workers", 2)
    with server.load() as load:
        said = dog.ask("recycle", "web", "--wait")
        assert int(server.post()) not in [worker.pid for worker in old]
    done = [line for line in said.splitlines()[1:] if not line.startswith("waiting")]
    assert sorted(done) == sorted(f"worker {worker.pid} is done" for worker in old)
    assert dog.metric("recycles_total", reason="manual") == dog.metric("recycles_total") == 2
    assert load.served and not load.failed, load


def test_the_controls_come_back_after_the_counter_folder_is_deleted(sandbox):
    dog = Watchdog(sandbox, {"p": {"match": {"cmdline": f"^{sandbox.token}"}, "max_age": "1h"}})
    for _ in range(2):
        shutil.rmtree(sandbox.counter_dir, ignore_errors=True)
        dog.wait(lambda: list(sandbox.counter_dir.glob("*/*.sock")), "a new socket")
        assert "paused by hand" in dog.ask("pause")


def test_a_recycle_that_would_lose_requests_is_refused(sandbox):
    server = Gunicorn(sandbox, workers=1, worker_class="uvicorn", adapter=False)
    server.post()
    dog = server.watch(max_rss="1GiB")
    dog.wait(lambda: "a recycle would be held" in dog.ask("ps"), "the worker to be ready")
    dog.wait_polls(1)
    status, said = run(sandbox, "recycle", "web")
    assert status == 1
    assert "watchdog exec" in said
    assert "asked by hand" not in dog.log


def test_waiting_outlasts_a_crash_of_the_watchdog(sandbox):
    family = Family(sandbox, 2, worker=f"drains_in = None; {READY}")
    dog = watched(sandbox, family)
    waiter = sandbox.start([*COMMAND, "recycle", "p", "--wait"])
    [(pid, _)] = dog.wait(family.signals, "the first signal")
    dog.wait(lambda: any(f'"stops":{{"{pid}:' in path.read_text() for path in state_files(sandbox)), "the state")
    dog.process.kill()
    dog.process.wait()
    assert "no watchdog answers" in run(sandbox, "pause")[1]  # though its socket is still there
    dog.start()
    for worker in sorted(family.first, key=lambda worker: worker.pid != pid):
        assert dog.wait(lambda worker=worker: family.signals(worker), "its turn") == ["TERM"]
        assert waiter.poll() is None
        family.tell(worker, "os._exit(0)")
    assert waiter.wait() == 0, waiter.log.read_text()
    assert len(family.signals()) == 2


def state_files(sandbox):
    return sandbox.counter_dir.glob("state-*/*.state")


def test_waiting_fails_when_nothing_replaces_the_worker(sandbox):
    family = Family(sandbox, 2, master="respawn = False")
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB", boot_time="200ms")})
    dog.wait_metric("workers", 2)
    status, said = run(sandbox, "recycle", family.first[0].pid, "--wait")
    assert status == 1
    assert "held: nothing has replaced" in said
    assert "held: nothing has replaced" in dog.ask("ps")


def test_a_pause_shows_everywhere_and_survives_a_restart(sandbox):
    family = Family(sandbox, 2)
    dog = watched(sandbox, family)
    assert dog.ask("pause", "--for", "2h") == "p: paused by hand for 2h; hard limits go on\n"
    dog.wait_log("p: paused by hand")
    dog.stop()
    family.tell(family.first[0], "grow(60)")
    dog.start()
    dog.wait_metric("pool_held", 1, cause="paused")
    assert dog.metric("pool_paused") == 1
    listing = dog.ask("ps")
    assert re.search(r"p: 2 workers; paused for another (2h|1h5\dm)", listing)
    assert "held: the pool is paused" in listing
    assert family.signals() == []
    assert dog.ask("resume", "p") == "p: resumed by hand\n"
    dog.wait_metric("recycles_total", 1, reason="rss")
    assert dog.metric("pool_paused") == 0


@pytest.mark.parametrize("damage", ["pools: [", "colour: red"])
def test_the_controls_work_with_a_long_path_and_a_bad_config(sandbox, damage):
    dog = watched(sandbox, Family(sandbox, 1), counter_dir=f"{'long' * 40}/counters")
    dog.path.write_text(f"{dog.path.read_text()}{damage}\n")
    assert run(sandbox, "--config", dog.path.name, "pause") == (0, "p: paused by hand for 1h; hard limits go on\n")


def test_mistakes_get_one_line(sandbox):
    watched(sandbox, family := Family(sandbox, 1))
    for arguments, status, why in (
        (("pause", "--for", "10"), 2, "10 has no unit"),
        (("pause", "--for", "8d"), 1, "7d at most"),
        (("resume", "web"), 1, "The pools are: p"),
        (("recycle", family.master.pid), 1, "is no worker"),
        (("pause", "--config", "missing.yaml"), 2, "missing.yaml: cannot read it"),
    ):
        actual, said = run(sandbox, *arguments)
        assert (actual, why in said.splitlines()[-1]) == (status, True), said


def test_of_two_watchdogs_one_must_be_named_and_a_dry_run_takes_no_commands(sandbox):
    family = Family(sandbox, 1)
    first, second, dry = watched(sandbox, family), watched(sandbox, family), watched(sandbox, family, "--dry-run")
    assert "several watchdogs" in run(sandbox, "pause")[1]
    assert "is no dry run" in run(sandbox, "pause", "--config", dry.path)[1]
    second.ask("pause")
    assert [dog.metric("pool_paused") for dog in (first, second, dry)] == [0, 1, 0]


def test_a_second_watchdog_on_one_config_leaves_the_socket_to_the_first(sandbox):
    first = watched(sandbox, family := Family(sandbox, 1))
    first.configure({"p": family.pool(max_rss="60MiB")}, listen="off")
    second = sandbox.start(first.command)
    first.wait(lambda: "started with" in second.log.read_text(), "the second to start")
    assert "another watchdog runs this config" in second.log.read_text()
    second.terminate()
    second.wait()
    first.ask("pause")
    assert first.metric("pool_paused") == 1


def test_another_user_can_neither_pause_nor_recycle(sandbox):
    nobody = as_nobody("+dac_read_search")
    dog = watched(sandbox, Family(sandbox, 1))
    for arguments in (["pause"], ["recycle", "p"]):
        status, said = run(sandbox, *arguments, "--config", dog.path, prefix=nobody)
        assert (status, "as its user or as root" in said) == (1, True), said
    assert "by hand" not in dog.log
    [path] = sandbox.counter_dir.glob("state-*/*.sock")
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)


def test_root_controls_another_users_watchdog_which_may_not_recycle_roots_workers(sandbox):
    dog = watched(sandbox, Family(sandbox, 1), prefix=as_nobody("+dac_override"))
    assert "paused by hand" in dog.ask("pause")
    dog.wait_log("may not signal")
    status, said = run(sandbox, "recycle", "p")
    assert (status, "may not signal" in said) == (1, True), said


def test_nothing_over_http_changes_state(sandbox):
    dog = watched(sandbox, family := Family(sandbox, 1))
    body = json.dumps(["Pause", {"seconds": 60, "hard_limits_too": True}]).encode()
    for method in ("GET", "POST", "PUT", "DELETE"):
        for path in ("/pause", "/recycle/p", "/-/reload", "/-/quit"):
            with pytest.raises(HTTPError) as refusal:
                direct.open(
                    Request(f"http://127.0.0.1:{dog.port}{path}", None if method == "GET" else body, method=method)
                )
            refusal.value.close()
    dog.get("/?pause=p&recycle=p")
    dog.wait_polls()
    assert (dog.metric("pool_paused"), family.signals()) == (0, [])


GARBAGE = (
    b"\xff\x00\n",
    b"GET / HTTP/1.1\r\n\r\n",
    b"[" * 50_000 + b"\n",
    b'["Pause", 7]\n',
    b'["Pause", {"seconds": NaN, "hard_limits_too": 1}]\n',
    b'["Progress", {"pids": [Infinity]}]\n',
    b'["Recycle", {"target": {"a": "\\ud800"}}]\n',
    b'["Recycle", {"target": "\\u0663\\u0663\\u0663\\u0663\\u0663\\u0663\\u0663\\u0663\\u0663"}]\n',
)


def test_stalled_and_garbage_clients_delay_neither_enforcement_nor_an_operator(sandbox, monkeypatch):
    dog = watched(sandbox, family := Family(sandbox, 2))
    [path] = sandbox.counter_dir.glob("state-*/*.sock")
    monkeypatch.chdir(path.parent)  # a socket's address must be short
    with ExitStack() as clients:

        def send(data):
            client = clients.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(path.name)
            with suppress(BrokenPipeError):
                client.sendall(data)
            return client

        for garbage in GARBAGE:
            assert send(garbage).recv(4096).startswith(b'{"refused"')
        for _ in range(300):
            send(b'["Pause", ')
        daemon = psutil.Process(dog.process.pid)
        # Well before they would time out.
        dog.wait(lambda: max(daemon.num_threads(), daemon.num_fds()) < 2 * MAX_CLIENTS, "few to be kept", timeout=8)
        family.tell(family.first[0], "grow(60)")
        dog.wait_metric("recycles_total", 1)
        assert dog.metric("pool_paused") == 0
        assert "paused by hand" in dog.ask("pause")
    assert "Traceback" not in dog.log


def test_a_socket_in_a_folder_that_is_not_its_users_is_not_asked(sandbox):
    need_root()
    dog = watched(sandbox, Family(sandbox, 1))
    os.chown(sandbox.counter_dir / "state-0", NOBODY, NOBODY)
    with pytest.raises(subprocess.CalledProcessError):
        dog.ask("pause")
    assert dog.metric("pool_paused") == 0
