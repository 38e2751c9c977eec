"""Who pays for a cgroup's use, and when nobody does. guest_tests/ has such apps on a real kernel."""

from dataclasses import replace
from math import inf

import pytest

from harness.boxed_app import CEILING, App, BoxedApp, Served
from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.messages.readings import SMAPS, WRITES_FILES, Report, Smaps

LEAKY = App(workers=2, leak=30)


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize(
    "app",
    [
        App(workers=1, fresh=100, warm=800, warms_in=3),
        App(workers=2, fresh=20, warm=430, warms_in=0.1),
        App(workers=4, fresh=100, warm=122, warms_in=20),
        App(workers=4, fresh=220, peak=80),
        App(workers=8, fresh=40, warm=72, warms_in=2, peak=60),
    ],
    ids=str,
)
def test_an_app_that_rests_above_the_limit_is_held_after_a_few_recycles(app, reports):
    box = BoxedApp(replace(app, reports=reports)).run(70)
    assert len(box.recycles) <= 2 * app.workers
    assert (box.kills, box.holds()) == ([], {"futile"})
    assert "Raise the cgroup's limit to 1." in box.pool().holds["futile"]


@pytest.mark.parametrize(("lasts", "reports"), [(0.2, True), (0.2, False), (5, True)])
def test_nobody_is_recycled_for_a_passing_peak(lasts, reports):
    box = BoxedApp(App(fresh=195, peak=190, peak_lasts=lasts, reports=reports)).run(40)
    assert box.peak > 0.96 * CEILING
    assert (box.signalled, box.holds()) == ([], set())


@pytest.mark.parametrize(("swap", "is_recycled"), [(500 * MIB, False), (0, True)], ids=["swap", "no swap"])
def test_workers_that_grow_make_room_for_a_peak_only_where_it_could_end_in_a_kill(swap, is_recycled):
    box = BoxedApp(App(fresh=100, warm=100, warms_in=15, peak=190, peak_lasts=1))
    box.swap = swap
    assert bool(box.run(40).recycles) == is_recycled


@pytest.mark.parametrize("reports", [True, False])
def test_a_leak_beside_peaks_is_recycled_before_it_rests_in_swap(reports):
    box = BoxedApp(App(fresh=100, leak=30, peak=190, peak_lasts=1, reports=reports))
    box.swap = 500 * MIB
    assert box.run(70).recycles and box.peak < CEILING + 190 * MIB


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize(("workers", "leak"), [(1, 30), (2, 100), (8, 10), (8, 100)])
def test_a_leak_is_recycled_in_time_though_one_worker_is_watched(workers, leak, reports):
    box = BoxedApp(App(workers, fresh=300 / workers, leak=leak, reports=reports)).run(70)
    assert box.recycles and box.peak < CEILING
    assert (box.kills, box.said("holding recycles")) == ([], [])


def test_no_worker_is_watched_while_the_one_that_leaked_most_still_drains():
    box = BoxedApp(App(workers=2, leak=20)).run(2)
    slow = box.servers[0].workers[0]
    slow.rss, slow.drains_in = 780 * MIB, 30
    assert box.run(25).peak < 0.92 * CEILING
    assert not box.said("levels off")


def with_costly_exits(box, mebibytes):
    """Its workers share a heap, of which each would copy this much as it exits."""
    for worker in box.servers[0].workers:
        worker.figures[SMAPS] = lambda one=worker: Smaps(0, one.rss, 0, one.rss, shared_dirty=2 * mebibytes * MIB)
    return box


def test_a_trial_ends_while_there_is_still_room_for_an_exit():
    box = BoxedApp(App(workers=1, fresh=600, leak=20))
    while not box.said("do not level off"):
        with_costly_exits(box, 90).run(0.1)
    assert box.peak < CEILING - 90 * MIB


def test_a_fast_leak_does_not_wait_a_second_for_a_job_to_end():
    box = BoxedApp(App(workers=2, fresh=200, leak=100)).run(1)
    box.servers[0].workers[0].rss += 100 * MIB
    while box.used < 840 * MIB:
        with_costly_exits(box, 60).run(0.1)
    slow = box.servers[0].workers[0]
    slow.drains_in = 30
    box.report(slow, busy=1, since=box.now)
    assert box.run(3).peak < CEILING - 60 * MIB


def test_a_leak_on_top_of_a_warm_size_is_recycled():
    box = BoxedApp(App(fresh=20, warm=200)).run(30)
    assert box.holds() == {"futile"}
    before, box.servers[0].app = len(box.recycles), App(fresh=20, warm=200, leak=2)
    assert len(box.run(150).recycles) > before
    assert (box.kills, box.peak < 0.96 * CEILING) == ([], True)


def test_workers_that_have_not_grown_do_not_pay_for_a_stranger():
    box = BoxedApp(App(fresh=20, warm=40)).run(10)
    for _ in range(75):
        box.run(0.2).stranger += 10 * MIB
    assert box.run(5).peak > 0.99 * CEILING
    assert box.signalled == []
    assert "(java) holds 750 MiB" in box.pool().holds["memory_elsewhere"]


TWO_POOLS = """
    leaky: {match: {cmdline: ^app}, max_pool_memory: 85%%}
    other: {match: {cmdline: ^api}, max_pool_memory: 85%%, %s}
"""


def test_of_two_pools_under_one_ceiling_only_the_one_that_leaks_pays():
    box = BoxedApp(LEAKY, TWO_POOLS % "")
    box.servers.append(healthy := Served(box, App(fresh=60, warm=60), "api"))
    workers = healthy.workers
    assert len(box.run(60).recycles) > 3 and box.peak < CEILING
    assert healthy.workers == workers


def test_a_pool_that_only_observes_does_not_keep_another_waiting():
    box = BoxedApp(LEAKY, TWO_POOLS % "mode: observe")
    box.servers.append(observed := Served(box, App(workers=1), "api"))
    box.run(2)
    observed.workers[0].rss += 500 * MIB
    assert box.run(40).recycles and box.peak < CEILING


def stuck_in_a_growing_job(box, to):
    [worker] = box.run(2).servers[0].workers
    worker.drains_in = inf
    box.report(worker, busy=1, since=box.now)
    while box.used < to * CEILING and worker.alive:
        worker.rss += 5 * MIB
        box.run(0.05)
    return "KILL" in worker.signals


@pytest.mark.parametrize(
    ("to", "swap", "is_killed"),
    [(0.975, 0, False), (0.995, 0, True), (1.1, 500 * MIB, False), (1.1, None, False)],
    ids=["short of the kill line", "at the kill line", "swap is left", "only throttled"],
)
def test_the_backstop_kills_only_where_the_kernel_would(to, swap, is_killed):
    box = BoxedApp(App(workers=1, fresh=600))
    box.swap = swap
    assert stuck_in_a_growing_job(box, to) == is_killed


@pytest.mark.parametrize("before", [None, 3 * CEILING])
def test_a_limit_that_is_added_or_lowered_is_applied_within_seconds(before):
    box = BoxedApp(App(workers=2))
    box.ceiling = before
    box.run(5).servers[0].workers[0].rss = 900 * MIB
    box.run(30).ceiling = CEILING
    assert len(box.run(5).recycles) == 1


def test_workers_that_crash_as_they_boot_suspend_no_limit():
    box = BoxedApp(LEAKY)

    def crash_again():
        crasher = box.fork(box.servers[0].master, report=Report(0, ready=False), on_exit=crash_again)
        crasher.signals = ["it takes no requests"]
        box.after(3, lambda: box.exit(crasher))

    crash_again()
    assert box.run(90).peak < CEILING
    assert box.kills == []


def tight(rules, used):
    machine = Machine(f"match: {{cmdline: app}}, {rules}")
    machine.used = used * MIB
    machine.containment = lambda fake: Containment("/box", (Cgroup("/box", CEILING, machine.used),), 9 * CEILING)
    return machine


def test_a_recycle_waits_for_room_for_what_the_exit_would_copy():
    machine = tight("max_age: 1m", used=900)
    machine.server(2, rss=500 * MIB, figures={SMAPS: Smaps(0, 100 * MIB, 0, 500 * MIB, shared_dirty=400 * MIB)})
    assert (machine.run(20).signalled, machine.holds()) == ([], {"no_room"})
    machine.used = 700 * MIB
    assert machine.run(3).signalled


@pytest.mark.parametrize("writes_files", [True, False])
def test_an_adapter_makes_the_exit_cheap_unless_a_file_may_have_to_be_flushed(writes_files):
    machine, smaps = tight("max_age: 1m", used=900), Smaps(0, 100 * MIB, 0, 500 * MIB, shared_dirty=400 * MIB)
    for worker in machine.server(2, rss=500 * MIB, figures={SMAPS: smaps, WRITES_FILES: writes_files})[1]:
        machine.report(worker, asks="drain:50:TERM")
    assert (not machine.run(20).recycles) == writes_files == (machine.holds() == {"no_room"})


def test_a_recycle_waits_for_room_for_the_peak_of_a_boot():
    machine = tight("max_age: 20s", used=900)
    worker = machine.spawn("app", rss=500 * MIB)
    machine.run(2)
    worker.rss = 300 * MIB
    assert (machine.run(30).signalled, machine.holds()) == ([], {"no_room"})


def test_a_leak_does_not_wait_for_room():
    machine = tight("max_rss: 400MiB", used=900)
    figures = {SMAPS: Smaps(0, 100 * MIB, 0, 500 * MIB, shared_dirty=400 * MIB)}
    _, [worker] = machine.server(1, rss=410 * MIB, figures=figures)
    machine.leak(worker, 5 * MIB)
    assert machine.run(12).signalled == [worker]


def over_the_limit_by_a_stranger():
    """Two workers of 200 MiB, half of it mapped file pages, which a later stranger takes past the limit."""
    machine = tight("max_pool_memory: 85%", used=700)
    _, workers = machine.server(2, rss=200 * MIB)
    for worker in workers:
        worker.mapped = 100 * MIB
        worker.figures[SMAPS] = lambda one=worker: Smaps(0, one.rss, 0, one.rss, clean=one.mapped, mapped=one.mapped)
    return machine.run(40), workers


def test_file_pages_that_the_kernel_drops_do_not_make_a_worker_look_grown():
    machine, workers = over_the_limit_by_a_stranger()
    for worker in workers:
        worker.rss, worker.mapped = 110 * MIB, 10 * MIB
    machine.run(5).used = 900 * MIB
    assert not machine.run(10).signalled


def test_a_fork_that_no_scan_found_does_not_make_a_worker_look_grown():
    machine, [worker, _] = over_the_limit_by_a_stranger()
    machine.used = 900 * MIB
    alone, worker.figures[SMAPS] = worker.figures[SMAPS], Smaps(0, 0, 0, worker.rss, mapped=100 * MIB)
    machine.run(3)
    worker.figures[SMAPS] = alone
    assert not machine.run(10).signalled


def test_a_reading_that_missed_a_mapping_does_not_make_a_worker_look_grown():
    machine = tight("max_pool_memory: 85%", used=700)
    _, [worker] = machine.server(1, rss=400 * MIB, figures={SMAPS: Smaps(0, 100 * MIB, 0, 400 * MIB)})
    machine.run(40).used = 900 * MIB
    worker.figures[SMAPS] = Smaps(0, 100 * MIB, 0, 150 * MIB)
    assert not machine.run(10).signalled


def test_a_reading_that_missed_a_mapping_is_not_believed_once_a_peak_of_that_size_has_ended():
    machine = tight("max_pool_memory: 85%", used=700)
    _, [worker] = machine.server(1, rss=400 * MIB, figures={SMAPS: Smaps(0, 100 * MIB, 0, 400 * MIB)})
    machine.run(40).report(worker, busy=1, since=machine.now)
    worker.rss, worker.figures[SMAPS], machine.used = 600 * MIB, Smaps(0, 300 * MIB, 0, 400 * MIB), 900 * MIB
    machine.run(3).report(worker, jobs=3, busy=0)
    worker.rss, worker.figures[SMAPS] = 400 * MIB, Smaps(0, 100 * MIB, 0, 400 * MIB)
    assert not machine.run(10).signalled


def test_a_peak_that_is_read_in_the_moment_in_which_its_job_begins_is_no_growth():
    box = BoxedApp(App(workers=2, fresh=430, peak=100, peak_lasts=1)).run(20)
    server = box.servers[0]
    server.app = replace(server.app, peak=0)
    [worker, _] = box.run(2).servers[0].workers
    before = len(box.recycles)
    box.report(worker, busy=1, since=box.now + 0.3)  # the step's clock was read before the job began
    worker.rss += 100 * MIB
    assert len(box.run(5).recycles) == before


def test_a_reading_that_missed_a_mapping_does_not_make_the_peak_of_a_forked_job_look_larger():
    machine = tight("max_pool_memory: 85%", used=700)
    _, [worker] = machine.server(1, rss=400 * MIB, figures={SMAPS: Smaps(0, 100 * MIB, 0, 400 * MIB)})
    machine.run(40).report(worker, busy=1, since=machine.now)
    job = machine.fork(worker, rss=450 * MIB, figures={SMAPS: Smaps(0, 50 * MIB, 0, 250 * MIB)})
    machine.used = 900 * MIB
    machine.run(5).exit(job)
    machine.run(2)
    [pool] = machine.policy.pools.values()
    assert pool.verdict.largest_peak == 50 * MIB


def test_a_peak_that_has_only_just_ended_is_not_counted_twice():
    box = BoxedApp(App(workers=2, fresh=300, warm=145, warms_in=8)).run(2)

    def peak():
        worker = box.servers[0].workers[0]
        box.report(worker, busy=1, since=box.now)
        worker.rss += 75 * MIB
        box.run(1).report(worker, busy=0)
        worker.rss -= 75 * MIB
        box.stranger = 75 * MIB  # the kernel takes a moment to uncharge what a job's process had
        box.run(0.2).stranger = 0

    peak()
    while not (box.said("levels off") and box.used > 880 * MIB):
        box.run(0.1)
    peak()
    assert not box.run(30).said("do not level off")
    assert box.holds() == {"futile"}


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize(("fresh", "peak"), [(127, 40), (122, 80)])
def test_the_first_peak_is_taken_for_a_leak_only_until_it_has_passed(fresh, peak, reports):
    app = App(workers=4, fresh=fresh, warm=100, warms_in=0.4, reports=reports)
    box = BoxedApp(app).run(2.5 if reports else 3.5)
    box.servers[0].app = replace(app, peak=peak)
    assert box.run(10).said("do not level off"), "the peak missed the trial"
    before = len(box.recycles)
    assert (len(box.run(20).recycles), box.holds()) == (before, {"futile"})


@pytest.mark.parametrize("shared", [10, 400])
def test_even_a_cheap_exit_waits_for_a_few_megabytes(shared):
    machine, smaps = tight("max_age: 1m", used=992), Smaps(0, 100 * MIB, 0, 500 * MIB, shared_dirty=shared * MIB)
    for worker in machine.server(2, rss=500 * MIB, figures={SMAPS: smaps, WRITES_FILES: False})[1]:
        machine.report(worker, asks="drain:50:TERM")
    assert (machine.run(20).recycles, machine.holds()) == ([], {"no_room"})


def test_a_little_growth_does_not_pay_for_a_peak_that_shows_in_no_worker():
    machine, workers = over_the_limit_by_a_stranger()
    for worker in workers:
        worker.rss += 15 * MIB
    machine.run(2).used = 970 * MIB
    assert not machine.run(3).signalled


def test_a_peak_that_shows_in_no_worker_does_not_undo_a_warm_size():
    box = BoxedApp(App(fresh=20, warm=200, warms_in=20)).run(100)
    assert box.holds() == {"futile"}
    before, box.stranger = len(box.recycles), 90 * MIB
    box.run(2).stranger = 0
    assert len(box.run(10).recycles) == before


def signalled_by_the_end_of_a_peak(box, worker, mebibytes):
    box.report(worker, busy=1, since=box.now)
    worker.rss += mebibytes * MIB
    signalled = list(box.run(1.5).signalled)
    worker.rss -= mebibytes * MIB
    box.report(worker, busy=0)
    return signalled


@pytest.mark.parametrize(("exit_copies", "goes_during_the_peak"), [(60, False), (10, True)])
def test_a_recycle_waits_for_the_end_of_a_peak_if_its_exit_does_not_fit_beside_it(exit_copies, goes_during_the_peak):
    box = BoxedApp(App(workers=4, fresh=170)).run(2)
    large, *others = box.servers[0].workers
    large.drains_in = 30
    with_costly_exits(box, exit_copies).run(3)
    assert not signalled_by_the_end_of_a_peak(box, large, 120)
    for _ in range(10):
        for worker in others:
            worker.rss += 5 * MIB
        box.run(0.3)
    assert bool(signalled_by_the_end_of_a_peak(box, large, 120)) == goes_during_the_peak
    for worker in others:
        worker.rss += 15 * MIB
    assert box.run(3).recycles


def test_no_more_workers_go_during_a_peak_than_there_is_room_for_even_if_they_seem_busy():
    box = with_costly_exits(BoxedApp(App(workers=4, fresh=150)).run(2), 60).run(3)
    large, *others = box.servers[0].workers
    signalled_by_the_end_of_a_peak(box, large, 200)
    for _ in range(10):
        for worker in others:
            worker.rss += 4 * MIB
        box.run(0.3)
    for worker in others:
        worker.drains_in = 30
        box.report(worker, busy=1, since=box.now - 2)
    assert len(signalled_by_the_end_of_a_peak(box, large, 200)) == 1
