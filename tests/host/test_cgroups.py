"""cgroup v1 and v2 give the same answers, on fixture folders."""

import os
import shutil
import tempfile

import pytest

from harness.fake_proc import FIRST_PID as PID
from harness.programs import UNINSTALLABLE
from watchdog_sidecar.host.holdings import read_held
from watchdog_sidecar.messages.memory import Cgroup
from watchdog_sidecar.messages.readings import CGROUP, NEIGHBOURS

MIB = 2**20


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


class Hierarchy:
    """As the app sees it. The watchdog's own mounts show only its own cgroup, as in a sidecar."""

    def __init__(self, proc, version, path, mount_root="/"):
        self.proc, self.version, self.process = proc, version, proc.add(PID)
        proc.write(f"{PID}/cgroup", f"0::{path}\n" if version == 2 else f"5:cpu:/\n4:memory:{path}\n0::/\n")
        kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,memory"
        for viewer, root in ((PID, mount_root), ("self", "/sidecar")):
            proc.write(f"{viewer}/mountinfo", f"36 25 0:31 {root} /sys/fs/cgroup rw - {kind}\n")

    def put(self, folder, limit=None, heap=0, tmpfs=0, kernel=0, cache=0, oom_kills=0, pids=()):
        """Sizes are MiB."""
        charged, prefix = (heap + tmpfs + kernel + cache) * MIB, "total_" if self.version == 1 else ""
        stat = {"anon" if self.version == 2 else "rss": heap, "shmem": tmpfs, "active_file": cache / 2}
        stat["inactive_file"] = cache / 2
        files = {"memory.stat": "".join(f"{prefix}{key} {int(size * MIB)}\n" for key, size in stat.items())}
        files["cgroup.procs"] = "".join(f"{pid}\n" for pid in pids)
        if self.version == 2:
            files |= {"memory.max": limit * MIB if limit else "max", "memory.high": "max", "memory.current": charged}
            files["memory.events"] = f"oom 9\noom_kill {oom_kills}\n"
        else:
            files |= {"memory.limit_in_bytes": limit * MIB if limit else 2**63 - 4096, "memory.usage_in_bytes": charged}
            files["memory.kmem.usage_in_bytes"] = kernel * MIB
            files["memory.oom_control"] = f"oom_kill_disable 0\noom_kill {oom_kills}\n"
        for name, content in files.items():
            self.proc.write(f"{PID}/root/sys/fs/cgroup/{folder}/{name}", str(content))

    def read(self, figure=CGROUP):
        return self.proc.source.measure(self.process, figure, None)


def test_use_is_all_that_cannot_be_reclaimed_and_each_limit_on_the_way_up_counts(proc, version):
    tree = Hierarchy(proc, version, "/slice/open/unit")
    tree.put("slice", 300, heap=200, cache=100)
    tree.put("slice/open", heap=50)
    tree.put("slice/open/unit", 100, heap=30, tmpfs=10, kernel=5, cache=50)
    found = tree.read()
    kernel = 5 if version == 2 else 0  # v1 does not say whether that is a cache
    unit = Cgroup("/slice/open/unit", 100 * MIB, (40 + kernel) * MIB, 10 * MIB, kernel * MIB, (60 - kernel) * MIB)
    assert found.limited == (unit, Cgroup("/slice", 300 * MIB, 200 * MIB, until_kill=100 * MIB))
    assert (found.name, found.ceiling, found.machine) == ("/slice/open/unit", 100 * MIB, 8192 * MIB)


@pytest.mark.parametrize("path", ["/../app", "/docker/abc"])
def test_a_containers_cgroup_is_read_through_its_own_mount(proc, version, path):
    tree = Hierarchy(proc, version, path, mount_root=path)
    tree.put(".", 64, heap=3)
    assert tree.read().limited == (Cgroup(path, 64 * MIB, 3 * MIB, until_kill=61 * MIB),)


def test_no_limit_is_not_the_same_as_one_that_cannot_be_read(proc, version):
    tree = Hierarchy(proc, version, "/unit")
    with pytest.raises(PermissionError):
        tree.read()
    tree.put("unit", heap=3)
    assert tree.read().ceiling is None


def test_a_throttle_is_a_ceiling_too(proc, version):
    tree = Hierarchy(proc, version, "/unit")
    tree.put("unit", 100)
    proc.write(f"{PID}/root/sys/fs/cgroup/unit/memory.high", str(75 * MIB))
    assert tree.read().ceiling == (75 if version == 2 else 100) * MIB


def test_a_throttle_alone_has_no_kill_line(proc):
    tree = Hierarchy(proc, 2, "/unit")
    tree.put("unit", heap=99)
    proc.write(f"{PID}/root/sys/fs/cgroup/unit/memory.high", str(100 * MIB))
    assert tree.read().limited == (Cgroup("/unit", 100 * MIB, 99 * MIB, until_kill=None),)


@pytest.mark.parametrize(
    ("free", "allowed", "until_kill"), [(0, None, 1), (500, None, 501), (500, 30, 21), (500, 10, 1)]
)
def test_swap_that_it_may_still_use_moves_the_kill_line(proc, version, free, allowed, until_kill):
    """It has 10 MiB in swap, and the limit on that is set on the slice above it."""
    tree = Hierarchy(proc, version, "/slice/unit")
    tree.put("slice", heap=99)
    tree.put("slice/unit", 100, heap=99)
    proc.write("meminfo", f"MemTotal:        8388608 kB\nSwapFree:  {free * 1024} kB\n")
    if allowed:
        v1 = {"memory.memsw.limit_in_bytes": 100 + allowed, "memory.memsw.usage_in_bytes": 109}
        for file, size in (v1 if version == 1 else {"memory.swap.max": allowed, "memory.swap.current": 10}).items():
            proc.write(f"{PID}/root/sys/fs/cgroup/slice/{file}", str(size * MIB))
    assert tree.read().limited[0].until_kill == until_kill * MIB


def test_a_changed_limit_shows_in_the_next_reading(proc, version):
    tree = Hierarchy(proc, version, "/unit")
    for limit in (None, 100, 300, None):
        tree.put("unit", limit, heap=3)
        assert tree.read().ceiling == (limit and limit * MIB)


def test_neighbours_are_those_of_the_fullest_cgroup(proc, version):
    tree = Hierarchy(proc, version, "/slice/unit")
    tree.put("slice", 100, heap=90)
    tree.put("slice/unit", 100, heap=5, pids=[PID])
    tree.put("slice/other", pids=[PID + 1])
    proc.add(PID + 1, name=b"java", status="VmRSS: 90112 kB\nRssFile: 8192 kB\n")
    first, second = tree.read(NEIGHBOURS)
    assert (first.pid, first.name, first.size, second.pid) == (PID + 1, "java", 80 * MIB, PID)


def test_oom_kills_are_told_by_cgroup_even_once_that_has_gone(proc, version):
    def kills_after(total):
        proc.write("vmstat", f"pgfault 7\noom_kill {total}\nthp 0\n")
        return proc.source.new_oom_kills()

    tree = Hierarchy(proc, version, "/slice/unit")
    tree.put("slice")
    tree.put("slice/unit", 100, oom_kills=4)
    tree.read()
    assert kills_after(1) == {"": (1, False)}
    tree.put("slice/unit", 100, oom_kills=5)
    assert (kills_after(2), kills_after(2)) == ({"/slice/unit": (1, True)}, {})
    shutil.rmtree(proc.root / f"{PID}/root/sys/fs/cgroup/slice/unit")
    tree.put("slice", oom_kills=1)
    assert kills_after(3) == {"": (1, False), "/slice/unit": (1, False)}
    assert ("/slice/unit" in kills_after(4)) == (version == 1), "only v2 counts them above too"


@pytest.mark.parametrize("kind", ["tmpfs", "memfd"])
def test_unlinked_files_in_memory_and_buffers_are_held(kind):
    if kind == "memfd" and not hasattr(os, "memfd_create"):
        pytest.skip(f"needs a Python that was built with memfd_create {UNINSTALLABLE}")
    before = read_held("/proc/self")
    with tempfile.TemporaryFile(dir="/dev/shm") if kind == "tmpfs" else open(os.memfd_create("x"), "wb") as file:
        file.write(bytes(MIB))
        pipe = os.pipe()
        after = read_held("/proc/self")
        os.close(pipe[0])
        os.close(pipe[1])
    assert (after.tmpfs - before.tmpfs, after.buffers - before.buffers) == (MIB, 2)


def test_a_limit_of_zero_is_no_ceiling(proc):
    tree = Hierarchy(proc, 2, "/unit")
    tree.put("unit", 100, heap=3)
    proc.write(f"{PID}/root/sys/fs/cgroup/unit/memory.high", "0\n")
    assert tree.read().ceiling == 100 * MIB
