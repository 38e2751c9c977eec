"""The two lightest apps of `make bench-apps`."""

import pytest

from harness.real_apps import trial
from harness.real_apps.catalog import BY_NAME
from harness.real_apps.preparing import prepared


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["datasette", "json-server"])
def test_the_readmes_steps_recycle_a_leak_and_lose_nothing(name):
    prepared(BY_NAME[name])
    outcome, logs = trial.run(BY_NAME[name], watched=True)
    assert outcome, logs
    assert outcome.faults() == [], f"{outcome}\n{logs}"
    assert outcome.healthy.recycles == 0, logs
    assert "to do" not in outcome.init_said
