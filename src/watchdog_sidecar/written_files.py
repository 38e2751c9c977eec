"""Finds the files for which a process may hold data that only its finalizers would write."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from watchdog_sidecar.protocol import ANSWERS


def has_written_files(folder: str, pid: int, flushed_anyway: Iterable[int] = ()) -> bool:
    """`folder` is the process's own in /proc, and `pid` the one that it knows itself by, which names its counter file.

    The standard streams do not count, nor the files of the descriptors `flushed_anyway`.
    """
    written, could_be_mapped = Counter[str](), Counter[str]()
    exempt = {_written_path(f"{folder}/fd/{descriptor}") for descriptor in (1, 2, *flushed_anyway)}
    for name in os.listdir(f"{folder}/fd"):
        path = _written_path(link := f"{folder}/fd/{name}")
        if path and path not in exempt and os.path.basename(path).removeprefix(ANSWERS) != str(pid):
            written[path] += 1
            with suppress(OSError):
                could_be_mapped[path] += bool(os.lstat(link).st_mode & stat.S_IRUSR)
    if +could_be_mapped:  # each `mmap` object keeps a descriptor of its own, which has no buffer
        written -= could_be_mapped & _mappings(folder)
    return bool(written)


def _written_path(link: str) -> str:
    """Empty unless the descriptor is open for writing, on a file that would outlast the process."""
    with suppress(OSError):
        status = os.stat(link)
        if stat.S_ISREG(status.st_mode) and status.st_nlink and os.lstat(link).st_mode & stat.S_IWUSR:
            return os.readlink(link)
    return ""


def _mappings(folder: str) -> Counter[str]:
    # 7f2c4c000000-7f2c4c021000 rw-s 00000000 fe:01 1835009    /var/lib/shop/index
    with open(f"{folder}/maps", "rb") as lines:
        return Counter(os.fsdecode(line.rstrip(b"\n").split(maxsplit=5)[-1]) for line in lines)
