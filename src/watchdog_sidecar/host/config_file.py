"""Notices when the config file has changed, a ConfigMap's symlink swap included."""

import os

# A changed file is read only after this many seconds without change. A half-written config can be valid, and match far
# too many processes.
STILL_FOR = 0.5


class ConfigFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._loaded = self._seen = self._stamp()
        self._seen_at = 0.0

    def changed(self, now: float) -> bool:
        if (stamp := self._stamp()) != self._seen:
            self._seen, self._seen_at = stamp, now
        return stamp != self._loaded and now - self._seen_at >= STILL_FOR

    def mark_loaded(self) -> None:
        self._loaded = self._seen = self._stamp()

    def _stamp(self) -> object:
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
