from math import inf

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.commands import Recycle, Refused
from watchdog_sidecar.messages.events import Exited, Problem
from watchdog_sidecar.messages.readings import Report

APP = "match: {cmdline: app}, max_rss: 100MiB"


def offender(settings="", **traits):
    machine = Machine(f"{APP}, {settings}")
    return machine, machine.spawn("app", **{"age": 20, "rss": 150 * MIB, "drains_in": inf, **traits})


def timeline(worker):
    return [
        (name, round(at - worker.signalled_at[0])) for name, at in zip(worker.signals, worker.signalled_at, strict=True)
    ]


def answer_hook(machine, succeeded):
    return machine.end_hook(succeeded).run(1)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ("", [("TERM", 0), ("KILL", 30)]),
        ("stop: [QUIT, 20s, TERM x2 every 1s, 5s, KILL]", [("QUIT", 0), ("TERM", 20), ("TERM", 21), ("KILL", 26)]),
        ("hard_rss: 120MiB", [("KILL", 0)]),
    ],
)
def test_each_step_is_taken_once_and_on_time(settings, steps):
    machine, worker = offender(settings)
    machine.run(100)
    assert timeline(worker) == steps


def test_a_step_for_the_parent():
    machine = Machine(f"{APP}, stop: ['parent:USR1', 5s, KILL]")
    master, [worker] = machine.server(1, rss=150 * MIB)
    master.drains_in = inf
    machine.run(6)
    assert (master.signals, worker.signals) == (["USR1"], ["KILL"])


def test_idle_waits_for_the_job_but_not_for_ever():
    machine, worker = offender(report=Report(1, busy=1))
    machine.run(600).report(worker, busy=0)
    machine.run(40)
    assert timeline(worker) == [("TERM", 0), ("KILL", 630)]
    machine, worker = offender(report=Report(1, busy=1))
    machine.run(4000)
    assert timeline(worker) == [("TERM", 0), ("KILL", 3630)]


def test_a_job_taken_after_an_idle_moment_is_waited_for():
    machine, worker = offender(report=Report(1, busy=0))
    machine.run(2).report(worker, busy=1)
    machine.run(600)
    assert worker.signals == ["TERM"]


def test_a_runaway_is_not_waited_for():
    for settings, signals in (("", ["TERM", "KILL"]), ("runaway: off", ["TERM"])):
        machine, worker = offender(settings, report=Report(1, busy=1))
        machine.run(100)
        worker.rss = 200 * MIB
        machine.run(32)
        assert worker.signals == signals


def test_the_next_owner_of_a_pid_gets_nothing():
    machine, worker = offender()
    machine.run(10).exit(worker)
    newcomer = machine.spawn("app", pid=worker.pid)
    machine.run(100)
    assert (worker.signals, newcomer.signals) == (["TERM"], [])


def test_a_worker_that_outlives_kill_is_reported_once_and_blocks_no_other():
    machine = Machine(f"{APP}, hard_rss: 200MiB")
    _, [stuck, other, _] = machine.server(3)
    stuck.rss, stuck.dies_in = 300 * MIB, inf
    machine.run(60)
    other.rss = 150 * MIB
    machine.run(60)
    assert (stuck.signals, other.signals) == (["KILL"], ["TERM"])
    assert [event.kind for event in machine.events if isinstance(event, Problem)] == ["stuck"]
    assert machine.holds() == {"stuck"}


def test_a_stop_under_way_survives_a_reload():
    machine, worker = offender()
    machine.run(10).reload(f"{APP}, max_age: 9h, stop: [INT, 1s, KILL]")
    machine.run(60)
    assert timeline(worker) == [("TERM", 0), ("KILL", 30)]


@pytest.mark.parametrize("state_is_lost", [False, True])
def test_after_a_restart_a_draining_worker_is_not_asked_again(state_is_lost):
    machine, worker = offender(report=Report(1))
    machine.run(5).report(worker, draining=True)
    machine.saved = "{}" if state_is_lost else machine.saved
    machine.restart_watchdog()
    assert machine.run(60).signalled[0].signals == ["TERM", "KILL"]


def test_a_stop_goes_on_where_it_was_however_often_the_watchdog_restarts():
    machine, worker = offender()
    for _ in range(10):
        machine.run(4).restart_watchdog()
    assert timeline(worker) == [("TERM", 0), ("KILL", 30)]


def test_a_job_that_a_kill_cuts_short_is_counted():
    machine, _ = offender("stop: [TERM, 1s, KILL]", report=Report(1, busy=2))
    assert [event.interrupted for event in machine.run(5).events if isinstance(event, Exited)] == [2]


def test_the_signal_waits_for_the_before_hook_and_the_after_hook_for_the_exit():
    machine, worker = offender("hooks: {before: [dump], after: [notify]}", drains_in=3)
    assert machine.run(5).signalled == []
    assert answer_hook(machine, False).signalled == [worker]
    assert [order.when for order in machine.hooks] == ["before"]
    assert [order.when for order in machine.run(5).hooks] == ["before", "after"]


@pytest.mark.parametrize(("hooks", "waits"), [("", False), ("hooks: {before: [restart-it]}", True)])
def test_a_worker_that_leaves_before_its_signal_is_waited_for_only_if_a_hook_may_have_ended_it(hooks, waits):
    machine = Machine(f"match: {{cmdline: app}}, max_rss: 100MiB, {hooks}")
    _, (worker, _) = machine.server(2, respawn_in=inf)
    machine.run(2)
    worker.rss, worker.reads = 110 * MIB, 0 if hooks else 1.5
    assert machine.run(1.2).view(worker).state == ("hook" if hooks else "confirming")
    machine.exit(worker)
    assert (machine.run(30).signalled, machine.holds()) == ([], {"no_replacement"} if waits else set())


def test_a_veto_postpones_a_graceful_recycle_only():
    machine, worker = offender("hard_rss: 190MiB, hooks: {before: {run: [ask], veto: true}}")
    answer_hook(machine.run(1), False)
    assert (machine.signalled, machine.holds()) == ([], {"veto"})
    assert len(machine.run(40).hooks) == 2
    worker.rss = 195 * MIB
    machine.run(1)
    assert worker.signals == ["KILL"]


def test_a_worker_that_recovers_during_the_hook_is_spared():
    machine, worker = offender("hooks: {before: [collect-garbage]}")
    machine.run(1)
    worker.rss = 50 * MIB
    assert answer_hook(machine, True).signalled == []


def test_a_refused_signal_is_an_error_and_no_recycle():
    machine, worker = offender(rss=MIB)
    machine.run(2)
    worker.rss, worker.permitted = 150 * MIB, False
    assert machine.run(100).recycles == []
    assert machine.holds() == {"permission"}
    assert len(machine.said("may not signal")) == 1


def test_a_dry_run_says_it_once_for_each_worker():
    machine = Machine(APP, dry_run=True)
    machine.server(3, rss=150 * MIB)
    assert machine.run(100).signalled == []
    assert len(machine.said("dry run: would stop worker")) == 3


@pytest.mark.parametrize("stop", ["['parent:USR1', 5s, KILL]", "['parent:USR1', TERM, 5s, KILL]"])
@pytest.mark.parametrize(("megabytes", "reason"), [(210, "rss"), (310, "hard_rss")], ids=["runaway", "hard"])
def test_a_parent_that_may_not_be_signalled_holds_graceful_recycles_only(stop, megabytes, reason):
    machine = Machine(f"{APP}, hard_rss: 300MiB, stop: {stop}")
    master, [worker, _] = machine.server(2, drains_in=inf)
    master.permitted, worker.rss = False, 150 * MIB
    assert machine.run(60).signalled == []
    assert f"may not signal process {master.pid}" in machine.pool().holds["permission"]
    assert len(machine.said("may not signal")) == 1
    with pytest.raises(Refused, match="may not signal"):
        machine.command(Recycle(str(worker.pid)))
    worker.rss = megabytes * MIB
    assert machine.run(10).recycles == [(worker.pid, reason)]
    assert worker.signals[-1] == "KILL"


def test_a_later_step_for_such_a_parent_is_skipped():
    machine = Machine(f"{APP}, stop: [TERM, 2s, 'parent:USR1', 5s, KILL]")
    master, workers = machine.server(2, rss=150 * MIB, drains_in=inf)
    master.permitted = False
    machine.run(30)
    assert [timeline(worker) for worker in workers] == [[("TERM", 0), ("KILL", 7)]] * 2
    assert not machine.said("may not signal worker")


@pytest.mark.parametrize("at_once", [1, 2])
def test_a_refused_reload_is_not_taken_for_one_under_way(at_once):
    machine = Machine(f"runtime: granian, max_rss: 100MiB, max_unavailable: {at_once}, stop: ['parent:HUP', 5s, KILL]")
    master = machine.spawn("granian app:app", age=101, permitted=False)
    for _ in range(3):
        machine.fork(master, age=100, rss=150 * MIB, report=Report(1, ready=True, adapter="granian"))
    assert machine.run(60).signalled == []
    assert machine.holds() == {"permission"}


@pytest.mark.parametrize("runtime", ["granian", "hypercorn"])
@pytest.mark.parametrize(("hard_rss", "signals"), [("off", []), ("300MiB", ["KILL"])])
def test_where_a_kill_ends_the_server_only_a_hard_limit_cuts_a_runaways_reload_short(runtime, hard_rss, signals):
    machine = Machine(f"runtime: {runtime}, max_rss: 100MiB, hard_rss: {hard_rss}")
    master = machine.spawn(f"{runtime} app:app", age=101, drains_in=inf)
    worker = machine.spawn("python -c spawn_main() --multiprocessing-fork", parent=master, age=100, rss=210 * MIB)
    machine.leak(worker, 12 * MIB)
    machine.run(25)
    assert (master.signals, worker.signals) == (["HUP"], signals)


def test_a_worker_that_a_reload_starts_within_one_clock_tick_gets_a_reload_of_its_own():
    machine = Machine("runtime: granian, max_rss: 100MiB")
    master = machine.spawn("granian app:app", age=101, drains_in=inf)
    workers = [machine.fork(master, age=100, rss=210 * MIB)]

    def reload(*_):
        machine.exit(workers[-1])
        workers.append(machine.fork(master, age=0.009))  # as its rounded start time reads

    machine.on_signal = reload
    machine.run(20)
    workers[-1].rss = 210 * MIB
    assert (machine.run(60).signalled, master.signals) == ([master], ["HUP", "HUP"])
