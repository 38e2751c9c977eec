"""Files whose name or content somebody else decides. Every read of one goes through `_open`.

The watchdog may read more than the users that it watches, and merely opening a FIFO or a device has effects. So a file
is first only located, and is opened once it has proved to be a regular one that those users could read themselves.
"""

import errno
import os
import resource
import stat
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from watchdog_sidecar.host.rights import READ, SEARCH, User, users_of
from watchdog_sidecar.messages.readings import CLOCK_SLACK, Process

_NEVER_BLOCK = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
if sys.platform == "linux":
    _LOCATE, _NOT_FOLLOWING, _DESCRIPTORS = os.O_PATH, os.O_NOFOLLOW, "/proc/self/fd"
else:
    _LOCATE, _NOT_FOLLOWING, _DESCRIPTORS = _NEVER_BLOCK, os.O_SYMLINK, "/dev/fd"
# The most path components to follow to one file, links included. Each takes a descriptor, and links can loop.
_MOST_NAMES = 100
# Descriptors left free for scrapes, hooks and pidfds. When only these remain, a worker's files are opened for each
# look.
_SPARE_DESCRIPTORS = 128

# No content for a file that is over the limit, or is not a regular one.
Content = tuple[os.stat_result, bytes | None]


def may_keep(descriptor: int) -> bool:
    """Whether enough descriptors are free to keep this one open.

    A new descriptor gets the lowest free number, so its number tells how many are open.
    """
    return descriptor < resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS


class _Located:
    """A handle on one file that has not been opened for reading. It stays on that file even if the name is reused."""

    def __init__(self, name: str, folder: "_Located | None" = None, flags: int = _NOT_FOLLOWING) -> None:
        self.handle: int = os.open(name, _LOCATE | flags, dir_fd=folder.handle if folder else None)
        self.path = f"{_DESCRIPTORS}/{self.handle}"

    def __enter__(self) -> "_Located":
        try:
            self.status = os.fstat(self.handle)
        except OSError:
            os.close(self.handle)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.handle)

    def require(self, wanted: int, users: Collection[User]) -> None:
        if not all(user.may(wanted, self.path, self.status) for user in users):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _open(file: _Located, users: Collection[User]) -> int | None:
    if not stat.S_ISREG(file.status.st_mode):
        return None
    file.require(READ, users)
    return os.open(file.path, _NEVER_BLOCK)


def _read(file: _Located, limit: int, users: Collection[User]) -> Content:
    # Never read a file of size 0. Files in /proc look like that, and their modes do not tell who may read them.
    if stat.S_ISREG(file.status.st_mode) and not file.status.st_size:
        return file.status, b""
    if file.status.st_size > limit or (descriptor := _open(file, users)) is None:
        return file.status, None
    try:
        return file.status, os.read(descriptor, limit)
    finally:
        os.close(descriptor)


def read_small(path: str, limit: int) -> Content:
    """Read a file in a folder that anybody may write to.

    Hard and symbolic links are refused, since they could lead to anybody's file.
    """
    with _Located(path) as file:
        return _read(file, limit, ()) if file.status.st_nlink <= 1 else (file.status, None)


def keep_open(path: str, status: os.stat_result) -> int | None:
    """A descriptor of the very file that had `status`, if one can be spared."""
    with suppress(OSError), _Located(path) as file:
        if may_keep(file.handle) and os.path.samestat(file.status, status):
            return _open(file, ())
    return None


@dataclass(frozen=True)
class View:
    """The file system as one process sees it. The defaults give the watchdog's own view, for paths in its config."""

    root: str = "/"
    cwd: str = "."
    users: frozenset[User] = frozenset()

    @classmethod
    def of(cls, folder: str) -> "View":
        """The view of the process with this folder in /proc. The process may be in another container."""
        return cls(f"{folder}/root", f"{folder}/cwd", users_of(folder))

    def read(self, path: str, limit: int) -> Content:
        with self._locate(path) as (file, users):
            return _read(file, limit, users)

    def read_behind(self, link: str, limit: int) -> Content:
        """Read the file behind a link that the kernel keeps in /proc, such as `exe`."""
        with _Located(link, flags=0) as file:
            return _read(file, limit, self.users)

    @contextmanager
    def entries(self, path: str) -> Iterator[Iterator[os.DirEntry[str]]]:
        with self._locate(path) as (folder, users):
            folder.require(READ | SEARCH, users)
            with os.scandir(folder.path) as entries:
                yield entries

    @contextmanager
    def _locate(self, path: str) -> Iterator[tuple[_Located, set[User]]]:
        """Resolve the path one component at a time.

        The kernel would check the watchdog's rights, and resolve an absolute link from the watchdog's root.
        """
        names, users, passed = path.split("/"), set(self.users), 0
        with ExitStack() as held:
            root = held.enter_context(_Located(self.root, flags=0))
            here = root if os.path.isabs(path) else held.enter_context(_Located(self.cwd, flags=0))
            while names:
                name = names.pop(0)
                if name in ("", ".") or (name == ".." and os.path.samestat(here.status, root.status)):
                    continue
                if (passed := passed + 1) > _MOST_NAMES:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                here.require(SEARCH, users)
                found = held.enter_context(_Located(name, here))
                if not stat.S_ISLNK(found.status.st_mode):
                    here = found
                    continue
                if not self.users:  # from here on, the path is the choice of whoever made the link
                    users.add(User(found.status.st_uid, frozenset([found.status.st_gid])))
                target = os.readlink(name, dir_fd=here.handle)
                names[:0] = target.split("/")
                here = root if os.path.isabs(target) else here
            yield here, users


def written_in_life_of(process: Process, status: os.stat_result) -> bool:
    """False for a file left by an earlier owner of the pid, or dated in the future by a jump of the clock."""
    now = time.time()
    started = now - (time.monotonic() - process.started)
    slack = CLOCK_SLACK if status.st_mtime_ns % 10**9 else 1  # some file systems keep whole seconds
    return started - slack <= status.st_mtime <= now + 1
