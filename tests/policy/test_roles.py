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


def test_nor_does_one_that_had_another_owner_until_the_exec():
    machine = Machine("runtime: pubsub, max_rss: 100MiB")
    worker = machine.spawn("subscriber", age=20, report=Report(1, adapter="pubsub"))
    owner = worker.process.uid
    machine.change(worker, uid=owner + 1)
    machine.run(2).exec(worker, "psql")
    machine.change(worker, uid=owner)
    worker.rss = 999 * MIB
    assert machine.run(60).signalled == []


@pytest.mark.parametrize("reads", [0.7, "hang"])
def test_a_master_whose_only_child_cannot_be_read_is_no_worker(reads):
    machine = Machine(APP)
    master = machine.spawn("app", age=20, **BIG)
    machine.fork(master, age=19, reads=reads)
    assert machine.run(60).signalled == []


SPAWNED = "python -c from multiprocessing.spawn import spawn_main; spawn_main(pipe_handle=7) --multiprocessing-fork"
TRACKER = "python -c from multiprocessing.resource_tracker import main;main(5)"
FORK_SERVER = "python -c from multiprocessing.forkserver import main; main(3, 5, ['__main__'])"


@pytest.mark.parametrize("match", ["cmdline: app.py", "parent: {cmdline: app.py}", "cmdline: ^python"])
def test_multiprocessings_workers_are_found_and_its_helpers_spared(match):
    machine = Machine(f"match: {{{match}}}, max_rss: 100MiB, max_unavailable: 100%")
    master = machine.spawn("python app.py", age=20, **BIG)
    _, spawned, server = (machine.spawn(one, parent=master, age=19, **BIG) for one in (TRACKER, SPAWNED, FORK_SERVER))
    forked = machine.fork(server, age=18, **BIG)
    expected = [spawned] if match.startswith("parent") else [spawned, forked]
    assert machine.run(20).signalled == expected


def test_a_lone_worker_with_a_resource_tracker_is_still_a_worker():
    machine = Machine("match: {cmdline: ^python}, max_rss: 100MiB")
    worker = machine.spawn("python app.py", age=20, **BIG)
    machine.spawn(TRACKER, parent=worker, age=19, **BIG)
    assert machine.run(5).signalled == [worker]


def test_children_that_run_one_other_script_are_workers():
    machine = Machine("match: {cmdline: master.js}, max_rss: 100MiB, max_unavailable: 100%")
    master = machine.spawn("node master.js", age=20, **BIG)
    first = machine.spawn("/usr/bin/node worker.js 1", parent=master, age=19)
    machine.spawn("redis-server", parent=master, age=19, **BIG)
    second = machine.run(2).spawn("/usr/bin/node worker.js 2", parent=master, **BIG)
    machine.run(5)
    first.rss = 150 * MIB
    assert machine.run(20).signalled == [first, second]


@pytest.mark.parametrize(
    ("line", "children"),
    [
        ("/usr/bin/python3 /usr/bin/supervisord -c app.conf", []),
        ("nginx: master process nginx -c app.conf", []),
        ("launch app", ["redis-server", "postgres"]),
        ("bash app.sh", ["server"]),
        ("python3 app.py", ["/usr/bin/python3.11 server.py"]),
    ],
)
def test_a_supervisor_is_not_signalled(line, children):
    machine = Machine(APP)
    supervisor = machine.spawn(line, age=20, **BIG)
    started = [machine.spawn(child, parent=supervisor, age=19, **BIG) for child in children]
    machine.run(5)
    for child in started:
        machine.exit(child)
    machine.run(20)
    for child in children:
        machine.spawn(child, parent=supervisor, **BIG)
    assert machine.run(100).signalled == []
    assert "supervise" in machine.view(supervisor).why
    assert machine.said(f"master {supervisor.pid} is at 150 MiB, above max_rss")
    assert not machine.said("select: top") + machine.said("descendants")


@pytest.mark.parametrize("rule", ["hard_rss: 100MiB", "max_uss: 100MiB", "max_pss: 100MiB", "max_rss: 0.1%"])
def test_no_memory_limit_is_passed_in_silence(rule):
    machine = Machine(f"match: {{cmdline: app}}, {rule}")
    supervisor = machine.spawn("supervisord app", age=20, **BIG)
    assert len(machine.run(200).said(f"master {supervisor.pid} is at 150 MiB, above {rule.split(':')[0]}")) == 1
    assert len(machine.pool().left_alone) == 1


@pytest.mark.parametrize("age", [0.1, 20])
def test_a_guard_between_the_master_and_the_workers_is_not_signalled(age):
    machine = Machine(APP)
    guard = machine.fork(machine.spawn("app", age=age + 0.02), age=age + 0.01)
    pusher, worker = machine.fork(guard, age=age), machine.fork(guard, age=age)
    machine.run(3)
    guard.rss = pusher.rss = worker.rss = 150 * MIB
    assert machine.run(30).signalled == []
    assert machine.said(f"{worker.pid} is at 150 MiB")
    assert not machine.said("descendants")
    machine.report(worker, jobs=1)
    assert machine.run(5).signalled == [worker]


def test_a_worker_with_a_pool_stays_one_while_its_peer_is_replaced():
    machine = Machine(APP)
    master = machine.spawn("app", age=21)
    worker, peer = machine.fork(master, age=20), machine.fork(master, age=20)
    machine.fork(worker, age=19), machine.fork(worker, age=19)
    machine.run(2).exit(peer)
    worker.rss = 150 * MIB
    assert machine.run(5).signalled == [worker]


def test_a_worker_is_recycled_soon_after_a_subprocess_that_looked_kept():
    machine = Machine(APP)
    worker = machine.spawn("python app.py", age=20, **BIG)
    job = machine.spawn("python convert.py", parent=worker, age=19)
    machine.run(5).exit(job)
    machine.leak(worker, MIB)
    assert machine.run(70).signalled == [worker]


@pytest.mark.parametrize(
    ("pool", "child", "age"),
    [
        (APP, "chromium", 19),
        (APP, "python convert.py", 2),
        ("match: {cmdline: app}, max_rss: {limit: 100MiB, descendants: true}", SPAWNED, 19),
        (f"{APP}, select: top", SPAWNED, 19),
    ],
)
def test_a_worker_may_have_subprocesses(pool, child, age):
    machine = Machine(pool)
    worker = machine.spawn("python app.py", age=20, **BIG)
    machine.spawn(child, parent=worker, age=age)
    assert machine.run(2).signalled == [worker]


@pytest.mark.parametrize(
    "match", ["cmdline: php", "cmdline: pool www", "cmdline: master", "cmdline: php, exclude: {cmdline: master}"]
)
def test_a_plain_match_stops_a_known_server_in_its_runtimes_way(match):
    machine = Machine(f"match: {{{match}}}, max_rss: 100MiB")
    master = machine.spawn("php-fpm: master process (fpm.conf)", age=20, **BIG)
    worker = machine.spawn("php-fpm: pool www", parent=master, forked=True, age=19, **BIG)
    assert (machine.run(5).signalled, worker.signals) == ([worker], ["QUIT"])


def test_a_plain_match_takes_no_worker_of_a_server_that_it_does_not_match():
    machine = Machine("match: {cmdline: shop}, max_rss: 100MiB")
    shop, _ = (machine.spawn(f"sidekiq 7.3.0 {tag} [0 of 5 busy]", age=20, **BIG) for tag in ("shop", "blog"))
    assert (machine.run(5).signalled, shop.signals) == ([shop], ["TSTP"])


def test_a_plain_match_may_aim_at_what_a_known_worker_starts():
    machine = Machine("match: {name: chromium}, max_rss: 100MiB")
    worker = machine.spawn("sidekiq 7.3.0 [1 of 5 busy]", age=20, **BIG)
    browser = machine.spawn("chromium", parent=worker, **BIG)
    assert (machine.run(5).signalled, browser.signals) == ([browser], ["TERM"])


def test_select_top_still_stops_a_known_master():
    machine = Machine("match: {cmdline: php}, select: top, max_rss: 100MiB")
    master = machine.spawn("php-fpm: master process (fpm.conf)", age=20, **BIG)
    machine.spawn("php-fpm: pool www", parent=master, forked=True, age=19, **BIG)
    assert machine.run(1).signalled == [master]


@pytest.mark.parametrize("match", ["cmdline: app", "parent: {cmdline: app, parent: {name: init}}"])
def test_a_recycle_that_takes_the_parent_down_is_told_and_not_repeated(match):
    machine = Machine(pool := f"match: {{{match}}}, max_rss: 100MiB")

    def start():
        master = machine.spawn("app")
        family = [master, machine.fork(master, age=-0.01, **BIG), machine.fork(master, age=-0.01)]
        family[1].on_exit = lambda: machine.after(2, lambda: [*map(machine.exit, family), start()])

    start()
    assert len(machine.run(120).signalled) == len(machine.said("took its parent")) - 1 == 1
    assert "unsafe" in machine.holds()
    machine.reload(f"{pool}, max_unavailable: 100%")
    assert len(machine.run(1).signalled) == 2


def test_an_unknown_launcher_that_exits_with_one_of_its_servers_is_not_tried_twice():
    machine = Machine("runtime: sidekiq, max_rss: 100MiB")

    def start():
        launcher = machine.spawn("python launch.py", age=1)
        web, shell = (
            machine.spawn("puma 6.4 (tcp://0:1) [shop]", parent=launcher),
            machine.spawn("sh -c jobs", parent=launcher),
        )
        worker = machine.spawn("sidekiq 7.3.0 [0 of 5 busy]", parent=shell, **BIG)
        worker.on_exit = lambda: machine.after(2, lambda: [*map(machine.exit, (shell, web, launcher)), start()])

    start()
    assert len(machine.run(120).signalled) == 1
    assert "unsafe" in machine.holds()


def test_a_worker_that_an_entry_point_left_below_another_server_is_held():
    machine = Machine(pool := "runtime: sidekiq, max_rss: 100MiB")
    web = machine.spawn("puma 6.4 (tcp://0:1) [shop]", age=21)
    worker = machine.spawn("sidekiq 7.3.0 [0 of 5 busy]", parent=web, age=20, **BIG)
    assert machine.run(30).signalled == []
    assert "would not restart it" in machine.view(worker).unsafe
    machine.reload(f"{pool}, max_unavailable: 100%")
    assert machine.run(5).signalled == [worker]


def test_a_worker_that_an_entry_point_left_above_another_server_is_held():
    machine = Machine("runtime: sidekiq, max_rss: 100MiB")
    worker = machine.spawn("sidekiq 7.3.0 [0 of 5 busy]", age=21, **BIG)
    machine.spawn("gunicorn shop:app", parent=worker, age=20)
    assert machine.run(30).signalled == []
    assert "may go down with it" in machine.view(worker).unsafe


@pytest.mark.parametrize(
    ("first", "beside", "held"), [("tail", "nginx", True), ("tail", "monit", False), ("systemd", "nginx", False)]
)
def test_a_daemon_is_held_where_nothing_could_restart_it(first, beside, held):
    machine = Machine("runtime: sidekiq, max_rss: 100MiB")
    machine.exec(machine.init, first)
    machine.spawn(beside, age=30)
    worker = machine.spawn("sidekiq 7.3.0 [0 of 5 busy]", age=20, **BIG)
    assert machine.run(30).signalled == ([] if held else [worker])


def test_a_wrapper_may_exit_with_its_worker():
    machine = Machine(APP)

    def start():
        wrapper = machine.spawn("sh -c app", age=0.01)
        machine.spawn("app", parent=wrapper, on_exit=lambda: [machine.exit(wrapper), start()], **BIG)

    start()
    assert len(machine.run(120).signalled) > 1
    assert not machine.said("took its parent")


@pytest.mark.parametrize("reads", [0.7, "hang", "fail"])
def test_a_job_whose_worker_cannot_be_read_is_no_worker(reads):
    machine = Machine(APP)
    worker = machine.spawn("app", age=20, report=Report(1), reads=reads)
    machine.fork(worker, **BIG)
    assert machine.run(30).signalled == []


@pytest.mark.parametrize("beside", [["cron.py"], ["app.py cron"], ["cron.py", "ship_logs.py"]])
def test_what_an_entry_point_starts_before_it_execs_the_server_is_no_worker(beside):
    machine = Machine("match: {cmdline: app.py serve}, max_rss: 100MiB")
    master = machine.spawn("python -u app.py serve", age=20)
    for arguments in beside:
        machine.spawn(f"python -u {arguments}", parent=master, age=19, **BIG)
    worker = machine.fork(master, age=18)
    assert (machine.run(30).signalled, machine.role(worker)) == ([], "worker")
