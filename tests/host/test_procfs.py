import pytest

from harness.fake_proc import FIRST_PID as PID
from harness.simulation import config_of
from watchdog_sidecar.host.surroundings import shortcomings
from watchdog_sidecar.messages.readings import SMAPS, SWAP, Smaps

GIB = 2**30


def test_titles_do_not_shift_the_fields(proc):
    plain = proc.add(PID)
    odd = proc.add(PID + 1, b"a) (b\n\xff" + b"x" * 8192 + b"\0end" + b"\0" * 300, name=b"a) S 9 (b\n\xff")
    assert (odd.ppid, odd.session, odd.name) == (plain.ppid, PID + 1, "a) S 9 (b\n\ufffd")
    assert odd.cmdline == "a) (b\n\ufffd" + "x" * 8192 + " end"


def test_kernel_threads_and_zombies_are_no_processes(proc):
    assert proc.add(PID, flags=0x200000) is None
    assert proc.add(PID + 1, state="Z") is None
    assert proc.add(PID + 2, state="D", flags=0x40).forked


def test_swap_and_smaps_without_the_rollup(proc):
    process = proc.add(PID, status="VmSwap:\t  409600 kB\n")
    mapping = "Rss: 30 kB\nPss: 20 kB\nPss_Dirty: 9 kB\nPrivate_Clean: 4 kB\nPrivate_Dirty: 6 kB\nSwapPss: 1 kB\n"
    proc.write(f"{PID}/smaps", mapping * 2)
    assert proc.source.measure(process, SWAP, None) == 400 * 2**20
    assert proc.source.measure(process, SMAPS, None) == Smaps(40 * 1024, 20 * 1024, 2 * 1024, 60 * 1024)
    config = config_of("runtime: gunicorn, max_pss: 1GiB")
    assert sum("no smaps_rollup" in line for line in shortcomings(config, str(proc.root))) == 1


def cgroup(proc, pid, version, path, limits, mount_root="/"):
    """The app's view: its cgroup, its mount of the hierarchy, and the limits below that mount."""
    proc.write(f"{pid}/cgroup", f"0::{path}\n" if version == 2 else f"5:cpu:/\n4:memory:{path}\n0::/\n")
    kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,memory"
    proc.write(f"{pid}/mountinfo", f"36 25 0:31 {mount_root} /sys/fs/cgroup rw - {kind}\n")
    for folder, limit in limits.items():
        name = "memory.max" if version == 2 else "memory.limit_in_bytes"
        proc.write(f"{pid}/root/sys/fs/cgroup/{folder}/{name}", f"{limit}\n")


@pytest.mark.parametrize(
    ("version", "path", "limits", "mount_root", "expected"),
    [
        (2, "/a/b", {".": "max", "a": 2 * GIB, "a/b": "max"}, "/", 2 * GIB),
        (2, "/a", {".": "max", "a": "max"}, "/", 8 * GIB),
        (2, "/../app", {".": GIB}, "/../app", GIB),
        (1, "/docker/abc", {".": GIB}, "/docker/abc", GIB),
        (1, "/", {".": 9223372036854771712}, "/", 8 * GIB),
        (2, "/a", {}, "/", None),
    ],
    ids=["limit above", "unlimited", "v2 from a sidecar", "v1 in a container", "v1 unlimited", "unreadable"],
)
def test_the_memory_limit_is_the_workers_own(proc, version, path, limits, mount_root, expected):
    cgroup(proc, PID, version, path, limits, mount_root)
    cgroup(proc, "self", version, "/sidecar", {".": 64 * 2**20}, "/sidecar")
    assert proc.source.memory_limit([PID]) == expected


def test_workers_in_cgroups_of_their_own_share_the_nearest_common_one(proc):
    for pid, name in ((PID, "a"), (PID + 1, "b")):
        cgroup(proc, pid, 2, f"/pool/{name}", {".": "max", "pool": 4 * GIB, f"pool/{name}": GIB})
    assert proc.source.memory_limit([PID, PID + 1]) == 4 * GIB
