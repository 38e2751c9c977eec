"""Reads a config file."""

import os
import re
from dataclasses import replace
from typing import Any

from watchdog_sidecar import protocol
from watchdog_sidecar.config.document import MAX_BYTES, ConfigError, Mistakes, Value, read_document
from watchdog_sidecar.config.model import Address, Config, PoolConfig
from watchdog_sidecar.config.pools import POOL_READERS, Readers, read_keys, read_path, read_pool
from watchdog_sidecar.config.rules import parse_period


def load(file: str) -> Config:
    try:
        with open(file, "rb") as source:
            return parse(file, source.read(MAX_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"{file}: cannot read it: {error.strerror}") from None


def parse(file: str, data: bytes) -> Config:
    root = read_document(file, data)
    # Keys that start with x- hold anchors, as in Compose files.
    entries = {key: value for key, value in root.mapping().items() if not key.startswith("x-")}
    defaults = entries.get("defaults")
    readers: Readers = {
        **SETTINGS,
        "defaults": lambda value: value.content and read_keys(value, POOL_READERS),
        "pools": lambda value: _read_pools(value, defaults.mapping() if defaults and defaults.content else {}),
    }
    keys = read_keys(replace(root, content=entries), readers)
    if not keys.get("pools"):
        entries.get("pools", root).refuse("there are no pools. Add one under `pools:`, with a match and a rule")
    keys.pop("defaults", None)
    return with_defaults(**keys)


def with_defaults(**keys: Any) -> Config:
    return Config(**{"counter_dir": protocol.counter_dir(), "pod": _pod_name(), **keys})


def _pod_name() -> str:
    return (os.environ.get("POD_NAME") or os.uname().nodename) if "KUBERNETES_SERVICE_HOST" in os.environ else ""


def _read_pools(value: Value, defaults: dict[str, Value]) -> tuple[PoolConfig, ...]:
    mistakes, pools = Mistakes(), []
    for name, entry in (value.mapping() if value.content else {}).items():
        with mistakes.noted():
            pools.append(read_pool(name, entry, defaults))
    mistakes.raise_any()
    return tuple(pools)


def _read_address(value: Value) -> Address | None:
    return None if value.is_off else value.parsed(parse_address)


def parse_address(text: str) -> Address:
    label = r"[A-Za-z\d_-]{1,63}"
    found = re.fullmatch(rf"(?:\[([\da-fA-F:.]+)\]|((?:{label}\.)*{label}\.?))?:(\d{{1,5}})", text)
    if not found or not 0 < int(found[3]) < 65536:
        raise ValueError(f"{text!r} is not an address. Write it like 127.0.0.1:10393 or '[::1]:10393'")
    return found[1] or found[2] or "0.0.0.0", int(found[3])


# The top-level keys that are not about pools.
SETTINGS: Readers = {
    "listen": _read_address,
    "interval": lambda value: value.parsed(parse_period),
    "counter_dir": read_path,
    "state_dir": read_path,
    "log_format": lambda value: value.choice(("text", "json")),
    "statsd": _read_address,
}
