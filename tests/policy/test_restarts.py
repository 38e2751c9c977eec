"""What the watchdog has learnt survives its restart."""

import json
from math import inf

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.events import Worked
from watchdog_sidecar.messages.readings import Report

APP = "match: {cmdline: app}"


def restart(machine, times, every):
    for _ in range(times):
        machine.run(every).restart_watchdog()
    return machine.run(every)


def test_a_pool_that_nothing_refills_loses_one_worker_and_not_one_for_each_restart():
    machine = Machine(f"{APP}, max_age: 1m")
    master, _ = machine.server(5, respawn_in=inf)
    assert len(restart(machine, 10, 2).signalled) == 1
    assert machine.holds() == {"no_replacement"}
    machine.restart_watchdog()
    machine.fork(master)
    assert len(machine.run(11).signalled) == 2


def test_growth_is_still_counted_from_the_fresh_size():
    machine = Machine(f"{APP}, max_growth: 3x")
    _, [worker] = machine.server(1, rss=100 * MIB)
    for megabytes in (180, 280):
        machine.run(5)
        worker.rss = megabytes * MIB
        restart(machine, 1, 2)
    assert machine.recycles == []
    worker.rss = 300 * MIB
    assert machine.run(2).recycles == [(worker.pid, "growth")]


def test_a_back_off_goes_on():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    machine.server(1, rss=120 * MIB, fresh={"rss": 120 * MIB})
    assert len(restart(machine, 5, 8).recycles) == 3
    assert machine.holds() == {"futile"}


def test_the_state_of_another_boot_is_not_used():
    machine = Machine(f"{APP}, max_age: 1m")
    machine.server(5, respawn_in=inf)
    machine.run(2)
    machine.saved = json.dumps({**json.loads(machine.saved), "boot_id": "earlier"})
    machine.restart_watchdog()
    assert len(machine.run(2).signalled) == 2


def test_only_the_jobs_from_before_the_watchdog_began_are_left_out_of_the_count():
    machine = Machine(f"{APP}, max_age: 1h")
    machine.spawn("app", age=5, report=Report(100))
    machine.now += 0.5  # so that the next look comes within one interval
    machine.restart_watchdog()
    machine.run(0.002)
    machine.spawn("app", age=0.009, report=Report(3))  # it starts now, but start times are rounded down to a tick
    machine.run(3)
    assert sum(event.jobs for event in machine.events if isinstance(event, Worked)) == 3
