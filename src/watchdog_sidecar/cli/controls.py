"""What `why`, `recycle`, `pause` and `resume` share: finding the running watchdog, and asking it."""

import re
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import click

from watchdog_sidecar import protocol
from watchdog_sidecar.cli.common import given_config, plain_errors
from watchdog_sidecar.config.document import MAX_BYTES, ConfigError, read_document
from watchdog_sidecar.config.load import load
from watchdog_sidecar.config.pools import read_path
from watchdog_sidecar.host.control import request, running_watchdogs
from watchdog_sidecar.messages.commands import Answer, Command, Refused
from watchdog_sidecar.text import printable


def find_watchdog(config: str | None) -> Path:
    path = given_config(config)
    folders = dict.fromkeys((*_counter_dir_in(path), protocol.counter_dir()))
    found = next(filter(None, (running_watchdogs(folder, path) for folder in folders)), {})
    if len(found) > 1:
        configs = ", ".join(sorted(about["config"] for about in found.values()))
        advice = "Run this as the user of the one that you mean" if path else "Name one with --config"
        sys.exit(printable(f"several watchdogs run here, with {configs}. {advice}"))
    if not found:
        if path:
            with plain_errors():
                load(path)  # a mistyped path is the likelier cause
        which, advice = (f" with {path}", "") if path else ("", ", and give its --config")
        missing = f"no watchdog{which} answers in {' or '.join(folders)}"
        sys.exit(printable(f"{missing}. If one runs, and is no dry run, run this as its user or as root{advice}"))
    return next(iter(found))


def _counter_dir_in(path: str | None) -> list[str]:
    """In an incident, a bad edit must not take the controls away. So of a bad file, that one line is read."""
    if path:
        with suppress(ConfigError):
            return [load(path).counter_dir]
        with suppress(ConfigError, OSError, KeyError), open(path, "rb") as file:
            if line := re.search(rb"^counter_dir:.*", file.read(MAX_BYTES), re.MULTILINE):
                return [read_path(read_document(path, line[0]).mapping()["counter_dir"])]
    return []


def answer_to(socket: Path, command: Command) -> Answer:
    return Answer(**request(socket, type(command).__name__, asdict(command)))


def ask(socket: Path, command: Command) -> Answer:
    try:
        return answer_to(socket, command)
    except Refused as refusal:
        sys.exit(printable(str(refusal)))
    except OSError as error:
        sys.exit(f"the watchdog does not answer: {error.strerror or error}")


def show(lines: list[str]) -> None:
    for line in lines:
        click.echo(printable(line))
