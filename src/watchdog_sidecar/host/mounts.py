"""A process's mount table."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Mount(NamedTuple):
    device: str
    root: PurePosixPath  # the folder of that device which is mounted
    point: PurePosixPath
    kind: str
    options: list[str]  # of the file system


def read_mounts(process: Path) -> list[Mount]:
    # 36 25 0:31 /docker/abc /sys/fs/cgroup/memory rw,nosuid shared:9 - cgroup cgroup rw,memory
    mounts = []
    for line in os.fsdecode((process / "mountinfo").read_bytes()).split("\n")[:-1]:
        mount, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        root, point = (PurePosixPath(_unescaped(path)) for path in mount[3:5])
        mounts.append(Mount(mount[2], root, point, filesystem[0], filesystem[-1].split(",")))
    return mounts


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
