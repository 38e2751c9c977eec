"""/proc and psutil give the same answers about real processes."""

import os

import pytest

from harness.family import Family
from harness.sandbox import alive
from harness.waiting import wait_for
from watchdog_sidecar.host.portable import Portable
from watchdog_sidecar.host.procfs import Procfs
from watchdog_sidecar.host.source import GONE

MIB = 2**20


@pytest.fixture(params=[Procfs, Portable])
def source(request):
    return request.param()


def rss_of(source, probe):
    try:
        return source.rss_of(probe.read())
    except GONE:
        return 0


def test_descriptions(source, sandbox):
    family = Family(sandbox, 1)
    master, worker = (source.describe(each.pid, ()) for each in (family.master, *family.first))
    assert {master.pid, worker.pid} <= source.pids()
    assert (master.forked, worker.forked) == (False, True)
    assert (worker.ppid, worker.session, worker.pgid, worker.uid) == (*[master.pid] * 3, os.geteuid())
    assert worker.cmdline == " ".join(family.master.cmdline())
    assert worker.start == source.start_of(worker.pid) == Procfs().start_of(worker.pid)
    assert worker.started == pytest.approx(Procfs().describe(worker.pid, ()).started, abs=1.5)


def test_figures(source, sandbox):
    code = "grow(20); import threading; threading.Thread(target=time.sleep, args=(999,)).start()"
    [real] = Family(sandbox, 1, master="grow(40)", worker=code).first
    worker = source.describe(real.pid, ())
    probe = source.rss_probe(worker)
    assert rss_of(source, probe) == pytest.approx(real.memory_info().rss, abs=MIB)
    probe.close()
    smaps = source.measure(worker, "smaps", None)
    assert 20 * MIB < smaps.uss < 30 * MIB < 40 * MIB < smaps.pss < 60 * MIB < smaps.rss
    assert source.measure(worker, "threads", None) == 2
    assert source.measure(worker, "fds", None) in (3, 4)
    assert source.measure(worker, "cpu_time", None) == pytest.approx(sum(real.cpu_times()[:2]), abs=0.1)


def test_a_zombie_is_gone(source, sandbox):
    [real] = Family(sandbox, 1, master="respawn = False").first
    probe = source.rss_probe(source.describe(real.pid, ()))
    real.kill()
    wait_for(lambda: not alive(real))
    assert (source.start_of(real.pid), source.describe(real.pid, ()), rss_of(source, probe)) == (None, None, 0)
    probe.close()


def test_an_exec_changes_the_mark(source, sandbox):
    family = Family(sandbox, 1)
    [worker] = family.first
    mark = source.mark(worker.pid, ())
    assert source.mark(worker.pid, ()) == mark
    family.tell(worker, "os.execvp('sleep', ['sleep', '999'])", wait=False)
    wait_for(lambda: worker.cmdline() == ["sleep", "999"])
    assert source.mark(worker.pid, ()) != mark
    assert not source.describe(worker.pid, ()).forked
