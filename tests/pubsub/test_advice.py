"""The two ways that the runtime advises, which test_watched.py follows with real subscribers."""

from harness.simulation import config_of
from watchdog_sidecar.report.explain import explain

POOL = "runtime: pubsub, max_jobs: 20"
ADVICE = "Subscribe through watchdog_sidecar.adapters.pubsub, or run `watchdog pubsub`"


def test_check_says_that_only_the_adapter_gives_a_subscriber_away():
    [line] = (line for line in explain(config_of(POOL)) if "without the adapter" in line)
    assert line.endswith(f"no subscriber is recognised. {ADVICE}")
