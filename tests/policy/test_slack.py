"""Far from its limits, a busy worker's changes reach the policy late. No decision and no count may suffer from that."""

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.events import Worked


class Busy:
    """A worker that is always in a job, and does `a_second` of them while `is_stuck` is not set."""

    def __init__(self, rules, a_second=5):
        self.machine = Machine(f"match: {{cmdline: app}}, {rules}")
        _, [self.worker] = self.machine.server(1, rss=90 * MIB)
        self.a_second, self.is_stuck = a_second, False
        self._work()
        self.machine.run(5.1)

    def _work(self):
        machine, worker = self.machine, self.worker
        if not (self.is_stuck or worker.signals):
            machine.report(worker, jobs=worker.report.jobs + 1, busy=1, since=machine.now, job="short")
        machine.after(1 / self.a_second, self._work)

    @property
    def view(self):
        return self.machine.view(self.worker)


@pytest.mark.parametrize("rules", ["max_rss: 100MiB", "max_rss: 1GiB, max_jobs: 100000", "max_pool_memory: 4GiB"])
def test_small_changes_wait_for_a_client(rules):
    busy = Busy(rules)
    before = busy.view
    busy.worker.rss += 4096
    busy.machine.run(5)
    assert (busy.view.rss, busy.view.report.jobs) == (before.rss, before.report.jobs)
    busy.machine.catch_up()
    assert (busy.view.rss, busy.view.report.jobs) == (busy.worker.rss, busy.worker.report.jobs)


def test_without_a_client_every_job_is_counted_within_20_seconds():
    busy = Busy("max_rss: 1GiB")
    counted_before, done_before = _counted(busy.machine.catch_up()), busy.worker.report.jobs
    busy.machine.run(30)
    done = busy.worker.report.jobs - done_before
    assert done <= _counted(busy.machine.run(21)) - counted_before <= done + 21 * busy.a_second


def _counted(machine):
    return sum(event.jobs for event in machine.events if isinstance(event, Worked))


@pytest.mark.parametrize(("rules", "limit"), [("max_rss: 100MiB", 100 * MIB), ("max_growth: 1.1x", 99 * MIB)])
def test_a_limit_that_is_reached_in_small_steps_is_seen_at_once(rules, limit):
    busy = Busy(rules)
    while busy.worker.rss < limit - 65536:
        busy.worker.rss += 65536
        assert not busy.machine.run(0.1).signalled
    busy.worker.rss = limit + 4096
    assert busy.machine.run(0.4).signalled


@pytest.mark.parametrize("later_a_second", [5, 500])
def test_max_jobs_is_as_exact_as_ever(later_a_second):
    busy = Busy("max_jobs: 2000")
    busy.a_second = later_a_second
    while not busy.worker.signals:
        busy.machine.run(1)
    assert 2000 <= busy.worker.report.jobs <= 2020


def test_a_job_that_lasts_is_seen_and_so_is_its_end():
    busy = Busy("max_rss: 1GiB")
    busy.is_stuck = True
    busy.machine.run(3)
    assert busy.view.report.since == pytest.approx(busy.worker.report.since, abs=0.01)
    busy.is_stuck = False
    busy.machine.run(1.5)
    assert busy.view.job_seconds < 1.5


def test_short_jobs_do_not_seem_long_for_being_told_late():
    busy = Busy("max_rss: 1GiB")
    busy.machine.run(65)
    busy.is_stuck = True
    busy.machine.run(12)
    assert busy.view.may_hang


def test_a_drain_that_nobody_asked_for_is_seen_at_the_next_look():
    busy = Busy("max_rss: 1GiB")
    busy.machine.report(busy.worker, draining=True)
    busy.machine.run(1.1)
    assert busy.view.leaving
