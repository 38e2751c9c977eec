"""Start, stop, reload and sudden death of the watchdog itself."""

import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest

from harness.family import READY, Family
from harness.namespaces import new_pid_namespace
from harness.programs import need_program
from harness.sandbox import alive
from harness.watchdog import Watchdog

MIB = 2**20


def idle_pool(sandbox, limit="100MiB"):
    return {"p": {"match": {"cmdline": f"{sandbox.token}-none"}, "max_rss": limit}}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_term_and_int_end_it_cleanly(sandbox, number):
    dog = Watchdog(sandbox, idle_pool(sandbox), log_format="json")
    dog.process.send_signal(number)
    assert dog.process.wait() == 0
    assert json.loads(dog.log.splitlines()[-1])["message"] == "stopped; the workers run on"


def test_a_port_in_use_gets_one_line(sandbox):
    dog = Watchdog(sandbox, idle_pool(sandbox), start=False)
    with socket.create_server(("127.0.0.1", dog.port)):
        process = sandbox.start(dog.command)
        assert process.wait() == 1
    [line] = process.log.read_text().splitlines()
    assert line.startswith(f"cannot listen on 127.0.0.1:{dog.port}: Address already in use. Set `listen`")


def test_a_bad_file_leaves_the_old_config_in_force(sandbox):
    family = Family(sandbox, 1)
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")})
    good = dog.path.read_text()
    dog.path.write_text(good[:-4])
    dog.wait_log(r"keeping the old config: .*:\d+: pools.p.max_rss: 60 has no unit")
    assert dog.metric("config_last_reload_successful") == 0
    family.tell(family.first[0], "grow(60)")
    dog.wait_metric("recycles_total", 1)
    dog.path.write_text(good)
    dog.wait_metric("config_last_reload_successful", 1)
    assert dog.metric("recycles_total") == 1


def test_hup_reloads(sandbox):
    dog = Watchdog(sandbox, idle_pool(sandbox))
    dog.process.send_signal(signal.SIGHUP)
    assert dog.wait_log("reloaded the config: 1 pool")


def test_a_configmaps_symlink_swap_reloads(sandbox):
    dog = Watchdog(sandbox, idle_pool(sandbox), start=False)
    for version, limit in (("..1", "100MiB"), ("..2", "200MiB")):
        (sandbox.folder / version).mkdir()
        (sandbox.folder / version / "w.yaml").write_text(dog.path.read_text().replace("100MiB", limit))
    (sandbox.folder / "..data").symlink_to("..1")
    dog.path.unlink()
    dog.path.symlink_to("..data/w.yaml")
    dog.start()
    assert dog.metric("limit_bytes") == 100 * MIB
    (sandbox.folder / "..next").symlink_to("..2")
    (sandbox.folder / "..next").replace(sandbox.folder / "..data")
    dog.wait_metric("limit_bytes", 200 * MIB)


def test_a_removed_pool_leaves_no_series(sandbox):
    dog = Watchdog(sandbox, idle_pool(sandbox))
    dog.configure({"q": idle_pool(sandbox)["p"]})
    dog.wait_metric("limit_bytes", 1, pool="q")
    assert 'pool="p"' not in dog.get("/metrics")


def test_after_kill_9_offenders_are_still_stopped_and_a_draining_one_is_not_asked_again(sandbox):
    family = Family(sandbox, 2, worker=f"drains_in = None; {READY}")
    first, second = family.first
    pools = {"p": family.pool(max_rss="60MiB", runaway="off", stop=["TERM", "idle 1h", "300ms", "KILL"])}
    family.tell(first, "job = reporter.begin(); grow(90)")
    family.tell(second, "job = reporter.begin(); grow(60)")
    dog = Watchdog(sandbox, pools)
    dog.wait(lambda: "draining=1" in (sandbox.counter_dir / str(first.pid)).read_text(), "the drain")
    dog.process.kill()
    dog.process.wait()
    dog.start()
    dog.wait_polls()
    for worker in family.first:
        dog.wait(lambda worker=worker: family.signals(worker), "its turn")
        family.tell(worker, "reporter.end(job)")
    dog.wait(lambda: not any(map(alive, family.first)), "both to end")
    assert family.signals(first) == family.signals(second) == ["TERM"]


def test_hooks_get_the_event_and_their_arguments_as_text(sandbox):
    family = Family(sandbox, 1)
    script = "import json, sys; json.dump([json.load(sys.stdin), sys.argv[2:]], open(sys.argv[1], 'w')); print('hi')"
    hooks = {when: [sys.executable, "-c", script, when, "{pid}", "{pool}", "{x}"] for when in ("before", "after")}
    dog = Watchdog(sandbox, {"$(id); {pid}": family.pool(max_rss="60MiB", hooks=hooks)})
    family.tell(worker := family.first[0], "grow(60)")
    dog.wait_log("after hook: hi")
    for when in hooks:
        event, arguments = json.loads((sandbox.folder / when).read_text())
        assert (event["hook"], event["pid"], event["reason"]) == (when, worker.pid, "rss")
        assert arguments == [str(worker.pid), "$(id); {pid}", "{x}"]


def test_a_hook_that_succeeds_vetoes_nothing_by_what_it_leaves_in_the_background(sandbox):
    family = Family(sandbox, 1, worker=f"grow(60); {READY}")
    hook = {"run": ["sh", "-c", "sleep 600 &"], "veto": True, "timeout": "3s"}
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB", hooks={"before": hook})})
    dog.wait_log("recycling worker")
    assert "hook" not in dog.log


def test_a_missing_hook_with_a_veto_holds_the_recycle(sandbox):
    family = Family(sandbox, 1, worker=f"grow(60); {READY}")
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB", hooks={"before": {"run": ["./none"], "veto": True}})})
    dog.wait_metric("pool_held", 1, cause="veto")
    dog.wait_log("could not start ./none: No such file")
    assert family.signals() == []


def test_promtool_finds_nothing_even_with_an_odd_pool_name(sandbox):
    command = [need_program("promtool", "apt install prometheus"), "check", "metrics"]
    family = Family(sandbox, 1, worker=f"{READY}; reporter.end(reporter.begin())")
    dog = Watchdog(sandbox, {'a"} 1\\n': family.pool(max_jobs=1, max_rss="1GiB", max_age="1h")})
    dog.wait_metric("stop_duration_seconds_count", 1)
    result = subprocess.run(command, input=dog.get("/metrics"), capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize("trouble", ["escape", "fifo"])
def test_no_reload_that_goes_wrong_keeps_the_next_from_working(sandbox, trouble):
    dog = Watchdog(sandbox, idle_pool(sandbox))
    if trouble == "fifo":
        dog.path.unlink()
        os.mkfifo(dog.path)
    else:
        dog.path.write_text(r'pools: "\UFFFFFFFF"')
    dog.wait_log("keeping the old config")
    dog.configure(idle_pool(sandbox, "200MiB"))
    assert dog.wait_log("reloaded the config")


def test_the_apps_folder_for_multiprocess_metrics_is_left_alone(sandbox):
    (folder := sandbox.folder / "metrics").mkdir()
    dog = Watchdog(sandbox, idle_pool(sandbox), start=False)
    dog.start(env={"PROMETHEUS_MULTIPROC_DIR": str(folder)})
    assert (dog.metric("build_info"), list(folder.iterdir())) == (1, [])


def test_a_pool_that_nothing_refills_loses_one_worker_however_often_the_watchdog_is_killed(sandbox):
    family = Family(sandbox, 3, master="respawn = False")
    dog = Watchdog(sandbox, {"p": family.pool(max_age="100ms", boot_time="100ms")})
    saved = partial(sandbox.counter_dir.glob, "state-*/*.state")
    for _ in range(3):
        dog.wait_log("nothing has replaced")
        dog.wait(lambda: any('"exited_at":' in file.read_text() for file in saved()), "the state to be written")
        dog.process.kill()
        dog.process.wait()
        dog.start()
    dog.wait_polls()
    assert (len(family.workers()), len(json.loads(dog.get("/status.json"))["recycles"])) == (2, 1)


def test_any_address_of_ipv6_takes_ipv4_too(sandbox):
    # In a network namespace of its own, "any address" reaches nobody else.
    client = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:10393/-/healthy').read().decode())"
    script = 'ip link set lo up; "$@" & until "$0" -c "$CLIENT" 2>/dev/null; do sleep 0.1; done; kill $!'
    dog = Watchdog(sandbox, idle_pool(sandbox), start=False, listen="[::]:10393")
    unshare = [*new_pid_namespace(), "unshare", "--net", "sh", "-c", script, sys.executable, *dog.command]
    need_program("ip", "apt install iproute2")
    process = sandbox.start(unshare, env={"CLIENT": client, "no_proxy": "*"})
    assert process.wait() == 0 and "ok" in process.log.read_text().split()
