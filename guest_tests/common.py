"""The servers that most scenarios use, and the outcome that most expect."""

import re

import pytest

from harness.guest.systemd import PYTHON

POOL_LIMIT = {"max_pool_memory": "85%"}


def cases(*scenarios):
    """Runs the test once for each scenario."""
    params = [pytest.param(id=scenario.name, marks=pytest.mark.scenario(scenario)) for scenario in scenarios]
    return pytest.mark.parametrize((), params)


def prefork(port, master=""):
    """The command for a master and three workers. `master` is a query of leaks.py."""
    return f"{PYTHON} prefork.py {port} 3 {master}"


def prefork_pool(port, rules=POOL_LIMIT):
    return {"match": {"cmdline": rf"^\S+python3 -S prefork\.py {port} "}, **rules}


def lone(query=""):
    """The command for one process with no master."""
    return f"{PYTHON} leaks.py '{query}'"


def lone_pool(rules):
    return {"match": {"cmdline": r"^\S+python3 -S leaks\.py"}, **rules}


def assert_unharmed(result):
    assert result.events["oom_kill"] == 0
    assert result.events["high"] == 0, "the kernel throttled it"
    assert not result.failed
    assert result.metric("watchdog_build_info") == 1, "the watchdog is still there"


def assert_recycled_in_time(result):
    assert_unharmed(result)
    assert result.metric("watchdog_recycles_total") >= 1
    assert result.metric("watchdog_signals_total", signal="KILL") == 0
    assert result.metric("watchdog_unasked_exits_total") == 0


def log_after_start(result):
    """What the watchdog said once it had found the workers."""
    return result.watchdog_log[re.search(r"watching \d+ worker", result.watchdog_log).end() :]
