"""Gathers from /proc what a runtime wants to know of one process. It runs off the loop."""

import os
import re
import signal
from contextlib import suppress

from watchdog_sidecar.host.inspection import descriptors, fastcgi, launch, software
from watchdog_sidecar.host.source import GONE
from watchdog_sidecar.messages.inspection import (
    CELERY_MARKER,
    GUNICORN_MARKER,
    PHP_FPM_MARKER,
    UWSGI_MARKER,
    Inspection,
    Serving,
)


def inspect(folder: str, marker: re.Pattern[str] | None, caught: int, ignored: int, threads: int) -> Inspection:
    """`folder` is the process's folder in /proc. `caught` and `ignored` are signal masks."""
    files = descriptors.open_files(folder) if marker else None
    marked = []
    for descriptor, target in (files or {}).items():
        if marker and marker.search(target):
            with suppress(*GONE):
                marked.append(os.stat(f"{folder}/fd/{descriptor}"))
    mtimes = None if files is None else tuple(status.st_mtime for status in marked)
    modes = tuple(status.st_mode & 0o777 for status in marked)
    serving = _serving(folder, marker, files)
    return Inspection(files or {}, mtimes, _signals(caught), _signals(ignored), threads, modes, serving)


def _signals(mask: int) -> frozenset[str]:
    return frozenset(s.name[3:] for s in signal.Signals if s < 32 and mask >> (s - 1) & 1)


def _serving(folder: str, marker: re.Pattern[str] | None, files: dict[int, str] | None) -> Serving:
    if marker == PHP_FPM_MARKER:
        return Serving(kept_connections=bool(files and fastcgi.pool_keeps_connections(folder, files)))
    if marker == CELERY_MARKER:
        return Serving(software.celery_version(folder), launch.celery_options(folder))
    if marker not in (GUNICORN_MARKER, UWSGI_MARKER):
        return Serving()
    launched = launch.launched_as(folder)
    options = launch.gunicorn_options(launched) if marker == GUNICORN_MARKER else launch.uwsgi_options(launched)
    if not files:
        return Serving(options=options)
    mapped = software.mapped_files(folder)
    version = software.gunicorn_version if marker == GUNICORN_MARKER else software.uwsgi_version
    pollers, own_listener = descriptors.listening(folder, files)
    return Serving(
        version(launched, mapped if launched == folder else software.mapped_files(launched)),
        options,
        pollers,
        own_listener,
        software.extensions(mapped),
        software.newest_code(folder),
    )
