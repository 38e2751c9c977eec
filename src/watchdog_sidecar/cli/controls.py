"""What `recycle`, `pause` and `resume` share: finding the running watchdog, and asking it."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from watchdog_sidecar import protocol
from watchdog_sidecar.cli.common import given_config, plain_errors
from watchdog_sidecar.config.document import ConfigError
from watchdog_sidecar.config.load import load
from watchdog_sidecar.host.control import request, running_watchdogs
from watchdog_sidecar.messages.commands import Answer, Command, Refused
from watchdog_sidecar.text import printable


def find_watchdog(config: str | None) -> Path:
    path = given_config(config)
    with plain_errors():
        try:
            folder = load(path).counter_dir if path else protocol.counter_dir()
        except ConfigError:  # in an incident, a bad edit must not take the controls away
            if not running_watchdogs(folder := protocol.counter_dir(), path):
                raise
    found = running_watchdogs(folder, path)
    if len(found) > 1:
        configs = ", ".join(sorted(about["config"] for about in found.values()))
        sys.exit(printable(f"several watchdogs run here, with {configs}. Name one with --config"))
    if not found:
        advice = "Run this as its user or as root" + ("" if path else ", and give its --config")
        sys.exit(printable(f"no watchdog{f' with {path}' if path else ''} answers in {folder}. {advice}"))
    return next(iter(found))


def ask(socket: Path, command: Command) -> Answer:
    try:
        return Answer(**request(socket, type(command).__name__, asdict(command)))
    except Refused as refusal:
        sys.exit(printable(str(refusal)))
    except OSError as error:
        sys.exit(f"the watchdog does not answer: {error.strerror or error}")


def show(lines: list[str]) -> None:
    for line in lines:
        click.echo(printable(line))
