"""Recycles that buy nothing stop, and those that do go on. Here for a worker's own limits, and a pool's size."""

import pytest

from harness.boxed_app import App, BoxedApp
from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.readings import Report

APP = "match: {cmdline: ^app}"


def served(app, rules):
    box = BoxedApp(app, f"{APP}, {rules}")
    box.ceiling = None
    return box


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize("rule", ["max_rss", "max_pss", "max_uss", "hard_rss"])
def test_a_warm_up_past_the_limit_is_held_with_its_size_and_the_limit_to_set(rule, reports):
    box = served(App(workers=2, fresh=40, warm=90, reports=reports), f"{rule}: 100MiB, boot_time: 100ms").run(200)
    assert len(box.recycles) <= 5
    assert f"130 MiB, above {rule} 100 MiB. Raise it to 160 MiB" in box.pool().holds["futile"]


@pytest.mark.parametrize("rule", ["max_pool_memory", "hard_pool_memory"])
def test_a_pool_that_warms_up_past_its_size_is_held(rule):
    box = served(App(workers=4, fresh=40, warm=90), f"{rule}: 400MiB").run(200)
    assert len(box.recycles) <= 8
    assert f"130 MiB each. Raise {rule} to 630 MiB" in box.pool().holds["futile"]


def test_a_peak_in_every_request_is_held_too():
    box = served(App(workers=1, fresh=40, peak=90), "max_rss: 100MiB").run(200)
    assert len(box.recycles) == 3
    assert box.said("130 MiB, above max_rss")


def test_a_model_that_the_first_request_loads_gets_loaded_though_it_is_a_runaway():
    machine = Machine(f"{APP}, max_rss: 150MiB")
    loaded = []

    def start():
        worker = machine.spawn("app", report=Report(0, ready=True, busy=0), drains_in=60, on_exit=start)
        machine.after(0.5, lambda: machine.report(worker, busy=1, since=machine.now))
        for tenth in range(1, 51):
            machine.after(0.5 + tenth / 10, lambda size=tenth * 10 * MIB: setattr(worker, "rss", size))
        for jobs in range(1, 9):
            machine.after(5 + jobs, lambda jobs=jobs: machine.report(worker, busy=0, jobs=jobs))
        machine.after(6, lambda: loaded.append(worker.alive))

    start()
    machine.run(200)
    assert loaded == [False, False, False, True]
    assert machine.said("new workers start at 10 MiB and warm up to 500 MiB, above max_rss 150 MiB. Raise it to 600")


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize("leak", [2, 20, 200])
def test_a_leak_is_never_held_and_only_one_look_at_it_is_late(leak, reports):
    box = served(App(workers=1, fresh=40, leak=leak, reports=reports), "max_rss: 100MiB, boot_time: 100ms")
    box.run({2: 150, 20: 25, 200: 6}[leak])
    sizes = sorted(worker.rss / MIB for worker in box.signalled)
    assert len(sizes) > 3 and sizes[-2] <= 100 + leak / 5 and sizes[-1] <= 175 + leak / 5
    assert box.said("holding recycles") == []


@pytest.mark.parametrize("leak", [20, 50])
@pytest.mark.parametrize("rule", ["max_pss", "max_uss"])
def test_a_leak_does_not_look_level_between_two_costly_readings(rule, leak):
    box = served(App(workers=2, fresh=50, leak=leak), f"{rule}: 150MiB").run(70)
    assert box.said("do not level off") and not box.said("holding recycles")


def test_workers_that_were_there_first_are_all_recycled_however_young():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    _, workers = machine.server(6, age=1, rss=120 * MIB)
    assert machine.run(30).signalled == workers


def test_a_worker_that_grows_once_in_a_long_life_is_recycled_every_time():
    box = served(App(workers=1), "max_rss: 100MiB")
    for _ in range(6):
        box.run(70).servers[0].workers[0].rss = 150 * MIB
    assert len(box.run(2).recycles) == 6


def test_a_warm_size_is_forgotten_once_a_worker_has_worked_for_long_below_the_limit():
    box = served(App(workers=1, fresh=40, warm=90), "max_rss: 100MiB").run(30)
    assert box.holds() == {"futile"}
    box.servers[0].app = App(workers=1, fresh=40, leak=0.5)
    box.exit(box.servers[0].workers[0])
    box.run(350)
    assert [round(worker.rss / MIB) for worker in box.signalled[-2:]] == [143, 100]


def test_a_trial_ends_before_the_cgroup_is_full():
    box = BoxedApp(App(workers=1, fresh=100, leak=100), f"{APP}, max_rss: 700MiB").run(60)
    assert box.said("do not level off")
    assert box.peak < 1000 * MIB


def test_a_warm_size_survives_a_restart():
    box = served(App(workers=2, fresh=40, warm=90), "max_rss: 100MiB").run(100)
    before = len(box.recycles)
    box.restart_watchdog()
    assert (len(box.run(30).recycles), box.holds()) == (before, {"futile"})
