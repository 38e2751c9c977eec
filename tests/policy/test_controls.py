"""`recycle`, `pause`, `resume` and `mode: observe`."""

from math import inf

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.commands import Answer, Pause, Progress, Recycle, Refused, Resume
from watchdog_sidecar.messages.readings import Report

APP = "match: {cmdline: app}, max_rss: 100MiB, hard_rss: 300MiB"


def test_a_manual_recycle_is_paced_like_any_other_and_survives_a_restart():
    machine = Machine(APP)
    _, workers = machine.server(3, drains_in=7, respawn_in=1, boots_in=12)
    pids = machine.run(1).command(Recycle("p")).pids
    machine.run(30).restart_watchdog()
    assert machine.run(25).command(Progress(pids)).pids == [workers[2].pid]
    assert machine.run(10).command(Progress(pids)).pids == []
    assert machine.recycles == [(worker.pid, "manual") for worker in workers]
    assert [round(worker.signalled_at[0] - 1001) for worker in workers] == [0, 20, 40]


@pytest.mark.parametrize(("target", "why"), [("100", "is no worker"), ("40", "in no pool"), ("web", "no pool web")])
def test_only_a_worker_is_recycled_by_hand(target, why):
    machine = Machine(APP)
    machine.server(1)
    with pytest.raises(Refused, match=why):
        machine.run(1).command(Recycle(target))
    assert machine.run(5).signalled == []


@pytest.mark.parametrize("hard_limits_too", [False, True])
def test_a_pause_survives_a_restart_and_expires(hard_limits_too):
    machine = Machine(APP)
    _, [large, huge, _] = machine.server(3)
    machine.run(1).command(Pause(None, 100, hard_limits_too))
    large.rss, huge.rss = 250 * MIB, 350 * MIB
    machine.run(50).restart_watchdog()
    assert machine.run(49).signalled == ([] if hard_limits_too else [huge])
    assert machine.holds() == {"paused"}
    assert machine.run(5).signalled == [large, huge]
    assert machine.said("the pause has expired")


def test_resume_ends_a_pause_and_a_pause_ends_a_stop_that_has_sent_nothing():
    machine = Machine(f"{APP}, hooks: {{before: [dump]}}")
    machine.server(2, rss=150 * MIB)
    machine.run(1).command(Pause("p", 3600, False))
    assert machine.end_hook(True).run(60).signalled == []
    machine.command(Resume("p"))
    assert len(machine.run(1).end_hook(True).run(0.1).signalled) == 1


def test_observing_needs_no_rule_signals_nothing_and_can_be_reloaded():
    machine = Machine("match: {cmdline: app}, mode: observe")
    _, workers = machine.server(2, rss=150 * MIB, drains_in=inf)
    assert machine.run(5).pool().workers == 2
    machine.reload(f"{APP}, mode: observe")
    assert machine.run(60).signalled == []
    assert len(machine.said("observing: would stop")) == 2
    machine.reload(APP)
    machine.run(1).reload(f"{APP}, mode: observe")
    assert [worker.signals for worker in machine.run(100).signalled] == [["TERM", "KILL"]], "it is seen through"
    with pytest.raises(Refused, match="observe"):
        machine.command(Recycle(str(workers[1].pid)))


def test_waiting_goes_on_through_a_slow_boot():
    machine = Machine(APP)
    _, [worker, _] = machine.server(2, boots_in=45)
    machine.run(1).command(Recycle(str(worker.pid)))
    progress = machine.run(35).command(Progress([worker.pid]))
    assert (progress.pids, progress.failed, machine.holds()) == ([worker.pid], False, {"not_ready"})
    assert machine.run(20).command(Progress([worker.pid])) == Answer()


def test_waiting_fails_when_nothing_replaces_the_worker():
    machine = Machine(APP)
    machine.server(2, respawn_in=inf)
    pids = machine.run(1).command(Recycle("p")).pids
    progress = machine.run(15).command(Progress(pids))
    assert progress.failed
    assert "nothing has replaced" in progress.lines[0]
    _, [other, _] = machine.server(2, drains_in=5)
    machine.run(2).command(Recycle(str(other.pid)))
    assert not machine.run(2).command(Progress([other.pid])).failed  # under another master


def test_now_waits_neither_for_jobs_nor_for_a_turn():
    machine = Machine(APP)
    _, workers = machine.server(2, drains_in=inf)
    for worker in workers:
        machine.report(worker, busy=1, since=machine.now, job="GET /export")
    machine.run(1).command(Recycle("p", now=True))
    machine.run(0.5).restart_watchdog()
    assert [worker.signals for worker in machine.run(2).signalled] == [["TERM", "KILL"]] * 2
    assert len(machine.said("with 1 job interrupted (GET /export)")) == 2


def test_now_ends_a_drain_that_is_under_way():
    machine = Machine(APP)
    _, (worker, _) = machine.server(2, drains_in=inf)
    machine.report(worker, busy=1, since=machine.now)
    machine.run(1).command(Recycle(str(worker.pid)))
    assert machine.run(60).signalled == [worker]
    assert worker.signals == ["TERM"]
    machine.command(Recycle(str(worker.pid), now=True))
    machine.run(2)
    assert worker.signals == ["TERM", "KILL"]


@pytest.mark.parametrize(("boots_in", "outcome"), [(25, Answer()), (None, "do not get ready")])
def test_waiting_ends_only_once_the_workers_of_a_restarted_server_are_ready(boots_in, outcome):
    machine = Machine(APP)
    master, workers = machine.server(2, drains_in=inf)
    asked = machine.run(1).command(Recycle("p"))
    for fake in (master, *workers):
        machine.exit(fake)
    new = machine.fork(machine.spawn("app"), report=Report(0, ready=False))
    machine.after(boots_in or 5, lambda: machine.report(new, ready=True) if boots_in else machine.exit(new))
    assert machine.run(2).command(Progress(asked.pids, "p")) == Answer(pool="p")
    waiting = machine.run(10).command(Progress([], "p", waited=10))
    assert waiting == Answer(["waiting for the workers of p to get ready"], pool="p")
    assert machine.run(11).command(Progress([], "p", waited=21)).failed == (not boots_in)
    final = machine.run(5).command(Progress([], "p", waited=26))
    assert final == outcome if boots_in else outcome in final.lines[0]


def test_an_order_does_not_outlast_a_switch_to_observing():
    machine = Machine(APP)
    machine.server(2)
    machine.run(1).command(Pause(None, 30, False))
    pids = machine.command(Recycle("p")).pids
    machine.reload(f"{APP}, mode: observe")
    assert machine.run(1).command(Progress(pids)).failed
    machine.reload(APP)
    assert machine.run(100).signalled == []


def test_a_process_that_no_longer_matches_is_let_go_once_its_stop_is_seen_through():
    machine = Machine(APP)
    _, [worker] = machine.server(1, rss=150 * MIB, drains_in=inf)
    machine.run(2).reload("match: {cmdline: other}, mode: observe")
    machine.run(2).reload("match: {cmdline: other}, max_rss: 100MiB")
    assert machine.run(60).role(worker) is None
    assert worker.signals == ["TERM", "KILL"]


def draining_in_a_job(rules):
    machine = Machine(rules)
    _, [worker, _] = machine.server(2, drains_in=inf)
    machine.report(worker, busy=1, since=machine.now)
    worker.rss = 150 * MIB
    return machine.run(2), worker


@pytest.mark.parametrize("ends_by_hand", [False, True])
@pytest.mark.parametrize(
    ("rule", "megabytes", "hard_limits_too"),
    [
        ("hard_rss: 300MiB", 350, True),
        ("hard_pool_memory: 300MiB", 350, True),
        ("runaway: 2x", 250, False),
        ("max_job_time: 20s", 150, False),
    ],
)
def test_a_paused_limit_hurries_no_stop_until_the_pause_ends(rule, megabytes, hard_limits_too, ends_by_hand):
    machine, worker = draining_in_a_job(f"match: {{cmdline: app}}, max_rss: 100MiB, {rule}")
    machine.command(Pause(None, 3000 if ends_by_hand else 101, hard_limits_too))
    worker.rss = megabytes * MIB
    assert machine.run(100).signalled[0].signals == ["TERM"]
    if ends_by_hand:
        machine.command(Resume(None))
    machine.run(2 if hard_limits_too else 32)
    assert worker.signals == ["TERM", "KILL"]


@pytest.mark.parametrize(("hard_limits_too", "killed_after"), [(False, 2), (True, 20)])
def test_a_stop_under_way_goes_on_through_a_pause(hard_limits_too, killed_after):
    machine, worker = draining_in_a_job(f"{APP}, stop: [TERM, 20s, KILL]")
    machine.command(Pause(None, 100, hard_limits_too))
    worker.rss = 350 * MIB
    machine.run(30)
    assert worker.signalled_at[1] - worker.signalled_at[0] == pytest.approx(killed_after, abs=1)
