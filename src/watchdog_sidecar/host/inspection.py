"""Gathers from /proc what a runtime wants to know of one process. It runs off the loop."""

import os
import re
import signal
from contextlib import suppress

from watchdog_sidecar.host.source import GONE
from watchdog_sidecar.messages.inspection import Inspection


def inspect(folder: str, marker: re.Pattern[str] | None, caught: int, ignored: int, threads: int) -> Inspection:
    """`folder` is the process's own in /proc. `caught` and `ignored` are masks of signals."""
    files, marked = _open_files(folder, marker) if marker else ({}, None)
    mtimes = None if marked is None else tuple(status.st_mtime for status in marked)
    modes = tuple(status.st_mode & 0o777 for status in marked or ())
    return Inspection(files, mtimes, _signals(caught), _signals(ignored), threads, modes)


def _signals(mask: int) -> frozenset[str]:
    return frozenset(s.name[3:] for s in signal.Signals if s < 32 and mask >> (s - 1) & 1)


def _open_files(folder: str, marker: re.Pattern[str]) -> tuple[dict[int, str], list[os.stat_result] | None]:
    files, marked = {}, []
    try:
        for name in os.listdir(f"{folder}/fd"):
            with suppress(*GONE):
                files[int(name)] = target = os.readlink(f"{folder}/fd/{name}")
                if marker.search(target):
                    marked.append(os.stat(f"{folder}/fd/{name}"))
    except PermissionError:
        return {}, None
    return files, marked
