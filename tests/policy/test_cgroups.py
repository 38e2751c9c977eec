"""Percentages, the ceiling and the kernel's own kills, in virtual time. guest_tests/ has them on a real kernel."""

from math import inf

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.events import ExitedUnasked
from watchdog_sidecar.messages.memory import Cgroup, Containment, Held, Neighbour, OomKills
from watchdog_sidecar.messages.readings import HELD, NEIGHBOURS, SMAPS, UNDROPPABLE, Report, Smaps

APP = "match: {cmdline: app}"
CEILING = 1000 * MIB


class Box(Machine):
    """A server in one cgroup. Nothing is shared, and `peak` is the most that it ever used."""

    def __init__(self, rules="max_pool_memory: 85%", workers=4, **traits):
        super().__init__(f"{APP}, {rules}")
        self.tmpfs = self.peak = 0
        self.containment = lambda fake: Containment(
            "/box", (Cgroup("/box", CEILING, self.used, self.tmpfs, 0, CEILING - self.used),), 9 * CEILING
        )
        self.master, self.first = self.server(workers, **traits)

    @property
    def used(self):
        return self.tmpfs + sum(fake.rss for fake in (self.master, *self.children(self.master)))

    def serve(self, share_a_second):
        """Requests leak into the workers that take them, in turn."""
        takers = [worker for worker in self.children(self.master) if worker.report.ready and not worker.signals]
        if takers:
            takers[round(self.now * 20) % len(takers)].rss += int(share_a_second * CEILING / 20)
        self.peak = max(self.peak, self.used)
        self.after(0.05, lambda: self.serve(share_a_second))

    @property
    def kills(self):
        return [fake for fake in self.signalled if "KILL" in fake.signals]


@pytest.mark.parametrize("workers", [2, 8])
@pytest.mark.parametrize("leak", [0.002, 0.02, 0.1])
def test_a_slow_drain_does_not_block_the_next_recycle(workers, leak):
    box = Box(workers=workers)
    box.run(1).first[0].rss, box.first[0].drains_in = 500 * MIB, 1.5 / leak
    box.run(1).report(box.first[0], busy=1, since=box.now)
    box.serve(leak)
    box.run(2 / leak)
    assert 0.85 * CEILING < box.peak < CEILING
    assert box.kills == []


def test_kill_comes_last_and_takes_the_growing_worker_that_frees_most_for_the_least_work():
    box = Box(rss=150 * MIB, drains_in=inf).run(2)
    for worker, busy in zip(box.first, (0, 9, 2, 9), strict=True):
        box.report(worker, busy=busy, since=box.now)
    for worker in box.first[1:3]:
        box.leak(worker, 5 * MIB, 0.02)
    peak = max(box.run(0.02).used for _ in range(4000) if not box.kills)
    assert 0.98 * CEILING < peak < CEILING
    assert box.kills == [box.first[2]]


def test_a_cgroup_that_is_nearly_full_but_steady_costs_two_recycles_and_no_kill():
    box = Box(rss=245 * MIB, drains_in=100, fresh={"rss": 245 * MIB})
    for worker in box.first:
        box.report(worker, busy=1, since=box.now)
    assert len(box.run(400).signalled) == 2
    assert (box.kills, box.holds()) == ([], {"futile"})


@pytest.mark.parametrize(("rss", "reads"), [(100, 0), (200, 4)])
def test_below_the_limit_the_costly_figures_are_read_rarely_or_never(rss, reads):
    box = Box(rss=rss * MIB)
    assert [figure for _, figure in box.run(45).measured].count(SMAPS) == reads


def test_the_worker_that_holds_tmpfs_files_goes_and_not_the_largest():
    box = Box(rss=100 * MIB, figures={HELD: Held(0, 3)})
    holder = box.first[2]
    holder.rss, holder.figures, box.tmpfs = 20 * MIB, {HELD: Held(550 * MIB, 3)}, 550 * MIB
    holder.on_exit = lambda: setattr(box, "tmpfs", 0)
    assert box.run(60).signalled == [holder]


@pytest.mark.parametrize("holder", ["master", "tmpfs"])
def test_memory_that_no_recycle_can_free_is_named(holder):
    box = Box(rss=5 * MIB)
    box.tmpfs, box.master.rss = (880 * MIB, MIB) if holder == "tmpfs" else (0, 880 * MIB)
    for worker in box.first:
        worker.figures[NEIGHBOURS] = (Neighbour(box.master.pid, "app", box.master.rss),)
    assert box.run(60).signalled == []
    assert holder in box.pool().holds["memory_elsewhere"] and "880 MiB" in box.pool().holds["memory_elsewhere"]


def test_a_leaking_master_is_named_under_a_size_too():
    box = Box("max_pool_memory: 200MiB")
    box.master.rss = 300 * MIB
    assert box.run(60).signalled == []
    assert f"master {box.master.pid} holds 300 MiB" in box.pool().holds["memory_elsewhere"]


def test_a_workers_percentage_is_of_its_own_cgroup_and_follows_it():
    machine = Machine(f"{APP}, max_rss: 50%")
    small, large = (machine.spawn("app", age=20, rss=600 * MIB) for _ in range(2))
    ceilings = {small: 1024 * MIB, large: 2048 * MIB}

    def containment(fake):
        return Containment(f"/{fake.pid}", (Cgroup(f"/{fake.pid}", ceilings[fake], fake.rss),), 9 * CEILING)

    machine.containment = containment
    small.on_exit = lambda: ceilings.update({machine.spawn("app"): CEILING})
    assert machine.run(30).signalled == [small]
    ceilings[large] = 1024 * MIB
    assert machine.run(2).signalled == [small, large]


def test_a_share_of_the_machine_and_limits_above_the_ceiling_are_said_at_first_sight():
    machine = Machine(f"{APP}, max_rss: 50%")
    machine.server(2)
    assert len(machine.run(1).said("percentages are of the machine's 64 GiB")) == 1
    assert Box("max_rss: 300MiB").run(1).said("allow 4 workers 1.17 GiB, but their cgroup has 1000 MiB")
    assert not Box("max_rss: 300MiB, max_pool_memory: 85%").run(1).said("allow")


@pytest.mark.parametrize(("rss", "has_spare"), [(100, True), (600, False)])
def test_a_lone_worker_gets_a_spare_only_where_one_fits(rss, has_spare):
    machine = Machine("runtime: gunicorn, max_age: 1m")
    machine.containment = lambda fake: Containment("/box", (Cgroup("/box", CEILING, rss * MIB),), 9 * CEILING)
    master = machine.spawn("gunicorn: master [app]", age=100, drains_in=inf)
    report = Report(1, adapter="gunicorn")
    worker = machine.spawn("gunicorn: worker [app]", parent=master, forked=True, age=99, rss=rss * MIB, report=report)
    assert machine.run(2).signalled == [master if has_spare else worker]


def test_no_implied_limit_counts_file_pages():
    machine = Machine(f"{APP}, max_rss: 100MiB")
    worker = machine.spawn("app", age=20, drains_in=inf, report=Report(1, busy=1), figures={UNDROPPABLE: 20 * MIB})
    machine.leak(worker, 30 * MIB)
    assert machine.run(100).signalled[0].signals == ["TERM"]


def unasked(machine):
    return [(event.pid, event.cause, event.job) for event in machine.events if isinstance(event, ExitedUnasked)]


def test_an_oom_kill_a_crash_and_a_routine_exit_are_told_apart():
    box = Box("max_age: 1d")
    killed, routine, crashed, _ = box.first
    killed.rss = 900 * MIB
    box.report(crashed, busy=1, job="GET /report")
    box.run(2).oom_kills = {"/box": OomKills(1, True)}
    box.exit(killed)
    box.exit(routine)
    box.run(3).exit(crashed)
    assert unasked(box.run(2)) == [
        (killed.pid, "oom", ""),
        (routine.pid, "exit", ""),
        (crashed.pid, "crash", "GET /report"),
    ]
    assert box.said(f"worker {killed.pid} was OOM-killed, at 900 MiB")


def test_routine_restarts_are_one_line_and_inherit_no_old_oom_kill():
    box = Box("max_age: 1d")
    box.oom_kills = {"/box": OomKills(1, True)}
    box.run(10)
    for _ in range(100):
        box.run(2).exit(box.children(box.master)[0])
    assert {cause for _, cause, _ in unasked(box.run(2))} == {"exit"}
    assert (len(unasked(box)), len(box.said("unasked"))) == (100, 1)


@pytest.mark.parametrize(
    ("parent", "pod", "advice"),
    [
        ("python /usr/bin/supervisord", "", "autorestart=true"),
        ("sh", "web-1", "evict: true"),
        ("sh", "", "Restart=always"),
    ],
)
def test_a_worker_without_a_master_gets_its_advice_before_the_first_recycle(parent, pod, advice):
    machine = Machine(f"{APP}, max_rss: 100MiB", pod=pod)
    machine.spawn("app", parent=machine.spawn(parent, age=9), rss=150 * MIB)
    first, second = machine.run(60).said(advice)
    messages = [event.message for event in machine.events]
    assert messages.index(first) < messages.index(machine.said("recycling worker")[0]) < messages.index(second)


def test_a_strangers_oom_kill_is_not_laid_on_a_worker_whose_cgroup_ends_with_its_recycle():
    box = Box("max_rss: 100MiB", rss=150 * MIB, workers=1)
    box.first[0].on_exit = lambda: box.oom_kills.update({"/box": OomKills(1, False)})
    assert box.run(5).recycles and unasked(box) == []


def test_no_more_workers_exit_at_once_than_there_is_room_for_what_their_exits_copy():
    box = Box(workers=8, rss=100 * MIB, drains_in=0.3, fresh={"rss": 10 * MIB})

    def copy_shared_pages(worker, signal):
        box.tmpfs += 50 * MIB
        box.after(0.29, lambda: setattr(box, "tmpfs", box.tmpfs - 50 * MIB))

    box.on_signal = copy_shared_pages
    for worker in box.first:
        worker.figures[SMAPS] = lambda worker=worker: Smaps(0, worker.rss - 70 * MIB, 0, worker.rss, 0, 100 * MIB)
    box.run(2).serve(0.1)
    assert len(box.run(3).recycles) > 2
    assert box.peak < CEILING


def test_grown_replacements_do_not_pass_for_fresh_when_a_reload_brings_a_percentage():
    box = Box("max_age: 90s").run(10)
    for worker in box.children(box.master):
        worker.rss = 220 * MIB
    box.run(2).reload(f"{APP}, max_pool_memory: 85%")
    assert [reason for _, reason in box.run(10).recycles] == ["age", "age", "age", "age", "pool_memory"]


def test_a_master_that_was_first_taken_for_a_worker_is_not_chosen_in_place_of_one():
    box = Box(workers=0)
    box.master.rss, box.master.reads = 500 * MIB, 1.7
    box.run(2).master.reads = 0
    worker = box.fork(box.master, age=1, report=Report(0, ready=True))
    box.run(5)
    worker.rss = 360 * MIB
    assert box.run(5).recycles == [(worker.pid, "pool_memory")]


def test_a_percentage_that_a_reload_removes_is_no_longer_reported():
    box = Box().run(2)
    assert len(box.pool().limits) == 1
    box.reload(f"{APP}, max_rss: 200MiB")
    assert box.run(2).pool().limits == ()


def test_a_cgroup_that_waits_for_a_slow_drain_says_so():
    box = Box(rss=100 * MIB)
    slow = box.first[0]
    slow.rss, slow.drains_in = 560 * MIB, inf
    box.report(slow, busy=1, since=box.now)
    assert (box.run(70).signalled, box.holds()) == ([slow], {"slow_stop"})
