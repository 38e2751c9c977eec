import re
from pathlib import Path

from watchdog_sidecar.policy.state.lifecycle import TRANSITIONS


def test_the_manual_shows_the_state_table():
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \| (.* when .*) \|$", manual, re.M))
    assert rows == {
        state.value: "; ".join(f"`{to.value}` when {trigger.value}" for trigger, to in ways.items())
        for state, ways in TRANSITIONS.items()
    }
