import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.readings import Report

APP = "match: {cmdline: app}, max_rss: 100MiB"
BIG = {"rss": 150 * MIB}


def test_a_lone_process_is_a_worker():
    machine = Machine(APP)
    worker = machine.spawn("app", **BIG)
    machine.spawn("other", **BIG)
    assert machine.run(5).signalled == [worker]


def test_wrapper_and_master_are_left_alone_and_their_excess_is_told_once():
    machine = Machine(APP)
    wrapper = machine.spawn("sh -c app", age=9, **BIG)
    master = machine.spawn("app", parent=wrapper, age=8, **BIG)
    worker = machine.fork(master, **BIG)
    machine.run(60)
    assert machine.signalled == [worker]
    assert [machine.role(wrapper), machine.role(master)] == ["wrapper", "master"]
    assert len(machine.said(f"master {master.pid} is at 150 MiB")) == 1


def test_what_a_worker_forks_belongs_to_it():
    machine = Machine(APP)
    _, [worker] = machine.server(1)
    child = machine.fork(worker, **BIG)
    machine.run(30)
    assert (machine.signalled, machine.role(child)) == ([], "child")
    assert len(machine.said("Set `descendants: true`")) == 1


def test_a_reporting_process_is_a_worker_even_with_children():
    machine = Machine(APP)
    worker = machine.spawn("app", report=Report(3), age=5, **BIG)
    machine.fork(worker)
    assert machine.run(5).signalled == [worker]


def test_select_children_spares_a_master_that_has_not_forked_yet():
    machine = Machine(f"{APP}, select: children")
    master = machine.spawn("app", **BIG)
    assert machine.run(30).signalled == []
    worker = machine.fork(master, **BIG)
    assert machine.run(5).signalled == [worker]


def test_select_top_takes_the_program_below_its_wrappers():
    machine = Machine(f"{APP}, select: top")
    program = machine.spawn("app", parent=machine.spawn("tini -- app", age=9, **BIG), age=8, **BIG)
    machine.fork(program, **BIG)
    assert machine.run(1).signalled == [program]


def test_the_first_pool_takes_a_process():
    machine = Machine("""
        lenient: {match: {cmdline: app}, max_rss: 1GiB}
        strict: {match: {cmdline: app}, max_rss: 1MiB}
    """)
    machine.spawn("app", **BIG)
    assert machine.run(30).signalled == []


@pytest.mark.parametrize(
    ("match", "taken"),
    [
        ("name: a-very-long-program-name", ["a-very-long-program-name 1", "a-very-long-program-name 2"]),
        ("name: a-very-long-program-name, cmdline: 2$", ["a-very-long-program-name 2"]),
        ("cmdline: very, exclude: {cmdline: 2$}", ["a-very-long-program-name 1"]),
        ("parent: {name: boss}", ["a-very-long-program-name 1"]),
        ("cmdline: very, user: 7", []),
    ],
)
def test_all_given_keys_must_hold(match, taken):
    machine = Machine(f"match: {{{match}}}, max_rss: 1MiB, max_unavailable: 100%")
    machine.spawn("a-very-long-program-name 1", parent=machine.spawn("boss", age=5))
    machine.spawn("a-very-long-program-name 2")
    assert [fake.process.cmdline for fake in machine.run(5).signalled] == taken


def test_a_process_that_execs_out_of_the_match_is_dropped():
    machine = Machine(APP)
    worker = machine.spawn("app")
    machine.run(2).change(worker, cmdline="psql", image=7)
    worker.rss = 500 * MIB
    assert machine.run(30).signalled == []


def test_the_watchdogs_relatives_and_pid_1_are_never_signalled():
    for pattern in ("init", "bash", "watchdog", "hook"):
        machine = Machine(f"match: {{cmdline: {pattern}}}, hard_rss: 1MiB")
        machine.spawn("hook", parent=machine.spawn("hook", parent=machine.watchdog, pid=60, session=60))
        assert machine.run(30).signalled == []


def test_pid_1_of_another_container_needs_allow_pid1():
    for allowed in (False, True):
        machine = Machine(f"match: {{cmdline: init}}, max_rss: 1MiB, allow_pid1: {allowed}")
        machine.change(machine.watchdog, ppid=0)
        assert machine.run(1).signalled == [machine.init] * allowed


def test_a_daemonising_master_is_not_taken_for_an_orphan():
    machine = Machine(f"{APP}, select: children")
    first = machine.spawn("app")
    second = machine.fork(first)
    machine.change(second, session=second.pid)
    master = machine.fork(second)
    machine.run(0.2).exit(first)
    machine.exit(second)
    machine.run(0.2)
    master.rss = 500 * MIB
    assert machine.run(30).signalled == []


def test_a_server_that_was_started_before_an_exec_of_the_watchdog_is_watched():
    machine = Machine(APP)
    worker = machine.fork(machine.spawn("app", parent=machine.watchdog, **BIG), **BIG)
    assert machine.run(5).signalled == [worker]


def test_what_a_worker_forked_is_no_worker_once_that_has_gone():
    machine = Machine(APP)
    _, [worker] = machine.server(1)
    machine.fork(worker, **BIG)
    machine.run(1).exit(worker)
    assert machine.run(60).signalled == []


def test_a_workers_last_report_does_not_make_a_worker_of_its_pids_next_owner():
    machine = Machine("runtime: pubsub, max_rss: 100MiB")
    worker = machine.spawn("subscriber", report=Report(1, adapter="pubsub"))
    machine.run(1).report(worker, jobs=2)
    machine.exit(worker)
    machine.spawn("postgres", pid=worker.pid, rss=999 * MIB)
    assert machine.run(60).signalled == []


@pytest.mark.parametrize("select", ["auto", "children"])
def test_the_workers_of_a_master_that_execs_late_are_found(select):
    machine = Machine(f"{APP}, select: {select}")
    master = machine.spawn("prepare", age=20)
    machine.run(2).exec(master, "app")
    workers = [machine.fork(master) for _ in range(2)]
    machine.run(2)
    assert [machine.role(one) for one in (master, *workers)] == ["master", "worker", "worker"]


def test_a_worker_that_drops_root_late_is_heard():
    machine = Machine("match: {cmdline: app}, max_jobs: 20")
    worker = machine.spawn("app", report=Report(50))
    uid = worker.process.uid
    machine.change(worker, uid=uid + 1)
    machine.run(20).change(worker, uid=uid)
    assert machine.run(10).recycles == [(worker.pid, "jobs")]


@pytest.mark.parametrize("new_session", [True, False])
@pytest.mark.parametrize("lone", [True, False])
def test_a_detached_job_and_its_forks_are_no_workers(lone, new_session):
    machine = Machine(APP)
    worker = machine.spawn("app", age=20, report=Report(1)) if lone else machine.server(2)[1][0]
    job = machine.run(2).fork(worker, **BIG)
    machine.change(job, ppid=1, session=job.pid if new_session else job.process.session)
    machine.fork(job, **BIG)
    assert machine.run(30).signalled == []
    machine.restart_watchdog()
    assert machine.run(30).signalled == []


def test_daemons_that_one_launcher_started_are_all_workers():
    machine = Machine(APP)
    launcher = machine.spawn("app", age=1)
    daemons = [machine.fork(launcher, age=age, session=500 + age * 10) for age in (0.3, 0.2, 0.1)]
    machine.exit(launcher)
    assert [machine.run(1).role(daemon) for daemon in daemons] == ["worker"] * 3


def test_a_job_that_is_forked_just_before_its_workers_kill_is_no_worker():
    machine = Machine("match: {cmdline: app}, hard_rss: 100MiB")
    worker = machine.spawn("app", age=20, report=Report(1), **BIG)
    machine.on_signal = lambda fake, signal: machine.fork(fake, **BIG)
    assert machine.run(30).signalled == [worker]


def test_a_counter_file_from_before_an_exec_makes_no_worker_of_the_new_program():
    machine = Machine("runtime: pubsub, max_rss: 100MiB")
    worker = machine.spawn("subscriber", age=20, report=Report(1, adapter="pubsub"))
    machine.run(2).exec(worker, "psql")
    worker.rss = 999 * MIB
    assert machine.run(60).signalled == []


@pytest.mark.parametrize("reads", [0.7, "hang"])
def test_a_master_whose_only_child_cannot_be_read_is_no_worker(reads):
    machine = Machine(APP)
    master = machine.spawn("app", age=20, **BIG)
    machine.fork(master, age=19, reads=reads)
    assert machine.run(60).signalled == []
