"""What the page, the terminal and the JSON say of simulated machines."""

import html
import re
import time
from math import inf

from harness.queues import Celery
from harness.scene import Shown
from harness.simulation import MIB, Machine
from harness.watchdog import Watchdog
from watchdog_sidecar.messages.commands import Pause
from watchdog_sidecar.messages.events import ExitedUnasked, Recycled
from watchdog_sidecar.report.recent import MOST, RecentRecycles

APP = "match: {cmdline: app}"


def assert_both_say(shown, *phrases):
    page = html.unescape(re.sub("</?(b|code)>", "", shown.html()))
    for phrase in phrases:
        assert phrase in shown.text() and phrase in page


def kinds(shown):
    return [matter["kind"] for matter in shown.json()["attention"]]


def later(monkeypatch, clock, seconds):
    now = getattr(time, clock)()
    monkeypatch.setattr(time, clock, lambda: now + seconds)


def test_a_healthy_pool_needs_no_attention_until_the_loop_stalls(monkeypatch):
    machine = Machine(f"{APP}, max_rss: 100MiB")
    machine.server(2)
    shown = Shown(machine).run(5)
    assert kinds(shown) == [] and "Nothing needs attention" in shown.html()
    assert_both_say(shown, "30 MiB with any master and children")
    later(monkeypatch, "monotonic", 60)
    assert_both_say(shown, "stalled: the loop has stood still for 1m")


def test_a_dry_run_does_not_look_like_protection():
    machine = Machine(f"{APP}, max_rss: 50MiB", dry_run=True)
    machine.server(1, rss=60 * MIB)
    shown = Shown(machine).run(5)
    assert kinds(shown) == ["dry_run"]
    assert_both_say(shown, "nothing is protected", "would be recycled (max_rss)")


def test_a_kill_does_not_look_like_a_clean_recycle(monkeypatch):
    machine = Machine(f"{APP}, max_rss: 100MiB, stop: [TERM, 2s, KILL]")
    _, [deaf, polite, _] = machine.server(3)
    deaf.drains_in, deaf.rss, polite.rss = inf, 150 * MIB, 110 * MIB
    shown = Shown(machine).run(30)
    assert {row["pid"]: row["killed"] for row in shown.json()["recycles"]} == {deaf.pid: True, polite.pid: False}
    assert_both_say(shown, "2s, with KILL", f"stopped with KILL: worker {deaf.pid} at 150 MiB")
    later(monkeypatch, "time", 3700)
    assert kinds(shown) == []


def test_a_full_worker_is_not_hidden_by_booting_ones():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    _, workers = machine.server(23, age=0)
    for worker in workers[:22]:
        machine.report(worker, ready=False)
    workers[22].rss = 96 * MIB
    assert_both_say(Shown(machine).run(2), "96 MiB of 100 MiB", "1 of 23 workers ready")


def test_a_suspect_is_dated_once_no_worker_names_it_and_then_goes(monkeypatch):
    machine = Machine(f"{APP}, max_rss: 100MiB")
    _, [worker, _] = machine.server(2)
    machine.report(worker, kept=f"search:{50 * MIB}:9")
    shown = Shown(machine).run(2)
    assert "search kept 50 MiB in 9 jobs" in shown.text() and "last seen" not in shown.text()
    worker.rss = 120 * MIB
    shown.run(5)
    later(monkeypatch, "time", 7200)
    assert_both_say(shown, "search kept 50 MiB in 9 jobs (last seen 2h ago)")
    later(monkeypatch, "time", 86400)
    assert shown.json()["pools"][0]["suspects"] == []


def test_a_limit_that_only_logs_says_so():
    machine = Machine(f"{APP}, max_rss: {{limit: 100MiB, action: log}}")
    machine.server(1, rss=170 * MIB)
    assert_both_say(Shown(machine).run(2), "ready, over max_rss (only logs)", "170 MiB of 100 MiB (only logs)")


def test_the_chart_counts_descendants_where_the_figure_does():
    machine = Machine(f"{APP}, max_rss: {{limit: 100MiB, descendants: true}}")
    _, [worker] = machine.server(1)
    shown = Shown(machine).run(2)
    child = machine.spawn("convert", parent=worker, rss=70 * MIB)
    assert_both_say(shown.run(5), "80 MiB of 100 MiB (with descendants)")
    assert "from 10 MiB to 80 MiB" in shown.html()
    machine.exit(child)
    assert "from 10 MiB to 10 MiB" in shown.run(5).html()


def test_a_rule_without_its_counter_file_shows():
    machine = Machine(f"{APP}, max_jobs: 10")
    machine.spawn("app", age=60)
    assert_both_say(Shown(machine).run(30), "blind: ", "no counter file")


def test_a_crash_is_listed_with_its_size_and_job():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    _, [worker, _] = machine.server(2, rss=70 * MIB)
    machine.report(worker, busy=1, since=machine.now, job="<resize>")
    shown = Shown(machine).run(2)
    machine.exit(worker)
    [row] = shown.run(5).json()["exits"]
    assert {"pid": worker.pid, "cause": "crash", "rss": 70 * MIB, "job": "<resize>"}.items() <= row.items()
    assert_both_say(shown, f"died in a job: worker {worker.pid} at 70 MiB in <resize>")
    assert "<resize>" not in shown.html()


def test_routine_exits_push_out_nothing_else_and_are_not_saved():
    saves = []
    recent = RecentRecycles([], saves.append)
    recent.take(Recycled("p", "", 1, "rss", "worker", MIB, None, 5, "rss 1 MiB > 1 KiB", ()))
    for pid, cause in enumerate(["oom", *["crash"] * 100, *["exit"] * 100]):
        recent.take(ExitedUnasked("p", "", pid, "worker", cause, MIB, "", 5))
    assert [row["cause"] for row in recent.exits] == [*["exit"] * MOST["exit"], *["crash"] * MOST["crash"], "oom"]
    assert (len(recent.recycles), len(saves)) == (1, 102)
    assert RecentRecycles(saves[-1], print).exits == recent.exits[MOST["exit"] :]


def test_a_stop_that_ended_while_the_watchdog_was_down_is_not_under_way_for_ever(monkeypatch):
    machine = Machine(f"{APP}, max_rss: 100MiB")
    _, [worker, _] = machine.server(2, drains_in=inf)
    worker.rss = 150 * MIB
    shown = Shown(machine).run(2)
    later(monkeypatch, "time", 600)
    assert_both_say(shown, "under way")
    machine.exit(worker)
    machine.restart_watchdog()
    assert "under way" not in shown.run(5).text()


def test_celery_without_its_adapter_is_warned_of_before_any_limit_breaks(sandbox):
    queue = Celery(sandbox)
    worker = queue.start("--concurrency", "2", adapter=False)
    watchdog = Watchdog(sandbox, {"mail": {"runtime": "celery", "match": queue.match(worker), "max_rss": "9GiB"}})
    watchdog.wait(lambda: "cannot be stopped safely:</b> 2 workers would be held" in watchdog.get("/"), "the warning")


def test_a_pause_speaks_of_hard_limits_only_where_some_act():
    for rules, is_said in {
        "hard_rss: 1GiB": True,
        "max_rss: 1GiB": False,
        "hard_rss: 1GiB, mode: observe": False,
    }.items():
        machine = Machine(f"match: {{cmdline: app}}, {rules}")
        machine.server(1)
        machine.run(1).command(Pause(None, 60, hard_limits_too=False))
        assert ("hard limits still act" in Shown(machine).text()) == is_said


def test_all_crashes_of_the_hour_are_counted():
    machine = Machine("match: {cmdline: app}, max_rss: 1GiB")
    _, workers = machine.server(30)
    shown = Shown(machine).run(1)
    for worker in workers:
        machine.report(worker, busy=1)
        machine.after(1.5, lambda worker=worker: machine.exit(worker))
    assert "and 29 more within the hour" in shown.run(4).text()


def test_the_wait_of_a_limit_shows_and_so_do_unlisted_offenders():
    machine = Machine("match: {cmdline: app}, max_rss: {limit: 100MiB, for: 10m}, max_fds: 1000")
    machine.server(24, rss=150 * MIB, drains_in=1000)
    shown = Shown(machine).run(60)
    assert "ready, over max_rss for 1m of 10m" in shown.text()
    assert "4 more, 4 of them over a limit" in shown.run(545).text()
