"""Pods take turns: by eviction, else by a delay of their own."""

from itertools import pairwise

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.memory import Cgroup, Containment

APP = "match: {cmdline: app}, max_rss: 100MiB, hard_rss: 300MiB"


def test_a_refused_eviction_is_one_hold_and_is_tried_again_with_jitter():
    machine = Machine(f"{APP}, evict: true", pod="web-1")
    machine.server(3, rss=150 * MIB)
    machine.eviction_refusal = "the budget allows no more"
    assert machine.run(100).holds() == {"eviction"}
    assert len(machine.said("the budget allows no more")) == 1
    pauses = [round(later - earlier, 1) for (earlier, _), (later, _) in pairwise(machine.evictions)]
    assert 5 <= min(pauses) < max(pauses) <= 10.2
    machine.eviction_refusal, tries = None, len(machine.evictions)
    assert len(machine.run(600).recycles) == 1
    assert [grace for _, grace in machine.evictions[tries:]] == [3635]
    assert machine.signalled == []


def test_hard_limits_do_not_wait_for_an_eviction():
    machine = Machine(f"{APP}, evict: true", pod="web-1")
    worker = machine.spawn("app", age=20, rss=150 * MIB)
    machine.eviction_refusal = "forbidden"
    machine.run(20)
    worker.rss = 301 * MIB
    assert machine.run(1).signalled[0].signals == ["KILL"]


def test_a_new_cause_of_refusal_is_logged_once():
    machine = Machine(f"{APP}, evict: true", pod="web-1")
    machine.spawn("app", age=20, rss=150 * MIB)
    for refusal in ("the budget", "RBAC", "the budget", "RBAC"):
        machine.eviction_refusal = refusal
        machine.run(30)
    assert len(machine.said("RBAC")) == 1


@pytest.mark.parametrize(
    ("stop", "grace", "signals"),
    [
        ("[TERM, 10s, KILL]", 35, []),  # the kubelet's TERM is the first step, and must not come twice
        ("[TERM, idle 2h, 1m, KILL]", 7265, []),
        ("[QUIT, 2m, KILL]", 125, ["QUIT"]),
        ("[idle 2m, TERM, 10s, KILL]", 135, ["TERM"]),
    ],
)
def test_an_evicted_lone_worker_gets_its_own_time_and_signal(stop, grace, signals):
    machine = Machine(f"{APP}, evict: true, stop: {stop}", pod="web-1")
    worker = machine.spawn("app", age=20, rss=150 * MIB)
    machine.run(30)
    [(evicted_at, asked)] = machine.evictions
    assert (asked, worker.signals) == (grace, signals)
    assert all(at >= evicted_at + 5 for at in worker.signalled_at), "its traffic is taken away first"


def test_the_slowest_pool_of_the_pod_sets_the_grace_period():
    pools = """
        p: {match: {cmdline: app}, max_rss: 100MiB, evict: true, stop: [TERM, 10s, KILL]}
        jobs: {match: {cmdline: jobs}, max_rss: 1GiB, stop: [TERM, 3h, KILL]}
    """
    machine = Machine(pools, pod="web-1")
    machine.spawn("app", age=20, rss=150 * MIB)
    assert [grace for _, grace in machine.run(10).evictions] == [3 * 3600 + 5]


def test_a_lone_worker_that_would_lose_a_job_to_the_kubelets_term_is_held():
    machine = Machine("runtime: rq, max_rss: 100MiB, evict: true", pod="jobs-1")
    machine.spawn("rq worker", age=20, rss=150 * MIB)
    assert machine.run(30).holds() == {"needs_adapter"}
    assert not machine.evictions


def confine(machine, worker, mebibytes):
    machine.containment = lambda _: Containment("/pod", (Cgroup("/pod", mebibytes * MIB, worker.rss, 0),), 2**40)


def test_a_budget_is_not_waited_for_until_the_kernel_kills():
    machine = Machine("match: {cmdline: app}, max_rss: 100MiB, evict: true", pod="web-1")
    worker = machine.spawn("app", age=20, rss=101 * MIB)
    confine(machine, worker, 150)
    machine.eviction_refusal = "the budget"
    machine.leak(worker, MIB)
    assert not machine.run(30).signalled
    machine.run(30)
    assert worker.signals == ["TERM"] and worker.rss < 150 * MIB


def delay_after_a_lower_limit(pod, rss=150, ceiling=1000, pools=APP):
    machine = Machine("match: {cmdline: app}, max_rss: 1GiB", pod=pod)
    worker = machine.spawn("app", age=20, rss=10 * MIB)
    confine(machine, worker, ceiling)
    machine.run(50)
    worker.rss = rss * MIB
    machine.run(50).reload(pools)
    machine.run(45)
    return worker.signalled_at[0] - 1100


@pytest.mark.parametrize(
    ("rule", "judged_in"), [("100MiB", 0), ("{limit: 100MiB, for: 10s}", 10), ("{limit: 100MiB, times: 8/8}", 8)]
)
def test_replicas_that_load_a_lower_limit_are_spread(rule, judged_in):
    pools = f"match: {{cmdline: app}}, max_rss: {rule}"
    delays = sorted(delay_after_a_lower_limit(f"web-{number}", pools=pools) - judged_in for number in range(20))
    assert delays[0] < 5 and 25 < delays[-1] <= 30.1
    assert len({round(delay) for delay in delays}) > 10


@pytest.mark.parametrize(("pod", "rss"), [("", 150), ("web-1", 280), ("web-2", 280)])
def test_there_is_no_delay_outside_kubernetes_or_near_a_hard_limit(pod, rss):
    assert delay_after_a_lower_limit(pod, rss) < 0.1


@pytest.mark.parametrize("pod", ["web-1", "web-2"])
def test_nor_near_the_ceiling(pod):
    assert delay_after_a_lower_limit(pod, ceiling=160) < 1
