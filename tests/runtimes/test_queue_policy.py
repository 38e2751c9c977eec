"""The corners of job limits and of queue roles, in virtual time."""

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.readings import Report
from watchdog_sidecar.runtimes.model import Role


def resque(settings, *, worker_rss, job_rss, name="Mail"):
    """A worker that became ready at 50 MiB, and the process of its job."""
    machine = Machine(f"runtime: resque, {settings}")
    idle = Report(0, busy=0, ready=True, adapter="resque")
    worker = machine.spawn("resque-3.0.0: Waiting for work", age=100, rss=50 * MIB, report=idle, drains_in=1e6)
    machine.run(2)
    worker.rss = worker_rss * MIB
    machine.report(worker, busy=1, since=machine.now, job=name)
    job = machine.spawn("resque-3.0.0: Processing work since 1 [X]", parent=worker, forked=True, rss=job_rss * MIB)
    return machine, job


@pytest.mark.parametrize(
    ("settings", "worker_rss", "largest_spared"),
    [
        ("max_rss: 300MiB", 250, 600),
        ("max_rss: 300MiB", 400, 700),
        ("max_rss: 300MiB, max_job_rss: 500MiB", 400, 600),
        ("max_job_rss: 500MiB", 50, 500),
        ("max_job_rss: 500MiB", 495, 945),
        ("max_rss: 300MiB, max_job_rss: 200MiB", 195, 345),
        ("max_job_rss: 40MiB", 50, 90),
    ],
)
def test_what_a_worker_has_leaked_does_not_count_against_its_job(settings, worker_rss, largest_spared):
    machine, job = resque(settings, worker_rss=worker_rss, job_rss=largest_spared)
    machine.run(5)
    assert job.signals == []
    job.rss += MIB
    machine.run(2)
    assert job.signals == ["KILL"]


def test_the_default_job_limit_keeps_the_patience_of_the_workers_rule():
    machine, job = resque("max_rss: {limit: 100MiB, for: 1m}", worker_rss=50, job_rss=300)
    assert machine.run(55).signalled == []
    assert machine.run(10).signalled == [job]


def test_a_name_too_long_for_the_report_still_has_its_limit():
    name = "Shop::" * 20 + "ReportJob"
    limits = f"max_job_time: 1m, jobs: {{'{name}': {{max_job_time: 1h}}}}"
    machine, job = resque(limits, worker_rss=50, job_rss=50, name=name[:80])
    assert machine.run(3590).signalled == []
    assert machine.run(20).signalled == [job]


@pytest.mark.parametrize(
    ("runtime", "cmdline", "role"),
    [
        ("resque", "/srv/vendor/bin/rake environment resque:work", Role.WORKER),
        ("resque", "ruby bin/rails resque:work QUEUE=mail", Role.WORKER),
        ("resque", "mail-resque-1.27.4: Paused", Role.WORKER),
        ("resque", "rake resque:workers", None),
        ("resque", "resque-scheduler-4.10.2[production]: Schedules Loaded", None),
        ("resque", "resque-pool-master[shop]: managing [12, 13]", None),
        ("resque", "sh -c rake resque:work", None),
        ("rq", "python3 -m rq.cli worker high", Role.WORKER),
        ("rq", "/venv/bin/python /venv/bin/rq worker worker-pool", Role.WORKER),
        ("rq", "python manage.py rqworker default", Role.WORKER),
        ("rq", "python /srv/manage.py rqworker-pool default", Role.MASTER),
        ("rq", "python /venv/bin/rq info", None),
        ("celery", "python -m celery -A shop worker", Role.MASTER),
        ("celery", "python /venv/bin/celery -A worker worker -P gevent", Role.WORKER),
        ("celery", "python /venv/bin/celery -A worker beat", None),
        ("celery", "[celeryd: celery@vm:MainProcess] -active- (-A shop worker --pool threads)", Role.WORKER),
    ],
)
def test_commands_as_they_are_typed(runtime, cmdline, role):
    machine = Machine(f"runtime: {runtime}, max_rss: 1GiB")
    process = machine.spawn(cmdline, age=100)
    assert machine.run(1).role(process) == (role and role.value)


def small_job(settings=""):
    """A job that begins while the watchdog runs, far from any limit."""
    machine, first = resque(f"max_rss: 500MiB, {settings}", worker_rss=50, job_rss=50)
    worker = machine.living[first.process.ppid]
    machine.run(1).exit(first)
    machine.run(1).report(worker, jobs=1, since=machine.now)
    job = machine.spawn(first.process.cmdline, parent=worker, forked=True, rss=60 * MIB)
    return machine.run(2), worker, job


def test_a_small_young_job_is_counted_but_not_followed_until_it_is_older():
    machine, _, job = small_job()
    assert (machine.role(job), machine.pool().rss) == (None, 110 * MIB)
    assert (machine.run(10).role(job), machine.pool().rss) == ("job", 110 * MIB)


@pytest.mark.parametrize("grower", ["job", "child"])
def test_a_small_job_that_grows_is_ended_as_soon_as_any(grower):
    machine, _, job = small_job("max_job_rss: 900MiB")
    (job if grower == "job" else machine.fork(job)).rss = 1000 * MIB
    assert job in machine.run(1.2).signalled


def test_small_jobs_count_in_a_limit_with_descendants():
    machine, worker, job = small_job("max_pss: {limit: 450MiB, descendants: true, action: log}")
    [limit] = (one for one in machine.view(worker).limits if one.rule.descendants)
    assert (machine.role(job), limit.value) == (None, 110 * MIB)


@pytest.mark.parametrize("forks", [1, 3])
def test_small_jobs_that_add_up_to_a_limit_with_descendants_break_it(forks):
    machine, first = resque("max_rss: {limit: 500MiB, descendants: true}", worker_rss=50, job_rss=50)
    worker = machine.living[first.process.ppid]
    machine.run(1).exit(first)
    machine.run(1).report(worker, jobs=1, since=machine.now)
    jobs = [machine.spawn(first.process.cmdline, parent=worker, forked=True, rss=60 * MIB) for _ in range(forks)]
    machine.run(2)
    for job in jobs:
        job.rss = 460 * MIB // forks
    assert machine.run(2.2).recycles == [(worker.pid, "rss")]


def test_a_small_job_has_its_time_limit_and_goes_with_its_worker():
    machine, _, job = small_job("max_job_time: 6s")
    assert machine.run(4.1).signalled == [job]
    machine, worker, job = small_job("hard_rss: 800MiB")
    worker.rss = 900 * MIB
    assert machine.run(1).signalled == [worker, job]


def test_a_small_job_counts_for_its_own_pool_where_a_snapshot_leaves_pools_out():
    machine, _, _ = small_job()
    assert machine.loop.snapshot("observed").pools == ()
    machine, _, _ = small_job("mode: observe")
    assert [pool.rss for pool in machine.loop.snapshot("observed").pools] == [110 * MIB]
