"""The host and the policy together, on a fake /proc."""

import os
import selectors
import time
from dataclasses import replace

from harness.fake_proc import FIRST_PID as PID
from harness.family import Family
from harness.simulation import config_of
from harness.waiting import wait_for
from watchdog_sidecar.host.procfs import Procfs
from watchdog_sidecar.host.signals import Signaller
from watchdog_sidecar.host.system import System
from watchdog_sidecar.loop import Loop


class DryRun:
    def __init__(self, proc, tmp_path, rules):
        config = config_of(f"match: {{cmdline: app}}, {rules}")
        config = replace(config, counter_dir=str(tmp_path), interval=0.02)
        self.events = []
        self.loop = Loop(config, System(proc.source), self.events.append, {}, save=None)

    def until(self, condition):
        wait_for(lambda: self.loop.go_round() or condition(), lambda: f"the condition, after {self.events}")

    def said(self, words):
        return [event.message for event in self.events if words in event.message]

    def workers(self):
        return {worker.pid: worker for pool in self.loop.snapshot("workers").pools for worker in pool.processes}

    def judged(self, pid):
        return (worker := self.workers().get(pid)) and worker.limits[0].value is not None


def test_an_impossible_age_causes_no_signal(proc, tmp_path):
    proc.add(PID, age=1)
    proc.add(PID + 1, age=-86400)
    run = DryRun(proc, tmp_path, "max_age: 30m")
    run.until(lambda: run.judged(PID) and run.judged(PID + 1))
    proc.add(PID + 2, age=3600)  # it was not there a moment ago
    run.until(lambda: run.judged(PID + 2))
    assert not run.said(f"worker {PID + 1}") + run.said(f"worker {PID + 2}")


def test_the_wall_clock_moves_no_age(proc, tmp_path, monkeypatch):
    proc.add(PID, age=10)
    run = DryRun(proc, tmp_path, "max_age: 1h")
    real = time.time
    for offset, pid in ((7200, PID + 1), (-7200, PID + 2)):
        monkeypatch.setattr(time, "time", lambda offset=offset: real() + offset)
        proc.add(pid, age=0.5)
        run.until(lambda pid=pid: run.judged(pid))
    assert all(0 <= worker.age < 600 for worker in run.workers().values())
    assert not run.said("would stop")


def test_a_hung_read_is_told_once_and_blinds_it_to_no_other(proc, tmp_path):
    proc.add(PID, state="D")
    (cmdline := proc.root / f"{PID}/cmdline").unlink()
    os.mkfifo(cmdline)
    proc.add(PID + 1, rss=2**30)
    run = DryRun(proc, tmp_path, "max_rss: 100MiB")
    run.until(lambda: run.said("hangs") and run.said(f"would stop worker {PID + 1}"))
    proc.add(PID + 2, rss=2**30)
    run.until(lambda: run.said(f"would stop worker {PID + 2}"))
    assert len(run.said("hangs")) == 1


def test_a_new_title_is_noticed(proc, tmp_path):
    proc.add(PID, b"booting\0", rss=2**30)
    run = DryRun(proc, tmp_path, "max_rss: 100MiB")
    run.until(lambda: PID in run.loop.policy.discovery.tree.processes)
    proc.write(f"{PID}/cmdline", b"app\0")
    run.until(lambda: run.said("would stop"))
    assert len(run.said(f"would stop worker {PID}")) == 1


def test_a_signal_goes_to_an_identity_not_to_a_pid(sandbox):
    family, source = Family(sandbox, 1, worker="drains_in = None"), Procfs()
    [real] = family.first
    process = source.describe(real.pid, ())
    earlier_owner = replace(process, start=1)
    with selectors.DefaultSelector() as selector:
        signaller = Signaller(source, selector)
        assert signaller.send(earlier_owner, "USR1", await_exit=False) == "gone"
        assert signaller.send(process, "USR2", await_exit=False) is None
    assert wait_for(lambda: family.signals(real)) == ["USR2"]
