"""What a released version documented or stored goes on working. Add fixtures for a new release, and change none."""

import json
import re
import shutil
from dataclasses import replace
from math import inf
from pathlib import Path

import pytest

from harness.simulation import MIB, Machine
from watchdog_sidecar.config.load import parse
from watchdog_sidecar.host.counters import parse_report
from watchdog_sidecar.host.notes import load_notes
from watchdog_sidecar.host.state_file import StateFile
from watchdog_sidecar.messages.readings import Report, SurgeNote
from watchdog_sidecar.report.metrics import Metrics
from watchdog_sidecar.report.recent import RecentRecycles
from watchdog_sidecar.report.status import Status

FIXTURES = Path(__file__).with_name("fixtures")
# Each begins with a comment that says where it stood.
CONFIGS = (FIXTURES / "configs-0.1.yaml").read_text().split("---\n")


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.splitlines()[0])
def test_a_config_of_the_first_manual_loads(config):
    assert parse("/etc/watchdog.yaml", config.encode()).pools


def test_the_metrics_of_the_first_manual_are_served():
    machine = Machine("match: {cmdline: app}, max_rss: 100MiB, max_age: 6h, max_jobs: 500")
    machine.server(2)
    page = Metrics(machine.config, lambda: 0).render(machine.run(2).loop.snapshot("none")).decode()
    served = set(re.findall(r"^(?:# TYPE )?(watchdog_\w+)", page, re.M))
    assert set((FIXTURES / "metrics-0.1.txt").read_text().split()) - served == set()


def test_counter_file_1_is_read():
    report, start = parse_report((FIXTURES / "counter-file-1").read_bytes())
    assert report == Report(42, busy=1, since=4892.313, job="GET /orders/:id", ready=True, adapter="rq")
    assert start == 489189


def test_surge_note_1_is_read(tmp_path):
    shutil.copy(FIXTURES / "surge-note-1", tmp_path / "4100.surge")
    assert load_notes(str(tmp_path)) == [SurgeNote((4100, 880011), workers=3, lowered=False, newest=880342)]


def machine_of_the_state_file():
    """The file was saved 30 s into this scene, after three futile recycles and `watchdog pause web`."""
    machine = Machine("""
        web: {match: {cmdline: ^app}, max_rss: 100MiB, stop: [TERM, 60s, KILL]}
        futile: {match: {cmdline: ^mailer}, max_rss: 100MiB, boot_time: 1s}
    """)
    _, workers = machine.server(3, drains_in=inf)
    workers[0].rss = 150 * MIB
    return machine, workers


def test_state_file_1_is_resumed(tmp_path):
    machine, workers = machine_of_the_state_file()
    file = StateFile(replace(machine.config, state_dir=str(tmp_path)), "/etc/watchdog.yaml", pytest.fail)
    shutil.copy(FIXTURES / "state-file-1", file.path)
    saved = file.load()
    machine.now += 30
    machine.saved = json.dumps(saved["policy"])
    machine.restart_watchdog()
    mailer = machine.spawn("mailer", age=2, rss=120 * MIB)

    machine.run(25)
    assert (machine.signalled, machine.holds("futile")) == ([], {"futile"})
    assert machine.pool("web").paused_for > 3000
    machine.run(10)
    assert workers[0].signals == ["KILL"]  # the rest of its stop, with no second TERM
    assert mailer.signals == []
    mailer.rss = 160 * MIB
    assert machine.run(2).signalled == [workers[0], mailer]  # the back-off spares no worker that grows on
    status = Status(lambda: machine.loop.snapshot("workers"), RecentRecycles(saved["recycles"], lambda _: None))
    assert (workers[0].pid, "rss") in [(row["pid"], row["reason"]) for row in status.describe()["recycles"]]
