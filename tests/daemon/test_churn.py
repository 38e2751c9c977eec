"""The watchdog keeps nothing of workers that have gone."""

import gc
import itertools
import sys
from time import monotonic

import psutil

from harness.fake_proc import FIRST_PID
from harness.family import READY, Family
from harness.watchdog import Watchdog
from watchdog_sidecar.daemon import Daemon
from watchdog_sidecar.host.source import RssProbe
from watchdog_sidecar.messages.readings import Process


class Crowd:
    """A source of processes that exist in memory only, since 50,000 real ones would take minutes."""

    def __init__(self):
        self.processes, self.probes, self._pids = {}, set(), itertools.count(FIRST_PID)

    def renew(self, count):
        pids = itertools.islice(self._pids, count)
        self.processes = {pid: Process(pid, pid, monotonic() - 0.1, 1, 1, 1, 0, "app", "app", False) for pid in pids}

    def boot_id(self):
        return "boot"

    def pids(self):
        return set(self.processes)

    def last_pid(self):
        return None

    def start_of(self, pid):
        return pid if pid in self.processes else None

    def image_of(self, pid):
        return 0

    def new_oom_kills(self):
        return {}

    def measure(self, process, figure, marker):
        raise PermissionError

    def cpu_time(self, pid):
        return None

    def glimpse(self, pid):
        return None

    def describe(self, pid, details):
        return self.processes.get(pid)

    def has_changed(self, process, details):
        return False

    def rss_probe(self, process):
        self.probes.add(pid := process.pid)
        return RssProbe(lambda: (pid in self.processes) * (1 + pid % 100), lambda: self.probes.remove(pid))

    def sizes_of(self, value):
        return value, 0


def test_fifty_thousand_workers_leave_nothing_behind(sandbox):
    pools = "{p: {match: {cmdline: app}, max_rss: 99B, max_age: 1h}}"
    config = sandbox.write("w.yaml", f"{{interval: 10ms, counter_dir: counters, pools: {pools}}}")
    crowd = Crowd()
    daemon = Daemon(str(config), crowd, dry_run=True)

    def footprint_after(workers):
        for _ in range(workers // 500):
            crowd.renew(500)
            while crowd.probes != crowd.pids():
                daemon.step()
        gc.collect()
        return sys.getallocatedblocks(), daemon.metrics.render(daemon.loop.snapshot("none")).count(b"\n")

    blocks, series = footprint_after(5000)
    later_blocks, later_series = footprint_after(45_000)
    assert later_blocks - blocks < 10_000
    assert later_series == series


def test_real_recycles_leave_no_descriptor(sandbox):
    family = Family(sandbox, 8, worker=f"{READY}; reporter.end(reporter.begin())")
    dog = Watchdog(sandbox, {"p": family.pool(max_jobs=1, max_unavailable=4)})
    dog.wait_metric("recycles_total", 100)
    dog.configure({"p": family.pool(max_jobs=2)})
    dog.wait_log("reloaded")
    # Two for each worker, and a dozen of its own.
    assert dog.wait(lambda: psutil.Process(dog.process.pid).num_fds() <= 2 * 8 + 12, "descriptors to be closed")
    assert dog.wait(lambda: len(list(sandbox.counter_dir.glob("[0-9]*"))) == 8, "counter files to be removed")
