"""Reads the config file again, off the loop. Whatever goes wrong with one reading, the next one is tried."""

import threading
from collections.abc import Callable
from math import inf

from watchdog_sidecar.config.document import ConfigError
from watchdog_sidecar.config.load import load
from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.config_file import ConfigFile

_LONGEST = 10.0


class Reloader:
    """`began` and `ended` are called in the loop, by way of `post`."""

    def __init__(
        self,
        path: str,
        post: Callable[[Callable[[], None]], None],
        began: Callable[[], None],
        ended: Callable[[Config | ConfigError], None],
    ) -> None:
        self.wanted = False  # set on SIGHUP
        self._file = ConfigFile(path)
        self._post, self._began, self._ended = post, began, ended
        self._deadline = inf  # of the reading under way

    def tend(self, now: float, *, check_file: bool) -> None:
        if now > self._deadline:
            self._end(self._deadline, ConfigError(f"{self._file.path}: reading it takes over {_LONGEST:.0f}s"))
        if self._deadline == inf and (self.wanted or (check_file and self._file.changed(now))):
            self.wanted, self._deadline = False, now + _LONGEST
            self._file.mark_loaded()
            self._began()
            try:
                threading.Thread(target=self._read, args=(self._deadline,), name="reload", daemon=True).start()
            except RuntimeError as error:
                self._end(self._deadline, ConfigError(f"{self._file.path}: cannot read it: {error}"))

    def _read(self, deadline: float) -> None:
        result: Config | ConfigError
        try:
            result = load(self._file.path)
        except ConfigError as error:
            result = error
        except Exception as error:
            result = ConfigError(f"{self._file.path}: cannot read it: {error!r}")
        self._post(lambda: self._end(deadline, result))

    def _end(self, deadline: float, result: Config | ConfigError) -> None:
        if deadline == self._deadline:  # else it was given up on
            self._deadline = inf
            self._ended(result)
