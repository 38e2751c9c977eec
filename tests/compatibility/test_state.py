"""A state file with an entry of every kind, as version 1 wrote it, and as a later version or an accident leaves it."""

import json
import shutil
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import inf, nan
from pathlib import Path

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.host.state_file import StateFile
from watchdog_sidecar.messages.commands import Pause, Recycle
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.status import Status
from watchdog_sidecar.report.status_page import render_page

FILE = Path(__file__).with_name("fixtures") / "state-file-1-full"
STATE = json.loads(FILE.read_text().partition("\n")[2])
ODD_VALUES = [None, "odd", -1, 9e9, 10**30, nan, [], {}]


def scene_of_the_full_state_file():
    """The file was saved as this scene ends. It has an entry of every kind, and each field is set in one."""
    machine = Machine("""
        web: {match: {cmdline: ^app}, max_rss: 100MiB, max_growth: 3x, stop: [USR1, idle 10m, TERM, 60s, KILL]}
        lone: {match: {cmdline: ^mailer}, max_age: 1m, boot_time: 1s}
        stuck: {match: {cmdline: ^indexer}, hard_rss: 100MiB}
        paused: {match: {cmdline: ^cron}, hard_rss: 100MiB}
    """)
    _, (draining, ordered, crashing) = machine.server(3, drains_in=inf, respawn_in=inf)
    machine.report(draining, busy=1, jobs=7, kept="GET%20/report:52428800:7")
    machine.report(crashing, busy=1, job="resize")
    for _ in range(2):
        machine.spawn("mailer", age=100)
    machine.spawn("indexer", age=100, rss=200 * MIB, dies_in=inf)
    cron = machine.spawn("cron", age=100)
    machine.run(2)
    draining.rss = 150 * MIB
    machine.run(2).command(Recycle(str(ordered.pid)))
    machine.command(Pause("paused", 3600, hard_limits_too=True))
    cron.rss = 200 * MIB
    machine.exit(crashing)
    return machine.run(10), draining


def resumed(state):
    machine, draining = scene_of_the_full_state_file()
    machine.saved = json.dumps(state["policy"])
    machine.restart_watchdog()
    machine.events.clear()
    return machine, draining, RecentRecycles(state["recycles"], lambda _: None)


def with_new_fields(stored):
    if isinstance(stored, dict):
        return {key: with_new_fields(value) for key, value in stored.items()} | {"new": 1}
    return list(map(with_new_fields, stored)) if isinstance(stored, list) else stored


@pytest.mark.parametrize("change", [deepcopy, with_new_fields])
def test_it_opens_whole(tmp_path, change):
    config = replace(Machine("runtime: rq, max_age: 1h").config, state_dir=str(tmp_path))
    file = StateFile(config, "/etc/watchdog.yaml", pytest.fail)
    shutil.copy(FILE, file.path)
    machine, draining, recent = resumed(change(file.load()))

    assert [*recent.exits, *recent.recycles] == [
        {"job": None} | ({} if "cause" in row else {"verdict": None}) | row for row in STATE["recycles"]
    ]
    machine.run(30)
    assert [fake.signals for fake in machine.signalled] == [["USR1"], ["TERM"], ["KILL"]]  # all from before
    assert machine.holds("lone") == {"no_replacement"}
    assert machine.pool("paused").paused_for > 3500
    assert machine.policy.pools["web"].orders.recycle == {(102, 90000)}
    assert machine.policy.pools["web"].members[draining.pid].readiness.baseline == 10 * MIB
    machine.run(630)
    assert draining.signals == ["USR1", "TERM", "KILL"]
    assert draining.signalled_at == pytest.approx([1002, 1602, 1662], abs=1)


def paths_in(stored, above=()):
    children = stored.items() if isinstance(stored, dict) else enumerate(stored) if isinstance(stored, list) else ()
    for key, child in children:
        yield *above, key
        yield from paths_in(child, (*above, key))


def test_no_odd_value_stops_a_start_or_a_hard_limit():
    for number, (*above, key) in enumerate(paths_in(STATE)):
        holder = state = deepcopy(STATE)
        for step in above:
            holder = holder[step]
        holder[key] = ODD_VALUES[number % len(ODD_VALUES)]
        machine, _, recent = resumed(state)
        leaker = machine.spawn("indexer", age=100, rss=200 * MIB)
        machine.run(3)
        assert leaker.signals == ["KILL"], (above, key)
        status = Status(partial(machine.loop.snapshot, "workers"), recent).describe()
        assert "Recent recycles" in render_page(status, everything=True)


def test_a_stop_that_began_in_the_future_goes_on_from_now():
    state = deepcopy(STATE)
    state["policy"]["stops"]["101:90000"] |= {"began": 9e9, "step_began": 9e9, "idle": None}
    machine, draining, _ = resumed(state)
    machine.run(670)
    assert draining.signals == ["USR1", "TERM", "KILL"]
