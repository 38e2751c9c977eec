"""Every limit is enforced in the end, and no haste empties a pool."""

from math import inf

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.events import Exited
from watchdog_sidecar.messages.readings import SMAPS, Report, Smaps

APP = "match: {cmdline: app}"


def supervised(machine, start, count=1):
    """Workers with no master and no counter file, which something starts again. Returns all that ever run."""
    lives = []

    def spawn():
        lives.append(worker := machine.spawn("app", on_exit=lambda: machine.after(0.1, spawn)))
        start(worker)

    for _ in range(count):
        spawn()
    return lives


@pytest.mark.parametrize("rule", ["max_pool_memory", "hard_pool_memory", "max_pss"])
@pytest.mark.parametrize("reads", [0, 0.3])
def test_memory_limits_act_however_fast_subprocesses_come_and_go(rule, reads):
    limit = "{limit: 300MiB, descendants: true}" if rule == "max_pss" else "{limit: 300MiB, for: 5s}"
    machine = Machine(f"{APP}, {rule}: {limit}")
    _, workers = machine.server(4, rss=320 * MIB)
    for worker in workers:
        worker.figures[SMAPS] = lambda worker=worker: Smaps(worker.rss - 280 * MIB, 0, 0, worker.rss)

    def convert():
        child = machine.spawn("convert", parent=workers[0], reads=reads)
        machine.after(0.4, lambda: machine.exit(child))
        machine.after(0.15, convert)

    convert()
    assert machine.run(30).recycles == []
    workers[0].rss += 400 * MIB
    assert [pid for pid, _ in machine.run(10).recycles] == [workers[0].pid]


@pytest.mark.parametrize(("rule", "largest"), [("hard_rss", 190), ("max_rss", 190)])
def test_a_back_off_spares_no_worker_that_keeps_growing(rule, largest):
    machine = Machine(f"{APP}, {rule}: 100MiB")
    lives = supervised(machine, lambda worker: machine.after(1, lambda: machine.leak(worker, 60 * MIB, 0.02)))
    machine.run(55)
    assert len(lives) > 10
    assert max(worker.rss for worker in lives) < largest * MIB


@pytest.mark.parametrize("megabytes", [130, 500])
def test_an_app_that_boots_to_more_than_its_limit_is_left_to_run_in_the_end(megabytes):
    machine = Machine(f"{APP}, max_rss: 100MiB")

    def boot(worker):
        for tenth in range(1, 31):
            machine.after(tenth / 10, lambda size=megabytes * MIB * tenth // 30: setattr(worker, "rss", size))

    lives = supervised(machine, boot)
    before = len(machine.run(300).recycles)
    assert len(machine.run(600).recycles) - before <= 3
    assert lives[-1].alive and machine.holds() == {"futile"}


@pytest.mark.parametrize(("per_second", "killed_after"), [(30 * MIB, (1, 6)), (0, (30, 31))])
def test_only_a_runaway_that_keeps_growing_is_denied_the_waits_of_its_stop(per_second, killed_after):
    machine = Machine(f"{APP}, max_rss: 100MiB")
    worker = machine.spawn("app", age=20, rss=210 * MIB, drains_in=inf, report=Report(1, busy=1))
    machine.leak(worker, per_second)
    machine.run(40)
    assert worker.signals == ["TERM", "KILL"]
    assert killed_after[0] <= worker.signalled_at[1] - worker.signalled_at[0] <= killed_after[1]


def test_pacing_keeps_up_with_a_large_pool_in_which_every_worker_leaks():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    lives = supervised(machine, lambda worker: machine.leak(worker, 3 * MIB, 0.5), count=40)
    fewest = min(sum(w.alive and not w.signals for w in lives) for _ in range(300) if machine.run(0.5))
    assert max(worker.rss for worker in lives) < 200 * MIB
    assert fewest >= 30
    assert not machine.said("get ready") + machine.said("gets ready")


def test_a_pool_that_cannot_keep_up_says_so():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    machine.server(40, rss=120 * MIB, drains_in=5)
    assert machine.run(25).holds() == {"backlog"}
    assert machine.run(300).holds() == set()


@pytest.mark.parametrize("per_second", [0, 2 * MIB, 50 * MIB])
@pytest.mark.parametrize("trouble", [{"boots_in": inf}, {"respawn_in": inf}])
@pytest.mark.parametrize("count", [2, 4, 30])
def test_no_haste_empties_a_pool_whose_replacements_do_not_come_up(count, trouble, per_second):
    machine = Machine(f"{APP}, max_rss: 100MiB")
    _, workers = machine.server(count, rss=110 * MIB, **trouble)
    for worker in workers:
        machine.leak(worker, per_second, 1)
    machine.run(330)
    least = count - 1 if "boots_in" in trouble and not per_second else 1
    assert sum(not worker.signals for worker in workers) >= least
    assert machine.holds() & {"not_ready", "no_replacement"}


def test_a_place_is_freed_when_its_replacement_dies_and_the_master_scales_down():
    machine = Machine("runtime: gunicorn, max_age: 1h")
    master = machine.spawn("gunicorn: master [app]", age=5000)

    def start(**traits):
        report = Report(0, ready="age" in traits, adapter="gunicorn")
        return machine.spawn("gunicorn: worker [app]", parent=master, forked=True, report=report, **traits)

    for _ in range(3):
        start(age=4000)
    machine.run(2)
    replacement = start()
    machine.run(2).exit(replacement)
    assert len(machine.run(290).recycles) == 1
    assert len(machine.run(20).recycles) == 2


def rq_worker(machine, rss, job_rss, **traits):
    """It runs one job after another."""
    worker = machine.spawn("rq worker", age=100, rss=50 * MIB, report=Report(1, busy=0, adapter="rq"))
    machine.run(2)
    worker.rss, jobs = rss * MIB, []

    def next_job():
        if worker.alive:
            jobs.append(machine.fork(worker, rss=job_rss * MIB, on_exit=lambda: machine.after(0.1, next_job), **traits))
            machine.change(jobs[-1], pgid=jobs[-1].pid)

    next_job()
    return worker, jobs


def test_a_job_that_may_not_be_signalled_is_a_hold_and_no_spin():
    machine = Machine("runtime: rq, hard_rss: 200MiB")
    rq_worker(machine, 50, 300, permitted=False)
    assert machine.run(30).signalled == []
    assert machine.holds() == {"permission"}


@pytest.mark.parametrize(("worker_rss", "job_rss", "worker_is_killed"), [(280, 290, True), (50, 400, False)])
def test_a_hard_pool_limit_kills_whichever_holds_the_memory(worker_rss, job_rss, worker_is_killed):
    machine = Machine("runtime: rq, hard_pool_memory: 300MiB")
    worker, jobs = rq_worker(machine, worker_rss, job_rss)
    machine.run(20)
    assert bool(worker.signals) == worker_is_killed
    assert len(jobs) == 1 or not worker_is_killed


@pytest.mark.parametrize("reads", ["fail", "hang", "lost"])
def test_no_first_signal_goes_out_unless_the_process_could_be_read_again(reads):
    machine = Machine(f"{APP}, max_rss: 100MiB, hard_rss: 200MiB")
    _, [unreadable, other, _] = machine.server(3)
    machine.run(2)
    unreadable.reads, unreadable.rss, other.rss = reads, 300 * MIB, 150 * MIB
    assert machine.run(60).signalled == [other]
    assert machine.holds() == {"unconfirmed"}
    unreadable.reads = 0
    assert machine.run(7).signalled == [unreadable, other]


@pytest.mark.parametrize(("settings", "signals"), [(", hooks: {before: [dump]}", []), ("", ["TERM"])])
def test_a_worker_that_becomes_another_program_on_the_way_gets_no_further_signal(settings, signals):
    machine = Machine(f"{APP}, max_rss: 100MiB{settings}")
    worker = machine.spawn("app", age=20, rss=150 * MIB, drains_in=inf)
    machine.run(29.5 if signals else 1).exec(worker, "psql")
    for order in machine.hooks:
        machine.end_hook(True, order)
    machine.run(60)
    assert worker.signals == signals


def test_a_stop_without_a_report_says_what_it_cannot_know():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    machine.spawn("app", age=20, rss=150 * MIB, drains_in=inf)
    assert len(machine.run(40).said("`idle` did not wait")) == 1
    assert [event.interrupted for event in machine.events if isinstance(event, Exited)] == [None]


def test_nothing_is_said_of_an_empty_pool_while_the_app_may_be_starting():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    assert not machine.run(25).said("no worker")
    assert len(machine.run(600).said("shareProcessNamespace")) == 1
    worker = machine.spawn("app")
    machine.run(5).exit(worker)
    assert len(machine.run(600).said("shareProcessNamespace")) == len(machine.said("any more")) == 1


@pytest.mark.parametrize(("runaway", "is_said"), [("2x", True), ("off", False)])
def test_the_hold_for_a_missing_adapter_says_whether_a_runaway_is_stopped(runaway, is_said):
    machine = Machine(f"runtime: rq, max_rss: 100MiB, runaway: {runaway}")
    worker = machine.spawn("rq worker", age=100, rss=150 * MIB)
    assert ("A runaway is stopped all the same" in machine.run(5).pool().holds["needs_adapter"]) == is_said
    worker.rss = 250 * MIB
    assert bool(machine.run(5).signalled) == is_said
