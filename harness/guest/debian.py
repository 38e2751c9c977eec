"""The guest's kernel and root disk: this machine's Debian release, from the mirrors that its apt uses."""

import platform
import re
import shutil
import tempfile
from pathlib import Path

from harness.contrib import output
from harness.guest.cache import cached
from harness.programs import need_program

_PACKAGES = "systemd,systemd-sysv,dbus,python3,procps,iproute2,containerd,runc,supervisor"


def kernel_and_root():
    folder = cached("debian", [platform.freedesktop_os_release()["VERSION_CODENAME"], _PACKAGES], _build)
    return folder / "vmlinuz", folder / "root.img"


def make_disk(files, disk, size):
    """An ext4 image of a folder. The file is sparse, so free space costs nothing."""
    mke2fs = need_program("mke2fs", "apt install e2fsprogs")
    output(mke2fs, "-q", "-t", "ext4", "-O", "^has_journal", "-d", files, disk, size)


def take_from_package(package, pattern, target):
    """Copy one file out of a Debian package, without installing it."""
    with tempfile.TemporaryDirectory() as scratch:
        output("apt-get", "download", package, cwd=scratch)
        output("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), scratch)
        shutil.copy(*Path(scratch).glob(pattern), target)


def _build(folder):
    # Not in the cache's folder, which apt's own user may be unable to reach.
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        scratch.chmod(0o755)
        # The cloud kernel has NVMe and ext4 built in, so it needs no initrd and no modules.
        kernel = re.search(r"Depends: (\S+)", output("apt-cache", "depends", "linux-image-cloud-amd64"))[1]
        take_from_package(kernel, "boot/vmlinuz-*", folder / "vmlinuz")

        line = "deb $(REPO_URI) $(RELEASE) $(COMPONENT)"
        sources = output("apt-get", "indextargets", "--format", line, "Origin: Debian", "Identifier: Packages")
        mmdebstrap = need_program("mmdebstrap", "apt install mmdebstrap")
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        options = ["--variant=apt", f"--include={_PACKAGES}"]
        output(mmdebstrap, *options, release, scratch / "root", *sources.splitlines())
        make_disk(scratch / "root", folder / "root.img", "2G")
