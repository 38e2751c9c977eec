"""A sample of the healthy mixes of `make bench-oom`, each beside its control."""

import pytest

from harness.guest.healthy_mixes import CEILING_KIB, Outcome, adapter_kib, draw, scenario

# Between them: rests above the rule's limit, each way of warming up, preloading, fork-per-job, page cache,
# memory.high, swap and cgroup v1. A cache that fills above the limit takes about two recycles for each worker, which is
# the very bound, and no two runs are quite alike. So such mixes are left to the benchmark.
SEEDS = 3, 7, 13, 26, 39


def case(seed):
    mix = draw(seed)
    scenarios = scenario(mix, watched=True), scenario(mix, watched=False)
    return pytest.param(mix, id=mix.name, marks=pytest.mark.scenario(*scenarios))


@pytest.mark.parametrize("mix", [case(seed) for seed in SEEDS])
def test_a_healthy_app_fares_no_worse_than_alone(mix, result, control):
    alone = Outcome.of(mix, control)
    assert not alone.harms(), "the mix is not healthy"
    drawn = [share - adapter_kib(mix) / CEILING_KIB for share in (mix.rest, mix.peak)]
    slack = 0.06 if mix.limit == "swap" else 0.03  # how much of a peak is in swap by then differs from run to run
    assert [alone.rest, alone.peak] == pytest.approx(drawn, abs=slack), "the mix is not as it was drawn"
    assert not Outcome.of(mix, result).harms(alone)
