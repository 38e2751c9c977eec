"""A drain that drags on gets a spare, and costs nothing. tests/runtimes/test_web_surge.py has real servers."""

from math import inf

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.commands import Progress, Recycle
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.messages.readings import SMAPS, Report, Smaps

RSS = "runtime: gunicorn, max_rss: 100MiB"


class Server(Machine):
    """A master that keeps its count as gunicorn does. `fewest` is the least number of workers that ever served."""

    def __init__(self, rules=RSS, count=3):
        super().__init__(rules)
        self.count = self.fewest = count
        self.boots_in, self.on_signal = 0.5, self._take_signal
        self.master = self.spawn("gunicorn: master [app]", age=101, drains_in=inf)
        self.first = [self._fork(age=100) for _ in range(count)]
        self.run(2)

    @property
    def workers(self):
        return self.children(self.master)

    @property
    def serving(self):
        return [worker for worker in self.workers if worker.report.ready and not worker.report.draining]

    def hold(self, workers, seconds, rss=150, **fields):
        for worker in workers:
            worker.rss, worker.drains_in = rss * MIB, seconds
            self.report(worker, busy=1, since=self.now, job="GET /stream", **fields)
        return self

    def assert_count_is_back(self, count):
        assert (self.count, len(self.serving), len(self.workers)) == (count, count, count)
        assert not any(group.surge for pool in self.policy.pools.values() for group in pool.groups.values())

    def _fork(self, age=0):
        report = Report(0, ready=bool(age), busy=0, adapter="gunicorn", asks="drain:50:TERM,cut:51")
        worker = self.spawn("gunicorn: worker [app]", parent=self.master, forked=True, age=age, report=report)
        worker.on_exit = lambda: self.after(0.05, self._manage)
        self.after(self.boots_in, lambda: self.report(worker, ready=True))
        return worker

    def _manage(self):
        while len(self.workers) < self.count:
            self._fork()

    def _take_signal(self, fake, signal):
        if fake is not self.master:
            self.report(fake, draining=True)
        elif signal == "TTIN":
            self.count += 1
            self.after(0.05, self._manage)
        else:
            self.count -= 1
            if len(self.workers) > self.count:
                retired = max(self.workers, key=lambda worker: (worker.report.draining, worker.process.start))
                if not retired.report.draining:
                    self.report(retired, draining=True)
                    self.after(retired.drains_in, lambda: self.exit(retired))
        self.fewest = min(self.fewest, len(self.serving))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("restarts", [False, True])
def test_workers_that_are_all_in_long_jobs_are_all_replaced_and_finish(count, restarts):
    server = Server(count=count)
    server.hold(server.first, 300).run(15)
    assert [server.view(worker).state for worker in server.first] == ["lingering"] * count
    assert (len(server.serving), server.holds(), server.pool().lingering) == (count, set(), count)
    if restarts:
        server.restart_watchdog()
    server.run(320).assert_count_is_back(count)
    assert [worker.signals for worker in server.first] == [["TERM"]] * count
    assert server.fewest == max(count - 1, 1)


def test_a_quick_drain_gets_no_spare():
    server = Server()
    server.hold(server.first, 0.5).run(10)
    assert (server.master.signals, len(server.recycles)) == ([], 3)


def test_a_job_limit_leaves_a_worker_serving_while_each_has_a_stuck_thread():
    server = Server("runtime: gunicorn, max_job_time: 20s")
    for worker in server.hold(server.first, inf, rss=10).first:
        server.report(worker, busy=2)
    assert [worker.signals for worker in server.run(70).first] == [["TERM", "KILL"]] * 3
    assert server.fewest == 1
    server.run(20).assert_count_is_back(3)


def test_a_recycle_by_hand_is_done_once_the_spare_serves():
    server = Server()
    asked = server.hold(server.first, 300, rss=10).command(Recycle("p"))
    assert "waiting for worker 101 to finish its work" in server.run(0.5).command(Progress(asked.pids)).lines
    progress = server.run(15).command(Progress(asked.pids))
    assert (progress.pids, progress.failed) == ([], False)


@pytest.mark.parametrize("settings", ["surge: true, max_unavailable: 2", "surge: auto"])
def test_one_long_drain_keeps_no_other_rule_waiting(settings):
    server = Server(f"runtime: gunicorn, max_age: 110s..110s, {settings}", count=4)
    server.hold(server.first[:1], 3000, rss=10)
    for _ in range(20):
        assert max(server.now - worker.process.started for worker in server.run(20).serving) < 130


def test_no_more_linger_than_the_pool_has_and_the_oldest_goes_for_a_runaway():
    server = Server(count=2)
    server.hold(server.first, inf).run(10)
    server.hold(server.serving, inf).run(100)
    [last] = server.serving
    assert (server.count, server.holds()) == (4, {"last_worker", "slow_stop"})
    last.rss = 250 * MIB
    server.run(5)
    assert [worker.signals for worker in server.first] == [["TERM", "KILL"], ["TERM"]]
    assert last.signals == ["TERM"] and server.fewest == 1


@pytest.mark.parametrize("rss", [10, 150], ids=["a healthy spare", "a spare over its limit"])
def test_a_deploy_that_stops_the_spare_does_not_cost_the_lingering_worker_its_work(rss):
    server = Server(count=1)
    [spare] = server.hold(server.first, 300).run(10).serving
    server.hold([spare], 20, rss=rss, draining=True, endless=1).run(15)
    assert (server.first[0].signals, server.first[0].asked) == (["TERM"], [])


def limited(server, ceiling):
    def containment(fake):
        used = sum(one.rss for one in (server.master, *server.workers))
        cgroup = Cgroup("/box", ceiling * MIB, used, until_kill=ceiling * MIB - used)
        return Containment("/box", (cgroup,), 9000 * MIB)

    server.containment = containment
    return server


def test_there_is_no_spare_that_could_not_grow_to_the_limit_beside_the_others():
    server = limited(Server(), 500).run(5)
    server.hold(server.first[:1], 300).run(30)
    assert (len(server.recycles), server.master.signals) == (1, [])


@pytest.mark.parametrize("rules", [RSS, f"{RSS}, max_pool_memory: 95%"])
def test_what_a_worker_shares_with_its_own_fork_is_no_room_for_a_spare(rules):
    server = limited(Server(rules, count=1), 300).run(5)
    [worker] = server.hold(server.first, 300, rss=90).first
    server.fork(worker, rss=worker.rss)
    worker.figures[SMAPS] = lambda: Smaps(0, 2 * MIB, 0, worker.rss)
    server.run(15)
    worker.rss = 150 * MIB
    server.run(30)
    assert (len(server.recycles), server.master.signals) == (1, [])


def test_a_lingering_worker_goes_before_the_cgroup_is_full():
    server = limited(Server(count=2), 1000)
    server.hold(server.first[:1], inf).run(10)
    assert server.view(server.first[0]).state == "lingering"
    while server.first[0].alive:
        assert sum(one.rss for one in (server.master, *server.workers)) < 990 * MIB
        server.run(0.1).master.rss += 5 * MIB
    assert server.said("its cgroup is nearly full") and server.said("1 job interrupted (GET /stream)")


@pytest.mark.parametrize(
    ("settings", "endless", "offenders", "is_cut"),
    [("", 1, 2, True), ("", 0, 2, False), ("", 1, 1, False), (", stop: [TERM, idle 20m, KILL]", 1, 2, False)],
    ids=["too weak", "a response with a length", "strong enough", "the pool's own stop"],
)
def test_without_a_spare_a_stream_is_cut_only_where_the_pool_is_too_weak(settings, endless, offenders, is_cut):
    server = Server(f"{RSS}, surge: false{settings}", count=2)
    server.hold(server.first[:offenders], inf, endless=endless)
    assert server.run(55).first[0].asked == []
    assert bool(server.run(10).first[0].asked) == is_cut


def test_what_an_adapter_has_cut_is_counted_with_its_route():
    server = Server()
    server.hold(server.first[:1], 5).run(3).report(server.first[0], busy=0, cut=2, cut_job="GET /csv")
    assert server.run(5).said("with 2 jobs interrupted (GET /csv)")


@pytest.mark.parametrize(
    "config",
    [
        f"renamed: {{{RSS}}}\n",
        f"{RSS}, mode: observe",
        "match: {cmdline: other}, max_age: 1d",
        "o: {runtime: rq, max_age: 1d}\n",
    ],
)
def test_the_count_comes_back_whatever_the_config_becomes(config):
    server = Server()
    server.hold(server.first, 40).run(15).reload(config)
    server.run(60).assert_count_is_back(3)


def test_the_last_ready_worker_is_not_overtaken_by_lesser_offenders():
    server = Server(f"{RSS}, surge: false", count=2)
    server.boots_in = 15
    server.hold(server.first, 0.1, rss=180).run(1)
    for _ in range(20):
        for worker in server.run(1).workers:
            worker.rss = max(worker.rss, 110 * MIB)
    assert [pid for pid, _ in server.recycles[:2]] == [worker.pid for worker in server.first]
