"""The code that a process runs: the version of its server, and the app's files."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from watchdog_sidecar.host.files import Content, View
from watchdog_sidecar.host.inspection.launch import arguments, environment
from watchdog_sidecar.host.rights import User

_IN_PACKAGES = re.compile(r"(.*/(?:site|dist)-packages)/([^/.]+)")
_GUNICORN_VERSION = re.compile(rb"^version_info = \((\d+), (\d+), (\d+)", re.MULTILINE)
_CELERY_VERSION = re.compile(rb"^__version__ = .(\d+)\.(\d+)", re.MULTILINE)
_UWSGI_BINARY = re.compile(r"/(?:py|lib)?uwsgi[^/]*$")
_UWSGI_VERSION = re.compile(rb"\0(2)\.([01])\.(\d+)[\w.+-]*\0")  # a C string of its own
_MAX_BINARY_BYTES = 64 << 20
_MAX_CODE_FILES = 10_000
# The first ctime seen for each version of a file. Later ones are ignored, since chmod and chown move the ctime too.
_first_ctimes: dict[tuple[int, ...], float] = {}


def mapped_files(folder: str) -> list[str]:
    with suppress(OSError), open(f"{folder}/maps", "rb") as maps:
        return list(dict.fromkeys(map(os.fsdecode, re.findall(rb" (/.*)", maps.read()))))
    return []


def extensions(mapped: list[str]) -> frozenset[str]:
    return frozenset(found[2] for path in mapped if (found := _IN_PACKAGES.match(path)))


def _version_in(
    paths: Iterable[str], read: Callable[[str, int], Content], pattern: re.Pattern[bytes]
) -> tuple[int, ...] | None:
    for path in paths:
        with suppress(OSError):
            if found := pattern.search(read(path, _MAX_BINARY_BYTES)[1] or b""):
                return tuple(map(int, found.groups()))
    return None


def uwsgi_version(folder: str, mapped: list[str]) -> tuple[int, ...] | None:
    view = View.of(folder)
    with suppress(OSError):
        # `exe` still reads after an upgrade has replaced the file.
        if _UWSGI_BINARY.search(os.readlink(f"{folder}/exe")):
            return _version_in([f"{folder}/exe"], view.read_behind, _UWSGI_VERSION)
    return _version_in(filter(_UWSGI_BINARY.search, mapped), view.read, _UWSGI_VERSION)


def gunicorn_version(folder: str, mapped: list[str]) -> tuple[int, ...] | None:
    return _package_version("gunicorn", _GUNICORN_VERSION, folder, mapped)


def celery_version(folder: str) -> tuple[int, ...] | None:
    return _package_version("celery", _CELERY_VERSION, folder, mapped_files(folder))


def _package_version(name: str, pattern: re.Pattern[bytes], folder: str, mapped: list[str]) -> tuple[int, ...] | None:
    view = View.of(folder)
    paths = (f"{place}/{name}/__init__.py" for place in _import_path(folder, view, mapped))
    return _version_in(paths, view.read, pattern)


def _import_path(folder: str, view: View, mapped: list[str]) -> Iterator[str]:
    """As much of `sys.path` as can be seen from outside.

    If a title hides the command line, setproctitle's own mapped library still shows the packages' folder.
    """
    yield from filter(None, environment(folder).get("PYTHONPATH", "").split(":"))
    for program in arguments(folder)[:2]:  # the interpreter and the script, each in some PREFIX/bin
        if "/" in program:
            lib = os.path.join(os.path.dirname(os.path.dirname(program)), "lib")
            for python in _pythons_in(view, lib):
                yield from (f"{lib}/{python}/{kind}-packages" for kind in ("dist", "site"))
    yield from dict.fromkeys(found[1] for path in mapped if (found := _IN_PACKAGES.match(path)))


def _pythons_in(view: View, lib: str) -> list[str]:
    with suppress(OSError), view.entries(lib) as entries:
        return sorted(entry.name for entry in entries if entry.name.startswith("python3"))
    return []


def newest_code(folder: str) -> tuple[float, str] | None:
    """The monotonic time and path of the last changed Python file, in the process's working folder or its packages."""
    try:
        view = View.of(folder)
        status = os.stat(view.cwd)
    except OSError:
        return None
    return _newest_code(_Folder((status.st_dev, status.st_ino), view.users, int(time.monotonic()), view))


@dataclass(frozen=True)
class _Folder:
    """The workers of a pool share their folder, so one walk serves all that are inspected in the same second."""

    inode: tuple[int, int]
    users: frozenset[User]
    second: int
    view: View = field(compare=False)


@lru_cache(maxsize=8)
def _newest_code(top: _Folder) -> tuple[float, str] | None:
    now = time.time()
    if len(_first_ctimes) > 4 * _MAX_CODE_FILES:
        _first_ctimes.clear()
    changes = (change for change in islice(_python_files(top.view, ""), _MAX_CODE_FILES) if change[0] <= now)
    if not (newest := max(changes, default=None)):
        return None
    return time.monotonic() - (time.time() - newest[0]), newest[1]


def _python_files(view: View, folder: str) -> Iterator[tuple[float, str]]:
    """Each Python file's ctime and path. The mtime would not do, since rsync and tar set it back."""
    packages = []
    with suppress(OSError), view.entries(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat(follow_symlinks=False)
                content = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
                yield _first_ctimes.setdefault(content, status.st_ctime), folder + entry.name
            elif entry.is_dir(follow_symlinks=False) and (
                entry.name == "src" or os.path.lexists(f"{entry.path}/__init__.py")
            ):
                packages.append(f"{folder}{entry.name}/")
    for package in packages:
        yield from _python_files(view, package)
