from math import inf

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.readings import Report

APP = "match: {cmdline: app}"
RSS = f"{APP}, max_rss: 100MiB"


def times_of(workers):
    return sorted(round(worker.signalled_at[0] - 1000) for worker in workers if worker.signals)


def test_the_next_waits_for_a_ready_replacement():
    machine = Machine(f"{APP}, max_age: 100s..100s")
    _, workers = machine.server(4, drains_in=7, respawn_in=1, boots_in=12)
    machine.run(90)
    assert times_of(workers) == [0, 20, 40, 60]


def test_without_a_report_a_replacement_is_ready_after_boot_time():
    machine = Machine(f"{APP}, max_age: 100s..100s, boot_time: 5s")
    workers = [machine.spawn("app", age=200, on_exit=lambda: machine.spawn("app")) for _ in range(3)]
    machine.run(30)
    assert times_of(workers) == [0, 5, 10]


@pytest.mark.parametrize(("share", "stopped"), [("1", 1), ("3", 3), ("25%", 2), ("1%", 1), ("100%", 8)])
def test_max_unavailable(share, stopped):
    machine = Machine(f"{APP}, max_age: 1m, max_unavailable: {share}")
    machine.server(8, respawn_in=inf)
    assert len(machine.run(600).signalled) == stopped


def test_each_master_is_paced_on_its_own():
    machine = Machine(f"{APP}, max_age: 1m")
    masters = [machine.server(3, respawn_in=inf)[0] for _ in range(2)]
    machine.run(100)
    assert [len(machine.children(master)) for master in masters] == [2, 2]


def test_the_worst_goes_first_and_the_others_one_per_max_defer_but_never_the_last():
    machine = Machine(RSS)
    master, workers = machine.server(4, respawn_in=inf)
    for worker, megabytes in zip(workers, (110, 140, 120, 130), strict=True):
        worker.rss = megabytes * MIB
    machine.run(600)
    assert [pid for pid, _ in machine.recycles] == [workers[i].pid for i in (1, 3, 2)]
    assert times_of(workers) == [0, 10, 20]
    assert machine.holds() == {"no_replacement", "last_worker"}
    machine.leak(workers[0], 10 * MIB)
    assert machine.run(60).children(master) == [workers[0]], "not even as a runaway, while nothing comes up"
    machine.fork(master, report=Report(1))
    assert machine.run(12).recycles[-1] == (workers[0].pid, "rss")


def test_a_hold_is_logged_once_with_its_mend_and_ends():
    machine = Machine(f"{APP}, max_age: 5m..5m")
    master, _ = machine.server(3, respawn_in=inf, age=400)
    assert len(machine.run(3600).signalled) == 1
    [line] = machine.said("holding recycles")
    assert "max_unavailable: 100%" in line
    machine.fork(master, report=Report(1))
    assert len(machine.run(2).signalled) == 2
    assert len(machine.said("the hold is over")) == 1


def test_a_worker_due_for_age_that_goes_for_memory_is_counted_once():
    machine = Machine(f"{RSS}, max_age: 90s..90s")
    _, workers = machine.server(3, drains_in=15)
    waiting = [worker for worker in machine.run(1).everyone if worker in workers and not worker.signals][-1]
    for _ in range(80):  # its turn for age comes while it drains for memory
        waiting.rss = max(waiting.rss, 110 * MIB) + MIB
        machine.run(1)
    assert [reason for pid, reason in machine.recycles if pid == waiting.pid] == ["rss"]
    assert len(machine.recycles) == 3


def test_futile_recycling_backs_off_more_and_more_across_reloads():
    machine = Machine(f"{RSS}, hard_rss: 110MiB")
    machine.server(1, rss=120 * MIB, fresh={"rss": 120 * MIB})
    assert len(machine.run(30).recycles) == 3
    assert machine.holds() == {"futile"}
    assert machine.said("new workers start at 120 MiB")
    machine.reload(f"{RSS}, hard_rss: 110MiB, max_age: 9h")
    assert len(machine.run(20).recycles) == 3
    assert len(machine.run(3600).recycles) <= 3 + 6


def test_a_worker_that_grows_on_is_recycled_during_a_back_off():
    machine = Machine(RSS)
    master, _ = machine.server(1, rss=120 * MIB, fresh={"rss": 120 * MIB})
    [worker] = machine.run(30).children(master)
    assert machine.holds() == {"futile"}
    worker.rss = 160 * MIB
    assert machine.run(2).recycles[-1] == (worker.pid, "rss")


def test_a_raised_limit_ends_the_back_off():
    machine = Machine(RSS)
    machine.server(2, rss=120 * MIB, fresh={"rss": 120 * MIB})
    machine.run(30).reload(f"{APP}, max_rss: 130MiB")
    assert machine.run(1).holds() == set()


def test_idle_workers_are_not_recycled_for_ever_for_lack_of_jobs():
    machine = Machine(f"{APP}, max_time_without_job: 10s")
    machine.server(1)
    assert len(machine.run(3600).recycles) < 12
    assert machine.said("Is there work to do?")


def test_a_pool_over_budget_loses_its_largest_and_is_measured_again():
    machine = Machine(f"{APP}, max_pool_memory: 300MiB, max_unavailable: 100%")
    _, workers = machine.server(3, rss=60 * MIB, drains_in=45)
    workers[1].rss = 200 * MIB
    assert machine.run(300).recycles == [(workers[1].pid, "pool_memory")]


def test_a_hard_budget_kills_only_as_many_as_it_must():
    machine = Machine(f"{APP}, hard_pool_memory: 300MiB")
    _, workers = machine.server(4, dies_in=2)
    for worker, megabytes in zip(workers, (100, 130, 120, 110), strict=True):
        worker.rss = megabytes * MIB
    machine.run(60)
    assert [worker.signals for worker in workers] == [[], ["KILL"], ["KILL"], []]


def test_steady_leaks_keep_two_of_three_ready():
    machine = Machine(f"{APP}, max_rss: 100MiB..120MiB")
    master, _ = machine.server(3, drains_in=2, boots_in=3)
    spare = []

    def note_spare(victim, signal):
        spare.append(sum(w.report.ready and not w.signals for w in machine.children(master) if w is not victim))

    machine.on_signal = note_spare
    for _ in range(24):
        for worker in machine.children(master):
            worker.rss += 60 * MIB
        machine.run(60)
    assert len(spare) > 24
    assert set(spare) == {2}


def test_a_recycle_out_of_turn_does_not_log_a_hold_anew():
    machine = Machine(RSS)
    master, workers = machine.server(4, respawn_in=inf)
    machine.fork(master, report=Report(0, ready=False), age=60)
    for worker in workers:
        worker.rss = 150 * MIB
    assert len(machine.run(100).recycles) == 3
    assert len(machine.said("does not get ready")) == 1


def over_budget_behind_a_slow_drain():
    machine = Machine(f"{APP}, max_pool_memory: 400MiB")
    master, [slow, *_] = machine.server(4, rss=60 * MIB)
    slow.rss, slow.drains_in = 230 * MIB, inf
    machine.report(slow, busy=1, since=machine.now)
    return machine, master, slow


def test_a_budget_that_waits_for_a_slow_drain_says_so():
    machine, _, slow = over_budget_behind_a_slow_drain()
    assert machine.run(50).holds() == set()
    assert f"worker {slow.pid}" in machine.run(20).pool().holds["slow_stop"]
    assert machine.signalled == [slow]
    machine.exit(slow)
    assert machine.run(5).holds() == set()


def test_a_slow_drain_does_not_let_the_other_workers_outgrow_the_budget():
    machine, master, slow = over_budget_behind_a_slow_drain()
    for second in range(600):
        others = [worker for worker in machine.run(1).children(master) if worker is not slow]
        others[second % len(others)].rss += 2 * MIB
        assert sum(worker.rss for worker in others) < 450 * MIB
    assert slow.signals == ["TERM"]


def renamed(rules):
    return f"new: {{{rules}}}\n"


@pytest.mark.parametrize("renamed_after", [3, 9, 15], ids=["draining", "vacant", "booting"])
@pytest.mark.parametrize("match", ["app", "^app"])
def test_a_renamed_pool_keeps_its_pace(renamed_after, match):
    machine = Machine(f"{APP}, max_age: 100s..100s")
    _, workers = machine.server(4, drains_in=7, respawn_in=4, boots_in=9)
    machine.run(renamed_after).reload(renamed(f"match: {{cmdline: {match}}}, max_age: 100s..100s"))
    machine.run(80)
    assert times_of(workers) == [0, 20, 40, 60]
    assert [worker.signals for worker in workers] == [["TERM"]] * 4


def test_a_draining_worker_is_held_to_the_limits_of_its_new_pool():
    machine = Machine(RSS)
    worker = machine.spawn("app", age=20, rss=150 * MIB, drains_in=inf)
    machine.run(3).reload(renamed(f"{RSS}, hard_rss: 120MiB"))
    machine.run(2)
    assert (worker.signals, len(machine.recycles)) == (["TERM", "KILL"], 1)


def test_a_renamed_pool_counts_growth_from_the_fresh_size():
    machine = Machine(f"{APP}, max_growth: 3x")
    _, [worker] = machine.server(1, rss=100 * MIB)
    machine.run(3)
    worker.rss = 250 * MIB
    machine.run(3).reload(renamed(f"{APP}, max_growth: 3x"))
    machine.run(3)
    worker.rss = 310 * MIB
    assert machine.run(3).recycles == [(worker.pid, "growth")]
