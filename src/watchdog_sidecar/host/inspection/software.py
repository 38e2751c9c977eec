"""The code that a process runs: the version of its server, and the app's files."""

import glob
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from watchdog_sidecar.host.files import read_small
from watchdog_sidecar.host.inspection.launch import arguments, environment, path_of

_IN_PACKAGES = re.compile(r"(.*/(?:site|dist)-packages)/([^/.]+)")
_GUNICORN_VERSION = re.compile(rb"^version_info = \((\d+), (\d+), (\d+)", re.MULTILINE)
_CELERY_VERSION = re.compile(rb"^__version__ = .(\d+)\.(\d+)", re.MULTILINE)
_UWSGI_BINARY = re.compile(r"/(?:py|lib)?uwsgi[^/]*$")
_UWSGI_VERSION = re.compile(rb"\0(2)\.([01])\.(\d+)[\w.+-]*\0")  # a C string of its own
_MAX_BINARY_BYTES = 64 << 20
_MAX_CODE_FILES = 10_000


def mapped_files(folder: str) -> list[str]:
    with suppress(OSError), open(f"{folder}/maps", "rb") as maps:
        return list(dict.fromkeys(map(os.fsdecode, re.findall(rb" (/.*)", maps.read()))))
    return []


def extensions(mapped: list[str]) -> frozenset[str]:
    return frozenset(found[2] for path in mapped if (found := _IN_PACKAGES.match(path)))


def _version_in(path: str, pattern: re.Pattern[bytes]) -> tuple[int, ...] | None:
    with suppress(OSError):
        if found := pattern.search(read_small(path, _MAX_BINARY_BYTES, flags=0)[1] or b""):
            return tuple(map(int, found.groups()))
    return None


def uwsgi_version(folder: str, mapped: list[str]) -> tuple[int, ...] | None:
    # `exe` still reads after an upgrade has replaced the file.
    paths = [path_of(folder, path) for path in mapped if _UWSGI_BINARY.search(path)]
    with suppress(OSError):
        if _UWSGI_BINARY.search(os.readlink(f"{folder}/exe")):
            paths = [f"{folder}/exe"]
    return next(filter(None, (_version_in(path, _UWSGI_VERSION) for path in paths)), None)


def gunicorn_version(folder: str, mapped: list[str]) -> tuple[int, ...] | None:
    paths = (f"{place}/gunicorn/__init__.py" for place in _import_path(folder, mapped))
    return next(filter(None, (_version_in(path, _GUNICORN_VERSION) for path in paths)), None)


def celery_version(folder: str) -> tuple[int, ...] | None:
    paths = (f"{place}/celery/__init__.py" for place in _import_path(folder, mapped_files(folder)))
    return next(filter(None, (_version_in(path, _CELERY_VERSION) for path in paths)), None)


def _import_path(folder: str, mapped: list[str]) -> Iterator[str]:
    """As much of `sys.path` as shows from outside. Under a title, setproctitle's own library shows its folder."""
    yield from (path_of(folder, path) for path in environment(folder).get("PYTHONPATH", "").split(":") if path)
    for program in arguments(folder)[:2]:  # the interpreter and the script, each in some PREFIX/bin
        if "/" in program:
            prefix = path_of(folder, os.path.dirname(os.path.dirname(program)))
            yield from sorted(glob.glob(f"{glob.escape(prefix)}/lib/python3*/*-packages"))
    yield from dict.fromkeys(path_of(folder, found[1]) for path in mapped if (found := _IN_PACKAGES.match(path)))


def newest_code(folder: str) -> tuple[float, str] | None:
    """Of the Python files in its working folder and the packages there. The time is monotonic."""
    top = f"{folder}/cwd/"
    try:
        status = os.stat(top)
    except OSError:
        return None
    return _newest_code(_Folder((status.st_dev, status.st_ino), int(time.monotonic()), top))


@dataclass(frozen=True)
class _Folder:
    """The workers of a pool share their folder, so one walk serves all that are inspected in the same second."""

    inode: tuple[int, int]
    second: int
    path: str = field(compare=False)


@lru_cache(maxsize=8)
def _newest_code(top: _Folder) -> tuple[float, str] | None:
    now = time.time()
    changes = (change for change in islice(_python_files(top.path), _MAX_CODE_FILES) if change[0] <= now)
    if not (newest := max(changes, default=None)):
        return None
    return time.monotonic() - (time.time() - newest[0]), newest[1].removeprefix(top.path)


def _python_files(folder: str) -> Iterator[tuple[float, str]]:
    """Each with its ctime, since rsync and tar set the mtime back."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.stat(follow_symlinks=False).st_ctime, entry.path
            elif entry.is_dir(follow_symlinks=False) and (
                entry.name == "src" or os.path.exists(f"{entry.path}/__init__.py")
            ):
                yield from _python_files(entry.path)
