"""What goes wrong for people who recycle workers, on real processes."""

import json
import sys

import psutil
import pytest

from harness.family import READY, Family
from harness.namespaces import need_root, new_pid_namespace
from harness.programs import need_program
from harness.sandbox import alive
from harness.waiting import wait_for
from harness.watchdog import COMMAND, Watchdog

MIB = 2**20
DEAF = f"drains_in = None; {READY}"


def watch(family, sandbox, workers=3, **settings):
    dog = Watchdog(sandbox, {"p": family.pool(**settings)})
    dog.wait_metric("workers", workers)
    return dog


def gone(dog, *processes):
    dog.wait(lambda: not any(map(alive, processes)), f"{processes} to end")


def test_a_pattern_that_matches_everything_spares_the_watchdogs_own(sandbox):
    sandbox.write(
        "all.yaml",
        """
        listen: off
        interval: 50ms
        pools:
          all:
            match: {cmdline: '.*'}
            select: top
            max_rss: 1KiB
            runaway: off
            max_unavailable: 100%
            hooks: {before: [sh, -c, 'sleep 1 && echo > hook-finished']}
          rest: {match: {cmdline: '.*'}, hard_rss: 1KiB}
        """,
    )
    # Only as PID 1 of a new namespace does this script start anything.
    script = """
        [ $$ = 1 ] || exit 1
        trap 'echo init >> signalled' TERM
        (sleep 999 &)
        sh -c 'trap "echo parent >> signalled" TERM; "$@" --config all.yaml; echo ended >> signalled' sh "$@"
    """
    process = sandbox.start([*new_pid_namespace(), "sh", "-c", script, "sh", *COMMAND])
    log = process.log.read_text
    wait_for(lambda: "exited in" in log() or process.poll() is not None, log)
    assert (log().count("recycling"), "hook" in log()) == (1, False), log()
    assert (sandbox.folder / "hook-finished").exists()
    assert not (sandbox.folder / "signalled").exists()


def test_a_pool_over_budget_loses_one_worker(sandbox):
    family = Family(sandbox, worker=DEAF)
    dog = watch(family, sandbox, max_pool_memory="150MiB", max_unavailable="100%")
    family.tell(large := family.first[1], "grow(200)")
    dog.wait_log("recycling")
    dog.wait_polls(15)
    large.kill()
    dog.wait_log("exited")
    dog.wait_polls(15)
    assert family.signals() == [(large.pid, "TERM")]
    assert dog.metric("recycles_total", reason="pool_memory") == 1


def test_a_limit_below_a_fresh_workers_size_backs_off(sandbox):
    family = Family(sandbox, 2, worker=f"reporter.announce(ready=0); grow(110); {READY}")
    dog = watch(family, sandbox, 1, max_rss="100MiB")
    dog.wait_log(r"holding recycles: new workers start at 1\d\d MiB, above max_rss 100 MiB. Raise it")
    dog.wait_polls()
    recycles = dog.metric("recycles_total")
    dog.wait_polls(15)
    assert dog.metric("recycles_total") == recycles <= 5
    assert dog.metric("pool_held", cause="futile") == 1


def test_the_next_waits_for_the_replacement_and_not_for_a_timer(sandbox):
    family = Family(sandbox, 4, worker="drains_in = None; reporter.announce(ready=0)")
    for worker in family.first:
        family.tell(worker, "reporter.end(reporter.begin())")
    dog = watch(family, sandbox, 4, max_jobs=1, boot_time="100ms")
    known = set(family.first)
    for turn in range(1, 5):
        dog.wait(lambda turn=turn: len(family.signals()) >= turn, "the next signal")
        psutil.Process(family.signals()[-1][0]).kill()
        [new] = dog.wait(lambda: set(family.workers()) - known, "a replacement")
        known.add(new)
        dog.wait_polls()
        assert len(family.signals()) == turn
        family.tell(new, READY)
    assert sorted(family.signals()) == [(worker.pid, "TERM") for worker in family.first]


def test_a_parent_that_never_respawns_keeps_its_other_workers(sandbox):
    family = Family(sandbox, master="respawn = False")
    dog = watch(family, sandbox, 0, max_age="100ms", boot_time="200ms")
    dog.wait_log("holding recycles: nothing has replaced worker")
    dog.wait_polls()
    assert len(family.workers()) == 2
    assert dog.metric("pool_held", cause="no_replacement") == 1


def test_shared_pages_count_once(sandbox):
    family = Family(sandbox, 4, master="grow(200)", worker=DEAF)
    levels = [{"limit": "300MiB", "action": "log"}, {"limit": "500MiB"}]
    dog = watch(family, sandbox, 4, max_uss="100MiB", max_pool_memory=levels)
    dog.wait_polls(15)
    assert dog.metric("pool_rss_bytes") > 1000 * MIB
    assert dog.metric("violations_total") == 0
    family.tell(writer := family.first[2], "rewrite(memory[0])")
    dog.wait_metric("violations_total", 1, reason="pool_memory")
    dog.wait(family.signals, "a signal")
    dog.wait_polls()
    assert family.signals() == [(writer.pid, "TERM")]
    assert dog.metric("recycles_total") == dog.metric("recycles_total", reason="uss") == 1


def test_a_worker_is_charged_with_its_descendants_once(sandbox):
    family = Family(sandbox, worker=DEAF)
    levels = [{"limit": f"{size}MiB", "descendants": True} for size in (200, 500)]
    dog = watch(family, sandbox, max_rss=levels)
    hog = f"{sys.executable} -c 'import time; x = b\"x\" * 300 * 2**20; time.sleep(999)'; true"
    family.tell(worker := family.first[0], f"import subprocess; subprocess.Popen({hog!r}, shell=True)")
    dog.wait_log(rf"recycling worker {worker.pid}: rss .* \(with descendants\)")
    dog.wait_metric("pool_rss_bytes", 340 * MIB)
    dog.wait_polls()
    assert family.signals() == [(worker.pid, "TERM")]
    assert dog.metric("violations_total") == 1


def test_kill_takes_the_workers_helpers_and_nobody_else(sandbox):
    family = Family(sandbox, worker=DEAF)
    worker, *siblings = family.first
    helpers = "import subprocess; [subprocess.Popen(['sleep', '999'], start_new_session=new) for new in (0, 1)]"
    family.tell(worker, helpers)
    helper, detached = sorted((sandbox.adopt(one.pid) for one in worker.children()), key=lambda one: one.pid)
    dog = watch(family, sandbox, max_rss="60MiB", stop=["TERM", "200ms", "KILL"])
    family.tell(worker, "grow(60)")
    gone(dog, worker, helper)
    assert all(map(alive, (family.master, detached, *siblings)))
    assert {pid for pid, _ in family.signals()} <= {worker.pid}


def test_orphans_stay_workers(sandbox):
    family = Family(sandbox)
    dog = watch(family, sandbox, max_rss="60MiB", select="children")
    family.master.kill()
    dog.wait_log(f"master {family.master.pid} is gone. Its workers live on as orphans")
    family.tell(family.first[0], "grow(60)")
    gone(dog, family.first[0])
    assert dog.log.count("orphans") == 1


def test_zombies_are_no_capacity_and_get_no_kill(sandbox):
    family = Family(sandbox, 12, master="respawn = False")
    dog = watch(family, sandbox, 12, max_rss="60MiB", stop=["TERM", "3s", "KILL"])
    for worker in family.first[2:]:
        worker.kill()
    family.tell(family.first[0], "grow(60)")
    dog.wait(lambda: dog.metric("workers") == 1, "one worker")
    dog.wait_polls(35)
    assert family.first[0].status() == psutil.STATUS_ZOMBIE
    assert dog.metric("signals_total", signal="KILL") == dog.metric("errors_total") == 0
    listing = json.loads(dog.ask("ps", "--json"))["pools"][0]["processes"]
    assert [row["pid"] for row in listing if row["role"] == "worker"] == [family.first[1].pid]


def test_an_odd_title_stays_text(sandbox):
    name = b"a) (b\nx\xff"
    rename = f"open('/proc/self/comm', 'wb').write({name!r}); {READY}  # password=hunter2 {'x' * 8192}"
    family = Family(sandbox, 1, worker=rename)
    dog = watch(family, sandbox, 1, max_job_time="1s", stop=["TERM"])
    assert "a) (b\\nx\ufffd" in (listing := dog.ask("ps"))
    family.tell(family.first[0], r"reporter.begin('evil\nweb: forged line')")
    dog.wait_log(r"recycling worker .*evil\\nweb: forged line")
    assert "hunter2" not in dog.log + dog.get("/metrics") + listing


def test_a_draining_worker_gets_one_term(sandbox):
    family = Family(sandbox, worker="drains_in = None")
    dog = watch(family, sandbox, max_rss="60MiB", max_unavailable="100%")
    family.tell(worker := family.first[0], "grow(60)")
    dog.wait(family.signals, "TERM")
    for _ in range(10):
        family.tell(worker, "grow(1)")
        dog.wait_polls(1)
    assert family.signals() == [(worker.pid, "TERM")]
    assert dog.metric("recycles_total") == dog.metric("signals_total") == 1


def test_a_hard_limit_cuts_the_drain_short(sandbox):
    family = Family(sandbox, worker=DEAF)
    dog = watch(family, sandbox, max_rss="60MiB", hard_rss="110MiB", stop=["TERM", "1h", "KILL"])
    family.tell(worker := family.first[0], "reporter.begin('report'); grow(60)")
    dog.wait(family.signals, "TERM")
    family.tell(worker, "grow(50)")
    dog.wait_log(f"worker {worker.pid} exited in .*, with 1 job interrupted")
    assert dog.metric("jobs_interrupted_total") == dog.metric("recycles_total") == 1


def test_a_slow_stop_delays_no_other_pool(sandbox):
    slow, quick = Family(sandbox, 1, worker=DEAF), Family(sandbox, 1)
    pools = {"slow": slow.pool(max_rss="60MiB", stop=["TERM", "1h", "KILL"]), "quick": quick.pool(max_rss="60MiB")}
    dog = Watchdog(sandbox, pools)
    slow.tell(slow.first[0], "grow(60)")
    dog.wait(slow.signals, "TERM")
    quick.tell(quick.first[0], "grow(60)")
    gone(dog, quick.first[0])
    assert alive(slow.first[0])


def test_a_worker_that_ignores_term_gets_one_and_then_kill_at_the_deadline(sandbox):
    family = Family(sandbox, 1, worker=DEAF)
    dog = watch(family, sandbox, 1, max_rss="60MiB", stop=["TERM", "2s", "KILL"])
    family.tell(worker := family.first[0], "grow(60)")
    dog.wait_log(f"worker {worker.pid} exited")
    assert family.signals() == [(worker.pid, "TERM")]
    assert dog.metric("signals_total", signal="KILL") == 1
    assert dog.metric("stop_duration_seconds_sum") >= 2


def test_hooks_that_never_end_are_reaped_and_do_not_pile_up(sandbox):
    family = Family(sandbox, 10)
    hook = {"run": ["sh", "-c", "sleep 999 & exec yes"], "timeout": "500ms"}
    dog = Watchdog(sandbox, {"p": family.pool(max_jobs=1, max_unavailable="100%", hooks={"before": hook})})
    for worker in family.first:
        family.tell(worker, "reporter.end(reporter.begin())")
    program, hooks, at_once = psutil.Process(dog.process.pid), set(), set()

    def all_recycled():
        hooks.update(program.children(recursive=True))
        at_once.add(len(program.children()))
        return not any(map(alive, family.first))

    dog.wait(all_recycled, "the recycles")
    gone(dog, *hooks)
    assert 1 <= max(at_once) <= 4
    assert program.children() == []
    assert dog.metric("errors_total", kind="hook") == 10
    assert len(dog.log) < 200_000


def test_another_users_worker_is_an_error_and_never_a_recycle(sandbox):
    need_root()
    family = Family(sandbox, 1, worker="os.chmod('.', 0o777); os.setuid(65534)")
    without_kill = [need_program("setpriv", "apt install util-linux"), "--bounding-set", "-kill"]
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")}, prefix=without_kill)
    dog.wait_log(f"may not signal worker {family.first[0].pid}, of uid 65534. Run the watchdog as that user")
    family.tell(family.first[0], "grow(60)")
    dog.wait_metric("pool_held", 1, cause="permission")
    assert (dog.metric("errors_total", kind="permission"), dog.metric("recycles_total")) == (1, 0)


def test_nothing_matches(sandbox):
    dog = Watchdog(sandbox, {"p": {"match": {"cmdline": f"{sandbox.token}-none"}, "max_rss": "1GiB"}})
    dog.wait_log("no worker matches.*shareProcessNamespace")
    dog.wait_polls(12)
    assert dog.log.count("no worker matches") == 1
    assert dog.get("/-/healthy") == "ok\n"
    assert 'watchdog_workers{pool="p"} 0.0' in dog.get("/metrics")


def test_a_shell_script_that_reports_with_echo(sandbox):
    script = 'n=0; while [ $n -lt 20 ]; do n=$((n + 1)); echo $n > "${WATCHDOG_COUNTER_DIR:?}/$$"; sleep 0.02; done'
    dog = Watchdog(sandbox, {"p": {"match": {"cmdline": sandbox.token}, "max_jobs": 20}})
    process = sandbox.start(["sh", "-c", f"{script}; while sleep 0.02; do :; done", sandbox.token])
    dog.wait_log(f"recycling worker {process.pid}: jobs 20 >= 20")
    assert process.wait() == -15
    dog.wait(lambda: not list(sandbox.counter_dir.glob("[0-9]*")), "its counter file to be removed")
    assert dog.metric("jobs_total") == 20


@pytest.mark.parametrize("how", ["subprocess", "fork", "spawn", "forkserver"])
def test_only_the_children_that_hog_are_ended(sandbox, how):
    script = sandbox.write(
        f"{sandbox.token}.py",
        """if 1:
        import multiprocessing, os, subprocess, sys, time

        def child(megabytes):
            with open("children", "a") as file:
                print(megabytes, os.getpid(), file=file)
            memory = b"x" * megabytes * 2**20
            time.sleep(999)

        if __name__ == "__main__":
            if sys.argv[1].isdigit():
                child(int(sys.argv[1]))
            for megabytes in (1, 100, 110):
                if sys.argv[1] == "subprocess":
                    subprocess.Popen([sys.executable, __file__, str(megabytes)])
                else:
                    multiprocessing.get_context(sys.argv[1]).Process(target=child, args=(megabytes,)).start()
            memory = b"x" * 100 * 2**20
            time.sleep(999)
        """,
    )
    match = {"cmdline": sandbox.token}
    match = {"spawn": {"parent": match}, "forkserver": {"parent": {"parent": match}}}.get(how, match)
    dog = Watchdog(sandbox, {"p": {"match": match, "max_rss": "80MiB", "max_defer": "1s"}})
    parent = sandbox.start([sys.executable, script, how])
    dog.wait(lambda: dog.log.count("exited") == 2, "two exits")
    dog.wait(lambda: (sandbox.folder / "children").read_text().count("\n") == 3, "the small child too")
    dog.wait_polls()
    children = dict(map(str.split, (sandbox.folder / "children").read_text().splitlines()))
    assert all(f"worker {children[size]} exited" in dog.log for size in ("100", "110"))
    assert alive(psutil.Process(int(children["1"])))
    assert (parent.poll(), dog.metric("signals_total")) == (None, 2)
