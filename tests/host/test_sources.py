"""/proc and psutil give the same answers about real processes."""

import os
import subprocess

import psutil
import pytest

from harness.family import Family
from harness.sandbox import alive
from harness.waiting import wait_for
from watchdog_sidecar.host.portable import Portable
from watchdog_sidecar.host.procfs import Procfs
from watchdog_sidecar.host.source import GONE
from watchdog_sidecar.messages.readings import CPU_TIME, FDS, SMAPS, THREADS

MIB = 2**20


@pytest.fixture(params=[Procfs, Portable])
def source(request):
    return request.param()


def rss_of(source, probe):
    try:
        return source.sizes_of(probe.read())[0]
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
    smaps = source.measure(worker, SMAPS, None)
    assert 20 * MIB < smaps.uss < 30 * MIB < 40 * MIB < smaps.pss < 60 * MIB < smaps.rss
    assert source.measure(worker, THREADS, None) == 2
    assert source.measure(worker, FDS, None) in (3, 4)
    assert source.measure(worker, CPU_TIME, None) == pytest.approx(sum(real.cpu_times()[:2]), abs=0.1)


def test_a_zombie_is_gone(source, sandbox):
    [real] = Family(sandbox, 1, master="respawn = False").first
    probe = source.rss_probe(source.describe(real.pid, ()))
    real.kill()
    wait_for(lambda: not alive(real))
    assert (source.start_of(real.pid), source.describe(real.pid, ()), rss_of(source, probe)) == (None, None, 0)
    probe.close()


def test_an_exec_is_a_change(source, sandbox):
    family = Family(sandbox, 1)
    [worker] = family.first
    before = source.describe(worker.pid, ())
    assert not source.has_changed(before, ("user", "kinship"))
    family.tell(worker, "os.execvp('sleep', ['sleep', '999'])", wait=False)
    wait_for(lambda: worker.cmdline() == ["sleep", "999"])
    assert source.has_changed(before, ())
    assert not source.describe(worker.pid, ()).forked


def test_a_process_whose_main_thread_has_exited_still_counts(sandbox):
    family, source = Family(sandbox, 1), Procfs()
    [real] = family.first
    before = source.describe(real.pid, ())
    code = "import ctypes, threading; grow(30); threading.Thread(target=time.sleep, args=(999,)).start()"
    family.tell(real, f"{code}; ctypes.CDLL(None).pthread_exit(0)", wait=False)
    wait_for(lambda: real.status() == "zombie")
    after = source.describe(real.pid, ())
    assert (after.start, after.cmdline, after.image) == (before.start, before.cmdline, before.image)
    assert rss_of(source, source.rss_probe(after)) > 30 * MIB < source.measure(after, SMAPS, None).uss
    real.kill()


def test_cpu_time_stands_still_until_the_process_runs_however_briefly(sandbox):
    shell, source = sandbox.start(["sh", "-c", "read _; exec sleep 999"], stdin=subprocess.PIPE), Procfs()
    if source.cpu_time(shell.pid) is None:
        pytest.skip("needs a real Linux kernel, not a sandbox")
    real = psutil.Process(shell.pid)
    wait_for(lambda: real.status() == psutil.STATUS_SLEEPING and real.cmdline())
    before = source.cpu_time(shell.pid)
    assert source.describe(shell.pid, ()) and source.cpu_time(shell.pid) == before
    shell.stdin.close()
    wait_for(lambda: real.cmdline() == ["sleep", "999"] and source.cpu_time(shell.pid) > before)
