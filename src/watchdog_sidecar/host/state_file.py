"""What survives a restart: one file for each config, replaced atomically and written off the loop.

Its first line is `watchdog-state VERSION CRC32`, and the rest is a JSON object with one entry for each section.
The sections' schema is in messages/state.py.

A state that is out of date is worse than none: it could bring back a pause that has been ended. So a save that fails
removes the file, and a file that could not have been removed is not read.
"""

import json
import os
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.files import read_small
from watchdog_sidecar.protocol import make_counter_dir

VERSION = 1
_MAX_BYTES = 64 * 2**20
_RETRY_EVERY = 5.0


def _header(body: bytes) -> bytes:
    return b"watchdog-state %d %08x" % (VERSION, crc32(body))


def name_for(config_path: str) -> str:
    # Do not resolve links: a ConfigMap's real path changes with each update.
    return f"{crc32(os.fsencode(os.path.abspath(config_path))):08x}"


def private_folder(counter_dir: str) -> Path:
    return Path(counter_dir, f"state-{os.geteuid()}")


def make_private_folder(folder: Path) -> None:
    """Create the folder, and check that it is ours. Anyone may write to the counter folder, and could have made it."""
    make_counter_dir(str(folder.parent))
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise PermissionError(0, f"another user has made {folder}")
    if status.st_mode & 0o077:
        folder.chmod(0o700)


class StateFile:
    """`complain` may be called on any thread, and is called once for each kind of trouble."""

    def __init__(self, config: Config, config_path: str, complain: Callable[[str], None]) -> None:
        chosen = config.state_dir or os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
        self._in_shared_folder = not chosen
        self.path = Path(chosen or private_folder(config.counter_dir), f"{name_for(config_path)}.state")
        self._complain = complain
        self.sections: dict[str, Any] = {}
        self._changed = threading.Event()
        self._writing = threading.Lock()
        self._writer: threading.Thread | None = None
        self._unsaved = self._complained = False

    def load(self) -> dict[str, Any]:
        try:
            status, content = read_small(str(self.path), _MAX_BYTES)
            header, _, body = (content or b"").partition(b"\n")
            if status.st_uid != os.geteuid():
                raise ValueError("it belongs to another user")
            if not os.access(self.path.parent, os.W_OK, effective_ids=True):
                raise ValueError("its folder is read-only, so it may be out of date")
            if header != _header(body) or not isinstance(sections := json.loads(body), dict):
                raise ValueError("it is damaged, or of a newer version")
            self.sections = sections
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, RecursionError) as error:
            self._complain(f"starting without the state in {self.path}: {getattr(error, 'strerror', error)}")
        return self.sections

    def keep(self, section: str, content: Any) -> None:
        """`content` must not change afterwards."""
        self.sections = {**self.sections, section: content}
        self._changed.set()
        if not self._writer:
            with suppress(RuntimeError):  # out of threads: the next change tries again
                (writer := threading.Thread(target=self._write_changes, name="state", daemon=True)).start()
                self._writer = writer

    def close(self) -> None:
        if (self._writer or self._changed.is_set()) and self._writing.acquire(timeout=1):
            self._write()

    def _write_changes(self) -> None:
        while True:
            self._changed.wait(_RETRY_EVERY if self._unsaved else None)
            with self._writing:
                self._changed.clear()
                self._write()

    def _write(self) -> None:
        body = json.dumps(self.sections, separators=(",", ":")).encode()
        try:
            self._make_folder()
            self._replace_with(_header(body) + b"\n" + body)
            self._unsaved = False
        except OSError as error:
            self._unsaved = True
            if not self._complained:
                self._complained = True
                self._complain(
                    f"cannot write {self.path}: {error.strerror}. A restart would forget back-offs and missing "
                    "replacements. Set `state_dir` to a folder of the watchdog's own"
                )

    def _replace_with(self, content: bytes) -> None:
        draft = self.path.with_suffix(".draft")
        try:
            draft.unlink(missing_ok=True)
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(content)
            draft.replace(self.path)
        except OSError:
            with suppress(OSError):
                self.path.unlink()
            raise

    def _make_folder(self) -> None:
        if self._in_shared_folder:
            make_private_folder(self.path.parent)
        else:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
