"""What `watchdog check` says of a pool, beyond its limits as they were written."""

import pytest

from harness.simulation import config_of
from watchdog_sidecar.report.explain import explain


@pytest.mark.parametrize(("limit", "runaway"), [("40%..45%", ["80%..90%"]), ("80%..90%", [])])
def test_a_runaway_beyond_the_ceiling_is_not_shown(limit, runaway):
    lines = explain(config_of(f"runtime: gunicorn, max_rss: {limit}"))
    assert [line.split()[2] for line in lines if "runaway" in line] == runaway
