"""A limit on the whole pod, as its sidecar sees it."""

import os
from types import SimpleNamespace

import pytest

from harness.fake_proc import FIRST_PID
from watchdog_sidecar.host.procfs import Procfs
from watchdog_sidecar.messages.readings import CGROUP

MIB = 2**20


def container(proc, name, *, limit=None, used=0, heaps=(1,)):
    """Its first process. Without a limit, its cgroup cannot be read, as if it were another user's. Sizes are MiB."""
    processes = []
    for heap in heaps:
        pid = FIRST_PID + len(list(proc.root.iterdir()))
        processes.append(proc.add(pid, status=f"RssAnon:\t{heap * 1024} kB\n"))
        proc.write(f"{pid}/cgroup", f"0::{name}\n")
        if limit:
            proc.write(f"{pid}/mountinfo", f"36 25 0:31 {name} /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
            files = {"memory.max": limit * MIB, "memory.current": used * MIB, "memory.stat": "", "cgroup.procs": ""}
            for file, text in files.items():
                proc.write(f"{pid}/root/sys/fs/cgroup/{file}", f"{text}\n")
    return processes[0]


@pytest.mark.parametrize(("pod_limit", "used"), [(500, 200 + 30 + 100 + 40), (500 + 96, 200)])
def test_other_containers_count_only_against_a_limit_that_is_the_pods(proc, monkeypatch, pod_limit, used):
    proc.write("self/mountinfo", "")
    worker = container(proc, "/../app", limit=500, used=200, heaps=(60, 60, 60))
    container(proc, "/", limit=96, used=30)
    container(proc, "/../cache", limit=500, used=100, heaps=(10, 10))
    container(proc, "/../proxy", heaps=(35, 40))
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_blocks=pod_limit * 256, f_frsize=4096))
    [cgroup] = Procfs(str(proc.root)).measure(worker, CGROUP, None).limited
    assert (cgroup.ceiling, cgroup.used) == (500 * MIB, used * MIB)
