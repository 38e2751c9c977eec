"""What the kernel says of a cgroup's memory, under cgroup v2 or v1. It is read apart from the product's own code."""

from pathlib import Path

V1 = Path("/sys/fs/cgroup/memory").is_dir()
ROOT = Path("/sys/fs/cgroup/memory" if V1 else "/sys/fs/cgroup")


def events(cgroup):
    """With those of the cgroups below."""
    if V1:
        return {"high": 0, "oom_kill": sum(_table(file)["oom_kill"] for file in cgroup.rglob("memory.oom_control"))}
    return _table(cgroup / "memory.events")


def peak(cgroup):
    return _number(cgroup / ("memory.max_usage_in_bytes" if V1 else "memory.peak"))


def use(cgroup):
    """What cannot be reclaimed, in RAM or in swap. Cgroup v1 does not say how much of the kernel's memory that is."""
    stat = _table(cgroup / "memory.stat")
    if V1:
        return stat["total_rss"] + stat["total_shmem"] + stat["total_swap"]
    reclaimable = stat["active_file"] + stat["inactive_file"] + stat["slab_reclaimable"] + stat["swapcached"]
    return _number(cgroup / "memory.current") + _number(cgroup / "memory.swap.current") - reclaimable


def _number(file):
    return int(file.read_text())


def _table(file):
    return {name: int(count) for name, count in map(str.split, file.read_text().splitlines())}
