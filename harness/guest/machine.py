"""Boots a guest, in which inside/runner.py plays scenarios side by side."""

import json
import math
import shutil
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

from harness.contrib import ROOT
from harness.guest import kubelet, systemd
from harness.guest.debian import kernel_and_root, make_disk
from harness.guest.product import compile_for_guest, product_images
from harness.guest.scenario import INSIDE, Result
from harness.namespaces import new_pid_namespace
from harness.pods import need_namespaces
from harness.programs import need_program

# For each boot, the guest's console, and all that each scenario brought back.
RUNS = ROOT / ".tools/guest-runs"

# The kinds of guest: what prepares each, and its own kernel options.
BOOTS = {
    "systemd": (systemd.prepare, []),
    "systemd_v1": (systemd.prepare, ["systemd.unified_cgroup_hierarchy=0"]),
    "systemd_swap": (systemd.prepare_with_swap, []),
    "kubelet": (kubelet.prepare, []),
}
# CPU time, so that a guest on a busy machine is not given up. One that hangs still uses some, for its clock's tick.
_MOST_CPU_SECONDS = 1800
# More would keep the guest's one core so busy that they delay each other.
_SCENARIOS_PER_GUEST = 14

_KERNEL_OPTIONS = [
    "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 audit=0 cryptomgr.notests",
    # An idle guest's clock jumps to its next timer. A steady tick keeps it from jumping far while the disk is busy.
    "nohz=off nvme_core.io_timeout=3600",
    "systemd.condition-first-boot=no systemd.condition-needs-update=no",
    'systemd.run="mount /dev/nvme0n2 /mnt"',
    f'systemd.run="python3 {INSIDE}/runner.py"',
    "systemd.run_success_action=poweroff-immediate systemd.run_failure_action=poweroff-immediate",
]


def shared_out(scenarios, most=_SCENARIOS_PER_GUEST):
    """The scenarios as lists, one for each guest. Those that need one kind of guest are spread evenly."""
    shares = []
    for boot in BOOTS:
        alike = [scenario for scenario in scenarios if scenario.boot == boot]
        guests = math.ceil(len(alike) / most)
        shares += [alike[first::guests] for first in range(guests)]
    return shares


def run_guest(name, scenarios, make_images=product_images):
    """{scenario's name: Result}. `make_images(folder)` returns {name: Image}, each with its root at folder/name."""
    qemu = need_program("qemu-system-x86_64", "apt install qemu-system-x86")
    debugfs = need_program("debugfs", "apt install e2fsprogs")
    need_namespaces()
    [(prepare, kernel_options)] = [BOOTS[boot] for boot in {scenario.boot for scenario in scenarios}]
    kept = RUNS / name
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    console = kept / "console.log"
    with tempfile.TemporaryDirectory() as scratch:
        files, disk = Path(scratch, "files"), Path(scratch, "test.img")
        _fill(files, scenarios, make_images, prepare)
        make_disk(files, disk, "2G")
        options = _options(disk, console, kernel_options)
        subprocess.run([*new_pid_namespace(), "prlimit", f"--cpu={_MOST_CPU_SECONDS}", qemu, *options], check=True)
        text = subprocess.run([debugfs, "-R", "cat results.json", disk], capture_output=True).stdout
    assert text, f"the guest left no results. Its console:\n{console.read_text(errors='replace')[-8000:]}"
    results = {name: Result(**fields) for name, fields in json.loads(text).items()}
    for name, result in results.items():
        (kept / f"{name}.txt").write_text(
            f"{result.report()}--- status\n{result.status}\n--- metrics\n{result.metrics}"
        )
    return results


def _fill(files, scenarios, make_images, prepare):
    """Gather what the guest will have in /mnt."""
    shutil.copytree(Path(__file__).with_name("inside"), files / "inside")
    compile_for_guest(files / "inside")
    images = make_images(files / "images")
    plan = {"prepare": prepare(files, images), "scenarios": [asdict(scenario) for scenario in scenarios]}
    (files / "plan.json").write_text(json.dumps(plan))


def _options(disk, console, kernel_options):
    kernel, root = kernel_and_root()
    return [
        # Each instruction takes 1 ns of the guest's time, however busy this machine is, and idle time is skipped.
        *("-accel", "tcg", "-icount", "shift=0,sleep=off", "-rtc", "clock=vm"),
        *("-smp", "1", "-m", "3072", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-serial", f"file:{console}", "-kernel", kernel, "-append", " ".join(_KERNEL_OPTIONS + kernel_options)),
        *("-device", "nvme,serial=guest"),
        *("-drive", f"file={root},format=raw,if=none,id=root,snapshot=on", "-device", "nvme-ns,drive=root,nsid=1"),
        *("-drive", f"file={disk},format=raw,if=none,id=test,cache=unsafe", "-device", "nvme-ns,drive=test,nsid=2"),
    ]
