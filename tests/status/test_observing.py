"""Seeded workers of known kinds are observed, and what was said of them is then tried in earnest."""

import math
import random
from dataclasses import replace
from pathlib import Path

import pytest

from harness.scene import Shown
from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.events import ExitedUnasked
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.policy.workers import schedule
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.status import Status
from watchdog_sidecar.report.status_text import show_status

HOUR = 3600
APP = "match: {cmdline: app}"
OBSERVE = f"{APP}, mode: observe"
TICK = 60  # of the workers and the watchdog, to keep days short


@pytest.fixture(autouse=True)
def one_look_a_tick(monkeypatch):
    """These workers change only once a tick, so the looks in between would only take time."""
    monkeypatch.setattr(schedule, "SUDDEN_LEAK", 1)
    monkeypatch.setattr(schedule, "GROWING_FLOOR", TICK)


# Each gives MiB by age.
def flat(age, chance):
    return 200


def warming(age, chance):
    return 400 - 300 * math.exp(-age / 900)


def warming_slowly(age, chance):
    return 400 - 300 * math.exp(-age / (2 * HOUR))


def warming_evenly(age, chance):
    return 100 + 300 * min(age / (2 * HOUR), 1)


def spiky(age, chance):
    return 200 + (chance.uniform(50, 400) if chance.random() < 0.05 else 0)


def stepping_once(age, chance):
    return warming(age, chance) + (150 if age > 2.2 * HOUR else 0)


def warming_late(age, chance):
    return warming_evenly(max(age - 0.9 * HOUR, 0) * 0.9, chance)


def leaking(age, chance):
    return 200 + 60 * age / HOUR


def warming_and_leaking(age, chance):
    return warming(age, chance) + spiky(age, chance) / 10 - 20 + 60 * age / HOUR


def leaking_in_steps(age, chance):
    return 200 + 15 * (age // 900)


class Farm:
    """Workers that follow `size`, do a job a second, and are replaced when they go."""

    def __init__(self, size, rules=OBSERVE, *, seed=1, count=3, age=5, lifetime=math.inf, **options):
        self.machine = machine = Machine(rules, **options)
        machine.config = replace(machine.config, interval=TICK)
        machine.restart_watchdog()
        self.size, self.lifetime, self.chance = size, lifetime, random.Random(seed)
        self.recent = RecentRecycles([], lambda rows: None)
        self.status = Status(lambda: machine.loop.snapshot("workers"), self.recent)
        self.jobs_per_second = 1
        fresh = {"rss": round(size(0, self.chance) * MIB)}
        self.master, _ = machine.server(count, age=age, fresh=fresh, rss=round(size(age, self.chance) * MIB))

    @property
    def workers(self):
        return self.machine.children(self.master)

    def run(self, hours):
        machine = self.machine
        for _ in range(math.ceil(hours * HOUR / TICK)):
            for worker in self.workers:
                age = machine.now - worker.process.started
                worker.rss = round((self.size(age, self.chance) + self.chance.uniform(-1, 1)) * MIB)
                if worker.report.ready:
                    Path(machine.counter_dir, str(worker.pid)).unlink()  # far quicker than truncating it, on ext4
                    machine.report(worker, jobs=round(age * self.jobs_per_second))
                if age > self.lifetime * (1 + worker.pid % 5 / 10):
                    machine.exit(worker)
            machine.run(TICK)
            self.status.tend(machine.now, machine.config, machine.loop.snapshot)
        return self.status.describe()["pools"][0]["observed"]

    def text(self):
        return "\n".join(show_status(self.status.describe(), everything=False))


def rule_of(suggestion):
    return f"{suggestion['rule']}: {suggestion['low']}B..{suggestion['high']}B"


def real_rate(size, rules, hours=24, **options):
    """Recycles for each hour that the recycled workers lived, times the workers: right for a run of any length."""
    farm = Farm(size, f"{APP}, {rules}", seed=2, **options)
    farm.run(hours)
    lives = [event.age for event in farm.machine.events if event.name == "recycled"]
    return len(farm.workers) * len(lives) / sum(lives) * HOUR


@pytest.mark.parametrize(
    ("size", "seed"),
    [
        (flat, 1),
        (stepping_once, 1),
        (warming_late, 1),
        (warming, 1),
        (warming_slowly, 1),
        (warming_evenly, 1),
        (spiky, 1),
        (spiky, 2),
    ],
)
def test_not_even_the_lowest_limit_ever_suggested_recycles_a_healthy_worker(size, seed):
    farm = Farm(size, seed=seed)
    suggested = [found for _ in range(60) if (found := farm.run(0.25)["suggestion"])]
    assert suggested[-1]["low"] < 3 * max(size(15 * HOUR, farm.chance) for _ in range(500)) * MIB
    trial = Farm(size, f"{APP}, {rule_of(min(suggested, key=lambda found: found['low']))}", seed=seed + 10)
    trial.run(10)
    assert trial.machine.signalled == []


@pytest.mark.parametrize(
    ("size", "rules"),
    [
        (leaking, "max_rss: 230MiB"),  # passed while it is observed
        (leaking, "max_rss: 500MiB..600MiB"),  # not yet reached
        (leaking, "max_growth: 2x"),
        (leaking, "max_rss: 1GiB, max_age: 3h"),
        (leaking, "max_rss: 1GiB, max_jobs: 10000"),
        (leaking, "max_pool_memory: 1GiB"),
        (warming_and_leaking, "max_rss: 600MiB"),
        (leaking_in_steps, "max_rss: 400MiB"),
    ],
)
def test_the_predicted_rate_is_within_a_quarter(size, rules):
    found = Farm(size, f"{OBSERVE}, {rules}").run(2)
    assert found["recycles_per_hour"] == pytest.approx(real_rate(size, rules, hours=12), rel=0.25)


@pytest.mark.parametrize("options", [{"rules": OBSERVE}, {"rules": f"{APP}, max_age: 9d", "dry_run": True}])
def test_the_figures_of_a_leak_and_what_is_missing_until_then(options):
    farm = Farm(leaking, **options)
    assert farm.run(0.01)["growth_per_hour"] is None
    assert "none yet. It needs 1h more of watching" in farm.text()
    assert "steady for 3h" in farm.run(2)["missing"]
    found = farm.run(1.5)
    assert found["fresh_rss"] == pytest.approx(200 * MIB, rel=0.02)
    assert found["growth_per_hour"] == pytest.approx(60 * MIB, rel=0.05)
    assert found["growth_per_job"] == pytest.approx(60 * MIB / HOUR, rel=0.05)
    rate = real_rate(leaking, rule_of(found["suggestion"]), hours=10)
    assert found["suggestion"]["recycles_per_hour"] == pytest.approx(rate, rel=0.25)
    assert f"`max_rss: {found['suggestion']['low'] >> 20}MiB.." in farm.text()
    assert farm.machine.signalled == []


def test_a_reload_of_the_server_does_not_pass_for_the_end_of_a_leak():
    farm = Farm(leaking, f"{OBSERVE}, max_rss: 400MiB")
    before = farm.run(1)["recycles_per_hour"]
    for worker in farm.workers:
        farm.machine.exit(worker)
    assert farm.run(0.01)["recycles_per_hour"] == pytest.approx(before, rel=0.25) != 0


def test_days_of_a_leak_change_neither_the_figures_nor_the_memory_that_they_take():
    farm = Farm(leaking, f"{OBSERVE}, max_rss: 230MiB", count=1)
    early, late = farm.run(4), farm.run(68)
    assert late["recycles_per_hour"] == pytest.approx(2, rel=0.1) and late["due"] == 1
    assert late["suggestion"]["low"] == pytest.approx(early["suggestion"]["low"], rel=0.1)
    [track] = farm.status._observer._pools["p"]._living.values()
    assert len(track._floors) + len(track._records) < 160


def test_a_new_limit_is_judged_by_what_was_seen_before_it():
    farm = Farm(leaking)
    assert farm.run(2)["recycles_per_hour"] == 0
    farm.machine.reload(f"{OBSERVE}, max_rss: 260MiB, max_fds: 99")
    found = farm.run(0.01)
    assert (found["recycles_per_hour"], found["unforeseen"]) == (pytest.approx(3, rel=0.1), ["max_fds"])
    farm.machine.reload(f"{APP}, max_rss: 1GiB")
    assert farm.run(0.01) is None and farm.status._observer.findings == {}


def test_old_and_bloated_workers_are_not_taken_for_fresh_ones():
    farm = Farm(leaking, f"{OBSERVE}, max_rss: 320MiB", age=40 * HOUR)
    found = farm.run(4)
    assert (found["fresh_rss"], found["recycles_per_hour"], found["suggestion"], found["due"]) == (None, None, None, 3)
    assert found["growth_per_hour"] == pytest.approx(60 * MIB, rel=0.05) and "Restart one" in found["missing"]
    farm.machine.exit(farm.workers[0])
    found = farm.run(3.5)
    assert found["recycles_per_hour"] == pytest.approx(1.5, rel=0.25)
    assert found["fresh_rss"] < 210 * MIB < found["suggestion"]["low"] < 700 * MIB


def test_old_and_level_workers_need_no_restart():
    assert 600 * MIB <= Farm(warming, age=40 * HOUR).run(1.1)["suggestion"]["low"] < 650 * MIB


def test_a_spike_between_two_samples_counts():
    machine = Machine(OBSERVE)
    _, [worker] = machine.server(1, rss=100 * MIB)
    shown = Shown(machine).run(15)
    worker.rss = 300 * MIB
    machine.run(2).report(worker, jobs=100)
    worker.rss = 100 * MIB
    for _ in range(62):
        shown.run(60)
    assert shown.json()["pools"][0]["observed"]["suggestion"]["low"] == 550 * MIB


@pytest.mark.parametrize(("ceiling", "fits"), [(1000, False), (2000, True)])
def test_a_suggestion_is_held_against_the_cgroup(ceiling, fits):
    farm = Farm(flat, f"{OBSERVE}, max_pool_memory: 85%")
    box = Containment("/box", (Cgroup("/box", ceiling * MIB, 700 * MIB, 0),), 9000 * MIB)
    farm.machine.containment = lambda fake: box
    assert farm.run(1.1)["suggestion"]["fits"] is fits
    assert "its cgroup uses 700 MiB of" in farm.text()


@pytest.mark.parametrize("seed", range(3))
def test_erratic_workers_give_sane_figures(seed):
    """This runs in the loop, so it must not fail on any input."""
    rules = f"{OBSERVE}, max_uss: 300MiB, max_growth: 2x, max_jobs: 9000, max_pool_memory: 900MiB"
    farm = Farm(lambda age, chance: 2 + chance.expovariate(1 / 200), rules, seed=seed, age=10 ** (4 * seed))
    for _ in range(150):
        farm.jobs_per_second = farm.chance.choice([0, 1, 50])
        if farm.chance.random() < 0.05:
            farm.machine.exit(farm.chance.choice(farm.workers))
        found = farm.run(0.03)
        assert all(0 <= figure < math.inf for figure in found.values() if isinstance(figure, int | float))
        assert "observed for" in farm.text()


def test_idle_workers_prove_nothing():
    farm = Farm(flat)
    farm.jobs_per_second = 0
    assert "real work" in farm.run(2)["missing"]


@pytest.mark.parametrize(("limit", "rate"), [("210MiB", 18), ("300MiB", 0)])
def test_workers_that_leave_by_themselves(limit, rate):
    found = Farm(leaking, f"{OBSERVE}, max_rss: {limit}", lifetime=1200).run(6)
    assert found["recycles_per_hour"] == pytest.approx(rate, rel=0.25)
    assert 230 * MIB < found["suggestion"]["low"] < 400 * MIB


def test_a_leak_that_the_kernel_ends_gets_a_limit_below_that_size():
    farm = Farm(lambda age, chance: 200 + 600 * age / HOUR, count=1)
    farm.run(0.5)
    [worker] = farm.workers
    farm.recent.take(ExitedUnasked("p", "", worker.pid, "worker", "oom", worker.rss, "", 1800))
    farm.machine.exit(worker)
    assert 300 * MIB < farm.run(0.1)["suggestion"]["high"] < worker.rss
