"""Which process each pidfile names."""

from collections.abc import Mapping

from watchdog_sidecar.host.files import View, written_in_life_of
from watchdog_sidecar.messages.readings import Identity, Process


class Pidfiles:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        self._named: dict[str, tuple[object, Identity | None]] = {}

    def changes(self, processes: Mapping[int, Process]) -> dict[str, Identity | None]:
        changed = {}
        for path in self.paths:
            known = self._named.get(path, (None, None))
            self._named[path] = found = _resolve(path, known, processes)
            if found[1] != known[1]:
                changed[path] = found[1]
        return changed


def _resolve(
    path: str, known: tuple[object, Identity | None], processes: Mapping[int, Process]
) -> tuple[object, Identity | None]:
    try:
        status, content = View().read(path, 4096)
    except OSError:
        return None, None
    # Resolve each version of the file only once. Then neither a reused pid nor a clock change can alter its process.
    writing = status.st_ino, status.st_mtime_ns, content
    if writing == known[0]:
        return known
    words = (content or b"").split()
    process = processes.get(int(words[0])) if words and words[0].isdigit() else None
    if not process:
        return None, None
    return writing, process.identity if written_in_life_of(process, status) else None
