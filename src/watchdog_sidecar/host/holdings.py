"""The memory that a process keeps alive through its descriptors. It runs off the loop."""

import os
from contextlib import suppress
from pathlib import Path

from watchdog_sidecar.host.mounts import read_mounts
from watchdog_sidecar.messages.memory import Held


def read_held(folder: str) -> Held:
    """`folder` is the process's folder in /proc."""
    in_memory = {mount.device for mount in read_mounts(Path(folder)) if mount.kind == "tmpfs"}
    files, buffers = {}, 0
    for name in os.listdir(f"{folder}/fd"):
        with suppress(FileNotFoundError):
            target = os.readlink(link := f"{folder}/fd/{name}")
            if target.startswith(("pipe:", "socket:")):
                buffers += 1
            elif target.endswith(" (deleted)"):
                status = os.stat(link)
                if target.startswith("/memfd:") or f"{os.major(status.st_dev)}:{os.minor(status.st_dev)}" in in_memory:
                    files[status.st_dev, status.st_ino] = 512 * status.st_blocks
    return Held(sum(files.values()), buffers)
