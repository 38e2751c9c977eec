from math import inf

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.events import Problem, Violated
from watchdog_sidecar.messages.readings import CPU_TIME, FDS, SMAPS, SWAP, THREADS, Report, Smaps

APP = "match: {cmdline: app}"


def lone(rules, **traits):
    machine = Machine(f"{APP}, {rules}")
    return machine, machine.spawn("app", **{"age": 20, **traits})


@pytest.mark.parametrize(
    ("rule", "reason", "figure", "fine", "bad"),
    [
        ("max_fds: 100", "fds", FDS, 100, 101),
        ("max_threads: 8", "threads", THREADS, 8, 9),
        ("max_pss: 5MiB", "pss", SMAPS, Smaps(5 * MIB, 0, 0, 10 * MIB), Smaps(6 * MIB, 0, 0, 10 * MIB)),
        ("max_uss: 5MiB", "uss", SMAPS, Smaps(9 * MIB, MIB, 0, 10 * MIB), Smaps(9 * MIB, 6 * MIB, 0, 10 * MIB)),
    ],
)
def test_a_measured_rule_breaks_above_its_limit_and_never_when_unreadable(rule, reason, figure, fine, bad):
    machine, worker = lone(rule, figures={figure: fine})
    assert machine.run(10).recycles == []
    worker.figures[figure] = None
    assert machine.run(10).recycles == []
    assert len(machine.said("cannot read")) == 1
    worker.figures[figure] = bad
    assert machine.run(1.1).recycles == [(worker.pid, reason)]


def test_smaps_is_not_read_while_rss_proves_the_limit_safe():
    machine, _ = lone("max_pss: 11MiB, max_pool_memory: 11MiB")
    assert SMAPS not in {figure for _, figure in machine.run(600).measured}


def test_age_and_jobs_break_when_reached():
    machine, worker = lone("max_age: 1h..1h")
    assert machine.run(3579.9).recycles == []
    assert machine.run(0.2).recycles == [(worker.pid, "age")]
    machine, worker = lone("max_jobs: 50", report=Report(49))
    machine.run(5).report(worker, jobs=50)
    assert machine.recycles == []
    assert machine.run(1).recycles == [(worker.pid, "jobs")]


def test_max_jobs_without_a_counter_file_is_reported_once():
    machine, _ = lone("max_jobs: 50")
    machine.spawn("app")
    assert len(machine.run(60).said("max_jobs cannot apply")) == 1


def test_cpu_must_be_held_for_its_time():
    machine, worker = lone("max_cpu: {limit: 90%, for: 2m}")
    worker.figures[CPU_TIME] = lambda: machine.now
    assert machine.run(119).recycles == []
    assert machine.run(5).recycles == [(worker.pid, "cpu")]


def test_a_dip_starts_the_time_again():
    machine, worker = lone("max_rss: {limit: 100MiB, for: 1m}")
    for megabytes in (150, 50, 150):
        worker.rss = megabytes * MIB
        assert machine.run(50).recycles == []
    assert machine.run(12).recycles == [(worker.pid, "rss")]


def test_three_of_five_looks():
    machine, worker = lone("max_rss: {limit: 100MiB, times: 3/5, every: 30s}")
    machine.run(15)
    for megabytes in (150, 50, 50, 50, 150, 50, 150):
        worker.rss = megabytes * MIB
        assert machine.run(30).recycles == []
    assert machine.run(30).recycles == [(worker.pid, "rss")]


def test_levels_log_first_and_recycle_later():
    machine, worker = lone("max_rss: [{limit: 100MiB, action: log}, {limit: 300MiB}]", rss=250 * MIB)
    assert machine.run(30).signalled == []
    assert len(machine.said("rss 250 MiB > 100 MiB (action: log)")) == 1
    worker.rss = 301 * MIB
    assert machine.run(1).recycles == [(worker.pid, "rss")]
    assert sum(isinstance(event, Violated) for event in machine.events) == 2


def test_growth_counts_from_readiness():
    machine, worker = lone("max_growth: 3x", report=Report(0, ready=False))
    machine.run(1)
    worker.rss = 100 * MIB
    machine.run(1).report(worker, ready=True)
    machine.run(2)
    worker.rss = 299 * MIB
    assert machine.run(5).recycles == []
    worker.rss = 300 * MIB
    assert machine.run(1).recycles == [(worker.pid, "growth")]


def test_time_without_a_job_does_not_wait_for_the_hung_one():
    machine, worker = lone("max_time_without_job: 1m", report=Report(1, busy=1), drains_in=inf)
    machine.run(50).report(worker, jobs=2)
    assert machine.run(59).signalled == []
    assert machine.run(33).recycles == [(worker.pid, "no_jobs")]
    assert worker.signals == ["TERM", "KILL"]


def test_swap_counts_only_when_asked_for():
    for swap in (False, True):
        rule = f"max_rss: {{limit: 200MiB, swap: {swap}}}"
        machine, worker = lone(rule, rss=80 * MIB, figures={SWAP: 400 * MIB})
        assert machine.run(5).signalled == [worker] * swap


def test_each_worker_keeps_its_own_draw():
    rules = f"{APP}, max_age: 6h..8h"
    machine = Machine(rules)
    _, workers = machine.server(8)
    limits = [machine.run(1).limit(worker) for worker in workers]
    assert len(set(limits)) == 8
    assert all(6 * 3600 <= limit <= 8 * 3600 for limit in limits)
    machine.reload(f"{rules}, max_rss: off, max_defer: 5s")
    assert [machine.run(1).limit(worker) for worker in workers] == limits
    machine.restart_watchdog()
    assert [machine.run(1).limit(worker) for worker in workers] == limits


def test_an_impossible_job_start_is_no_reason_to_signal():
    machine, _ = lone("max_job_time: 1m", report=Report(0, busy=1, since=5.0))
    assert machine.run(600).signalled == []


def test_unreadable_rss_is_not_zero_and_no_reason_to_signal():
    machine, _ = lone("max_rss: 1MiB, max_growth: 2x, hard_rss: 2MiB", rss=None)
    assert machine.run(60).signalled == []
    assert [event.kind for event in machine.events if isinstance(event, Problem)] == ["unreadable"]


def test_a_leak_is_looked_at_more_often_as_it_nears_the_limit():
    machine, worker = lone("max_rss: 300MB", rss=100_000_000)
    machine.run(3.3)
    while not worker.signals:
        worker.rss += 200_000
        machine.run(0.001)
    assert worker.rss < 303_000_000
