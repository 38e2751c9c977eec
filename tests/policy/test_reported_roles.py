"""A report makes a worker of its writer, and a master of the parent that it names. It makes nothing of anyone else."""

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.inspection import Inspection
from watchdog_sidecar.messages.readings import INSPECTION, Report

BIG = {"rss": 150 * MIB}
SPAWNED = "python -c from multiprocessing.spawn import spawn_main; spawn_main(pipe_handle=7) --multiprocessing-fork"


def report(adapter, master=None):
    return Report(1, ready=True, adapter=adapter, master=master and master.pid)


@pytest.mark.parametrize(
    "pool", ["runtime: {}", "runtime: {}, match: {{cmdline: manage}}", "match: {{cmdline: manage}}"]
)
@pytest.mark.parametrize("runtime", ["gunicorn", "uvicorn", "granian", "hypercorn", "celery", "dramatiq", "huey", "rq"])
def test_a_report_outranks_the_command_line(runtime, pool):
    machine = Machine(f"{pool.format(runtime)}, max_rss: 1GiB")
    master = machine.spawn("python manage.py work", age=20)
    worker = machine.fork(master, age=19, report=report(runtime, master))
    machine.run(2)
    assert [machine.role(master), machine.role(worker)] == ["master", "worker"]
    machine.exit(worker)
    assert machine.run(30).role(master) == "master"


def test_a_consumer_whose_settings_ask_for_processes_is_a_master():
    machine = Machine("runtime: huey, max_rss: 100MiB")
    master = machine.spawn("python manage.py run_huey", age=20)
    worker = machine.fork(master, age=19)
    machine.run(2).report(worker, jobs=1, adapter="huey", master=master.pid)
    worker.rss = 150 * MIB
    assert machine.run(2).recycles == [(worker.pid, "rss")]
    assert master.signals == ["HUP"]


@pytest.mark.parametrize(("runtime", "line"), [("gunicorn", "python serve.py"), ("uvicorn", SPAWNED)])
def test_the_workers_of_an_earlier_adapter_keep_their_master(runtime, line):
    machine = Machine(f"runtime: {runtime}, match: {{cmdline: serve.py}}, max_rss: 100MiB, surge: false")
    master = machine.spawn("python serve.py", age=20, **BIG)
    worker = machine.spawn(line, parent=master, forked=line != SPAWNED, age=19, report=report(runtime), **BIG)
    assert (machine.run(5).signalled, machine.role(master)) == ([worker], "master")


def test_an_apps_own_process_beside_its_workers_is_never_signalled():
    machine = Machine("runtime: uvicorn, hard_rss: 100MiB")
    master = machine.spawn("python serve.py", age=20)
    scheduler = machine.spawn(SPAWNED, parent=master, age=19, **BIG)
    machine.spawn(SPAWNED, parent=master, age=19, report=report("uvicorn", master))
    assert machine.run(60).signalled == []
    assert "has not reported" in machine.view(scheduler).why


@pytest.mark.parametrize("claim", ["a stranger", "another user's parent", "a supervisor", "nothing", "its dead parent"])
def test_no_report_gets_another_process_signalled(claim):
    machine = Machine("runtime: dramatiq, max_rss: 100MiB")
    parent = machine.spawn("supervisord" if claim == "a supervisor" else "python run.py", age=30)
    stranger = machine.spawn("postgres", age=30)
    named = {"a stranger": stranger, "nothing": None, "its dead parent": stranger}.get(claim, parent)
    if claim == "another user's parent":
        machine.change(parent, uid=parent.process.uid + 1)
    elif claim == "its dead parent":
        machine.exit(stranger)
    worker = machine.spawn("python work.py", parent=parent, age=20, report=report("dramatiq", named), **BIG)
    assert machine.run(30).signalled == []
    assert machine.holds() == {"unsafe"}
    machine.leak(worker, 50 * MIB)
    assert machine.run(60).signalled == [worker]


def test_a_server_that_a_job_starts_belongs_to_the_job():
    machine = Machine("runtime: uvicorn, max_rss: 100MiB")
    worker = machine.spawn("python serve.py", age=20, report=report("uvicorn"))
    machine.spawn("python preview.py", parent=worker, age=5, report=report("uvicorn"), **BIG)
    assert machine.run(30).signalled == []


def test_a_match_that_the_runtime_does_not_recognise_is_named():
    machine = Machine("runtime: gunicorn, match: {cmdline: serve.py}, max_rss: 100MiB")
    master = machine.spawn("python serve.py", age=20)
    [view] = machine.run(2).pool().processes
    assert view.pid == master.pid
    assert "watchdog exec" in view.why


def test_a_worker_that_says_it_boots_is_never_taken_for_ready():
    """uvicorn runs its event loop before it loads the app, so from outside it looks as if it served."""
    machine = Machine("runtime: uvicorn, max_rss: 100MiB")
    master = machine.spawn("uvicorn app:app --workers 2", age=20)
    machine.run(2)

    def begin_to_load():
        machine.report(worker, ready=False, adapter="uvicorn", master=master.pid)
        return Inspection({}, marker_mtimes=(0,), caught=frozenset({"TERM"}), ignored=frozenset(), threads=1)

    worker = machine.spawn(SPAWNED, parent=master, figures={INSPECTION: begin_to_load})
    assert {machine.run(0.01).pool().serving for _ in range(300)} == {0}
    assert worker.report
    machine.report(worker, ready=True)
    assert machine.run(2).pool().serving == 1
