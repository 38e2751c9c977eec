"""Surges that come to nothing. tests/runtimes/test_web_surge.py has the others, with real servers."""

from math import inf

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.readings import Report

GUNICORN = "runtime: gunicorn, max_rss: 100MiB"


def lone_offender(machine):
    """Its master never forks a spare."""
    master = machine.spawn("gunicorn: master [app]", age=101, drains_in=inf)
    report = Report(0, ready=True, busy=1, adapter="gunicorn")
    worker = machine.spawn("gunicorn: worker [app]", parent=master, forked=True, age=100, rss=150 * MIB, report=report)
    return master, worker


def test_a_lone_worker_goes_without_a_spare_where_its_master_may_not_be_signalled():
    machine = Machine(GUNICORN)
    master, worker = lone_offender(machine)
    master.permitted = False
    assert machine.run(3).signalled == [worker]


def test_a_spare_that_must_be_had_is_held_for_the_permission():
    machine = Machine(f"{GUNICORN}, surge: true")
    master, _ = lone_offender(machine)
    master.permitted = False
    assert "may not signal the master" in machine.run(30).pool().holds["surge"]
    assert machine.signalled == []


def test_a_spare_that_never_comes_is_given_up_and_tried_again():
    machine = Machine(GUNICORN)
    master, _ = lone_offender(machine)
    machine.run(400)
    assert master.signals == ["TTIN", "TTOU", "TTIN"]
