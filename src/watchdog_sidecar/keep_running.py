"""`--keep-running`: no config file, however bad, ends the watchdog or fails its probes, which would stop a pod."""

import os
import signal
import socket
import sys
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import replace
from typing import Any

from watchdog_sidecar.config.document import MAX_BYTES, ConfigError, read_document
from watchdog_sidecar.config.load import SETTINGS, load, with_defaults
from watchdog_sidecar.config.model import DEFAULT_LISTEN, Address, Config, show_address
from watchdog_sidecar.daemon import READ_AT_START, Daemon
from watchdog_sidecar.host.source import Source
from watchdog_sidecar.host.surroundings import Unfit
from watchdog_sidecar.messages.events import Advice, Event


class KeptRunning(Daemon):
    """Until it has had a good config, it runs on one with no pools."""

    def __init__(self, path: str, source: Source, dry_run: bool, probe_port: int | None) -> None:
        self._environment = dict(os.environ)  # the daemon takes systemd's variables out
        self._probe_port = probe_port
        self._first_error: ConfigError | None = None
        super().__init__(path, source, dry_run)
        if self._first_error:
            self._take_config(self._first_error)

    def _first_config(self, path: str) -> Config:
        try:
            config = load(path)
        except Exception as error:
            unforeseen = ConfigError(f"{path}: cannot read it: {error!r}")
            self._first_error = error if isinstance(error, ConfigError) else unforeseen
            settings = _readable_settings(path)
            if with_defaults(pools=()).pod:
                settings.setdefault("listen", _anywhere(self._probe_port or DEFAULT_LISTEN[1]))
            config = with_defaults(pools=(), **settings)
        self._written_listen = config.listen
        return self._widened(config)

    def _widened(self, config: Config) -> Config:
        """A port cannot be open both on one address and on all."""
        if config.listen and config.listen[1] == self._probe_port:
            return replace(config, listen=_anywhere(config.listen[1]))
        return config

    def _listen(self, address: Address | None) -> None:
        written = self._written_listen
        # The default is that very object. An equal one was written by someone who may count on it.
        if written and written != address and written is not DEFAULT_LISTEN and written[0] not in ("0.0.0.0", "::"):
            fix = f"Set `listen: '0.0.0.0:{self._probe_port}'`"
            self.tell(Advice("", f"--probe-port opens {show_address(written)} on every address. {fix}"))
        for one in {address, _anywhere(self._probe_port) if self._probe_port else None}:
            try:
                super()._listen(one)
            except Unfit as error:
                self.tell(Advice("", str(error)))

    def _take_config(self, config: Config | ConfigError) -> None:
        if isinstance(config, Config):
            config = self._widened(config)
            differs = any(getattr(config, key) != getattr(self.config, key) for key in READ_AT_START)
            if differs and not self.config.pools:
                self._start_anew()
        super()._take_config(config)

    def _start_anew(self) -> None:
        """As the same process, so that no supervisor counts a restart."""
        self.tell(Event("", "the config is good now; starting anew with it"))
        self.log.close()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a handler again, a reload would end it
        os.execve(sys.executable, sys.orig_argv, self._environment)


def _anywhere(port: int) -> Address:
    return "::" if socket.has_dualstack_ipv6() else "0.0.0.0", port


def _readable_settings(path: str) -> dict[str, Any]:
    """What a bad file still tells of `listen` and the other settings. If it is not YAML, their own lines may be."""
    data = b""
    with suppress(OSError), open(path, "rb") as file:
        data = file.read(MAX_BYTES)
    keys = tuple(key.encode() for key in SETTINGS)
    lines = [line for line in data.removeprefix(BOM_UTF8).splitlines() if line.startswith(keys)]
    settings: dict[str, Any] = {}
    for text in (data, *lines):
        with suppress(ConfigError):
            for key, value in read_document(path, text).mapping().items():
                if key in SETTINGS and key not in settings:
                    with suppress(ConfigError):
                        settings[key] = SETTINGS[key](value)
    return settings
