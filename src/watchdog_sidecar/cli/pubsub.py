"""`watchdog pubsub`, which takes pubsubtaskrunner's command line."""

import logging
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from watchdog_sidecar.pubsub.settings import Settings
from watchdog_sidecar.units import parse_duration

_F = TypeVar("_F", bound=Callable[..., Any])


def _go_duration(value: str, if_zero: str | None = None) -> float:
    text = value.strip().removeprefix("+")
    try:
        seconds = 0.0 if text == "0" else parse_duration(text)
    except ValueError:
        raise ValueError(f"{value!r} is not a duration such as 500ms, 90s or 1h30m") from None
    if not seconds and if_zero:
        raise ValueError(f"zero would {if_zero}")
    return seconds


def _duration_option(name: str, if_zero: str | None = None, **settings: Any) -> Callable[[_F], _F]:
    def convert(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
        try:
            return None if value is None else _go_duration(value, if_zero)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(name, metavar="DURATION", callback=convert, **settings)


class _GoFlags(click.Command):
    """Takes `-flag` for `--flag`, up to the first word that is neither a flag nor a flag's value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args, at = list(args), 0
        while at < len(args) and (flag := re.fullmatch(r"--?([^-].*)", args[at], re.DOTALL)):
            args[at] = "--help" if flag[1] == "h" else f"--{flag[1]}"
            at += 1 if "=" in flag[1] else 2
        return super().parse_args(ctx, args)


def _subscription_path(project: str | None, subscription: str) -> str:
    if full := re.fullmatch(r"projects/([^/]+)/subscriptions/[^/]+", subscription):
        if project and project != full[1]:
            raise click.UsageError(f"-project is {project}, but -subscription is in {full[1]}")
        return subscription
    if not subscription or "/" in subscription:
        raise click.UsageError(f"-subscription {subscription!r} is neither an id nor projects/ID/subscriptions/ID")
    if not project:
        raise click.UsageError("Missing option '--project'.")
    return f"projects/{project}/subscriptions/{subscription}"


def _endpoint(ctx: click.Context, param: click.Parameter, value: str) -> str:
    address = value.strip().removeprefix("https://").removesuffix("/")
    if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?", address):
        raise click.BadParameter(f"{value!r} is not a host such as us-east1-pubsub.googleapis.com")
    return address


def _script_fault(program: str) -> str | None:
    try:
        with open(program, "rb") as file:
            head = file.read(256)
    except OSError:  # a program need not be readable
        return None
    if not head.startswith(b"#!"):
        return None if b"\0" in head else "a script must start with #! and its interpreter"
    line = head[2:].partition(b"\n")[0]
    if line.endswith(b"\r"):
        return "its #! line has a Windows line ending"
    words = os.fsdecode(line).split()
    through_env = len(words) == 2 and words[0].endswith("/env") and not words[1].startswith("-")
    programs = words[:2] if through_env else words[:1]
    missing = [word for word in programs if not shutil.which(word)]
    return f"its interpreter {missing[0]} is missing" if missing else None


def _find_program(name: str) -> str:
    if not (program := shutil.which(name)):
        raise click.UsageError(f"cannot run {name!r}: not found, or not executable")
    if fault := _script_fault(program):
        raise click.UsageError(f"cannot run {name!r}: {fault}")
    return program


@click.command("pubsub", cls=_GoFlags, context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--project", metavar="ID", help="The subscription's project.")
@click.option("--subscription", metavar="ID", required=True, help="Its id, or its full path.")
@click.option("--credentials", metavar="FILE", help="A service account's key, else the default credentials.")
@click.option(
    "--endpoint",
    metavar="HOST[:PORT]",
    default="pubsub.googleapis.com",
    callback=_endpoint,
    help="Exactly-once delivery needs one region's, such as us-east1-pubsub.googleapis.com.",
)
@click.option("--parallelism", metavar="N", type=click.IntRange(1, 4096), default=1, help="Tasks at a time.")
@_duration_option(
    "--commandtimeout",
    if_zero="end every task at once; give a long time, such as 24h",
    default="60s",
    help="A task that takes longer gets TERM, and fails.",
)
@_duration_option("--termtimeout", default="5s", help="The wait between TERM and KILL.")
@_duration_option(
    "--taskttl",
    if_zero="discard every message; leave the flag out to discard none",
    help="Discard older messages without running them. By default none is discarded.",
)
@click.option("--tasklogdir", metavar="DIR", default=".", help="Where task0.log, task1.log... go.")
@click.option("--maxtasklogkb", metavar="N", type=click.IntRange(0), default=1000, help="Rotate a log above this size.")
@click.argument("words", metavar="COMMAND [ARGS...]", nargs=-1, required=True)
def command(words: tuple[str, ...], **flags: Any) -> None:
    """Run a command for each Pub/Sub message.

    The message's data is on stdin. Exit status 0 acks it, and anything else has it come back later.
    Flags take one dash or two; those after COMMAND belong to COMMAND.
    """
    path = _subscription_path(flags["project"], flags["subscription"])
    settings = Settings(
        program=_find_program(words[0]),
        command=words,
        parallelism=flags["parallelism"],
        log_dir=flags["tasklogdir"],
        max_log_bytes=flags["maxtasklogkb"] * 1000,
        ttl=flags["taskttl"],
        timeout=flags["commandtimeout"],
        term_timeout=flags["termtimeout"],
    )
    _run(settings, path, flags["endpoint"], flags["credentials"])


def _run(settings: Settings, path: str, endpoint: str, key_file: str | None) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # until the runner takes over, there is nothing to drain
        signal.signal(number, lambda *_: sys.exit(0))
    try:
        from watchdog_sidecar.adapters.pubsub.channel import to_google
        from watchdog_sidecar.adapters.pubsub.errors import PubSubError, Refused
        from watchdog_sidecar.adapters.pubsub.subscription import Subscription
        from watchdog_sidecar.pubsub.runner import Runner
        from watchdog_sidecar.pubsub.task import open_log
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    try:
        open_log(settings, 0).close()
    except OSError as error:
        raise click.UsageError(f"cannot write logs in -tasklogdir {settings.log_dir}: {error}") from None
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("watchdog_sidecar").setLevel(logging.INFO)
    try:
        Runner(settings, Subscription(path, lambda: to_google(endpoint, key_file))).run()
    except PubSubError as error:
        failure = click.UsageError if isinstance(error, Refused) else click.ClickException
        raise failure(f"{path}: {error}") from None
