"""A rule that cannot be judged for long is reported, whatever the cause."""

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.events import Blind
from watchdog_sidecar.messages.readings import CGROUP, FDS, SMAPS, Report, Smaps
from watchdog_sidecar.report.metrics import Metrics
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.status import Status
from watchdog_sidecar.report.status_text import show_status

APP = "match: {cmdline: app}"


@pytest.mark.parametrize(
    ("rule", "reason", "traits"),
    [
        ("max_rss: 1GiB", "rss", {"rss": None}),
        ("max_rss: 50%", "rss", {"figures": {CGROUP: None}}),
        ("max_pool_memory: 85%", "pool_memory", {"figures": {CGROUP: None}}),
        ("max_pss: 1MiB", "pss", {"figures": {SMAPS: None}}),
        ("max_pool_memory: 1MiB", "pool_memory", {"figures": {SMAPS: None}}),
        ("max_jobs: 5", "jobs", {}),
        ("max_time_without_job: 1m", "no_jobs", {}),
        ("max_job_time: 1m", "job_time", {}),
        ("max_job_time: 1m", "job_time", {"report": Report(0, busy=1, since=5.0)}),
        ("max_growth: 2x", "growth", {"report": Report(0, ready=False)}),
        ("max_rss: 1GiB", "match", {"reads": "hang"}),
    ],
)
def test_it_shows_in_the_log_the_metrics_and_the_status(rule, reason, traits):
    machine = Machine(f"{APP}, {rule}")
    machine.spawn("app", age=20, **traits)
    assert machine.run(15).pool().blind == {}
    machine.run(60)
    [event] = [event for event in machine.events if isinstance(event, Blind)]
    assert event.reason == reason
    page = Metrics(machine.config, lambda: 0).render(machine.loop.snapshot("none")).decode()
    assert f'watchdog_rule_blind{{pool="p",reason="{reason}"}} 1.0' in page
    status = Status(lambda: machine.loop.snapshot("workers"), RecentRecycles([], print)).describe()
    assert f"  {event.message}" in show_status(status, everything=False)


@pytest.mark.parametrize("reads", ["fail", "hang", "lost"])
@pytest.mark.parametrize(("rule", "reason"), [("max_fds: 9", "fds"), ("max_pool_memory: 15MiB", "pool_memory")])
def test_it_begins_with_reads_that_go_wrong_and_ends_with_them(rule, reason, reads):
    machine = Machine(f"{APP}, {rule}")
    _, [worker] = machine.server(1, figures={FDS: 3})
    worker.figures[SMAPS] = Smaps(MIB, 0, 0, 10 * MIB)
    assert machine.run(30).pool().blind == {}
    worker.reads = reads
    assert set(machine.run(30).pool().blind) == {reason}
    worker.reads = 0
    assert machine.run(10).pool().blind == {}
    assert machine.signalled == []


def test_workers_that_come_and_go_quickly_do_not_hide_it():
    machine = Machine(f"{APP}, max_jobs: 5")
    for _ in range(10):
        worker = machine.spawn("app")
        machine.run(5).exit(worker)
        machine.run(1.5)
    assert len(machine.said("blind: max_jobs")) == 1


def test_workers_that_are_always_booting_somewhere_do_not_raise_it():
    machine = Machine(f"{APP}, max_growth: 3x, max_age: 30s, max_unavailable: 2")
    machine.server(10, boots_in=5)
    assert len(machine.run(200).recycles) > 20
    assert not machine.said("blind")


def test_a_regex_that_takes_too_long_signals_nobody_and_stalls_nothing():
    machine = Machine("match: {cmdline: '^app$|^(a|aa|a?a)+b$'}, hard_rss: 100MiB")
    bystander = machine.spawn("a" * 200 + "bc", rss=999 * MIB)
    worker = machine.spawn("app", rss=999 * MIB)
    assert machine.run(30).signalled == [worker]
    assert f"too long on process {bystander.pid}" in machine.pool().blind["match"]
    machine.exit(bystander)
    assert machine.run(2).pool().blind == {}


def test_no_process_is_missed_when_the_first_scan_comes_in_parts():
    machine = Machine("match: {cmdline: app}, max_rss: 100MiB")
    machine.watchdog.reads = 0.7
    _, [worker] = machine.server(1, rss=150 * MIB)
    assert machine.run(3).signalled == [worker]
