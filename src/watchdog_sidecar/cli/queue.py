"""`watchdog queue`. redis is an extra, so the modules that need it are imported when a command runs."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from watchdog_sidecar.text import printable

if TYPE_CHECKING:
    from redis import Redis

    from watchdog_sidecar.queues.operations import Progress, Result

_Command = Callable[..., Any]


def _redis_options(function: _Command) -> _Command:
    function = click.option("--namespace", default="resque", show_default=True, help="Key prefix.")(function)
    return click.option(
        "--redis",
        "url",
        metavar="URL",
        envvar="REDIS_URL",
        default="redis://127.0.0.1:6379",
        help="Default: $REDIS_URL, else redis://127.0.0.1:6379.",
    )(function)


_args_option = click.option(
    "--args", default="", metavar="JSON", help="Array that the arguments begin with; null matches anything."
)


@contextmanager
def _connected(url: str, namespace: str) -> Iterator[Redis]:
    if not find_spec("redis"):
        raise click.ClickException("this command needs redis-py: pip install 'watchdog-sidecar[redis]'")
    from redis import RedisError

    from watchdog_sidecar.queues import Refused, Unsettled, connection, layout, text

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        client = connection.connect(url)
        layout.Resque(client, namespace).names()  # a wrong address or login shows before any work begins
        yield client
    except (Refused, UnicodeError) as error:
        raise click.UsageError(text.failure(error)) from None
    except (RedisError, Unsettled) as error:
        raise click.ClickException(text.failure(error)) from None
    except KeyboardInterrupt:
        raise click.ClickException("interrupted") from None


@contextmanager
def _progress() -> Iterator[Progress]:
    """Quiet for the first second; then one line that is redrawn on a terminal, or a line a second."""
    from watchdog_sidecar.queues import text

    due, terminal = time.monotonic() + 1, sys.stderr.isatty()
    erase = "\r\x1b[K" if terminal else ""

    def show(result: Result) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + (0.2 if terminal else 1)
            click.echo(erase + text.progress(result), nl=not terminal, err=True)

    try:
        yield show
    finally:
        click.echo(erase, nl=False, err=True)


@click.group("queue")
def command() -> None:
    """Find Resque jobs and move them to another queue."""


@command.command()
@click.argument("source")
@click.option("--class", "job_class", help="The job's exact class. Without it, count the jobs of each class.")
@_args_option
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="Most jobs to list.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_redis_options
def find(source: str, job_class: str | None, args: str, limit: int, as_json: bool, url: str, namespace: str) -> None:
    """Count the matching jobs in SOURCE, and list the first ones. Or list its classes."""
    with _connected(url, namespace) as client, _progress() as progress:
        from watchdog_sidecar.queues import jobs, operations, text

        result = operations.find(
            client,
            source,
            job_class,
            jobs.parse_args(args),
            namespace=namespace,
            limit=limit,
            progress=progress,
        )
    if as_json:
        counts = {"scanned": result.scanned, "matched": result.matched, "malformed": result.malformed}
        found = [{"class": j.job_class, "args": j.args, "payload": j.payload.decode()} for j in result.jobs]
        classes = dict(result.classes.most_common())
        click.echo(jobs.to_json({**counts, "classes": classes, "jobs": found}, ensure_ascii=True))
    elif job_class is None:
        width = len(f"{max(result.classes.values(), default=0):,}")
        listed = [f"{count:>{width},} {printable(name)}" for name, count in result.classes.most_common()]
        click.echo("\n".join([*listed, text.holds(result, source), *text.malformed(result)]))
    else:
        listed = [f"{printable(job.job_class)} {text.arguments(job)}" for job in result.jobs]
        click.echo("\n".join([*listed, text.found(result, source), *text.remarks(result)]))


@command.command()
@click.argument("source")
@click.argument("target")
@click.option("--class", "job_class", required=True, help="The job's exact class.")
@_args_option
@click.option("--dry-run", is_flag=True, help="Count what would move, and change nothing.")
@_redis_options
def move(source: str, target: str, job_class: str, args: str, dry_run: bool, url: str, namespace: str) -> None:
    """Move the matching jobs from SOURCE to the end of TARGET.

    Workers and producers may keep running. If the move is interrupted, run it again.
    """
    with _connected(url, namespace) as client:
        from redis import RedisError

        from watchdog_sidecar.queues import Unsettled, jobs, layout, operations, text

        target, result = target.strip(), operations.Result()
        request = (client, source, target, job_class, jobs.parse_args(args))
        try:
            with _progress() as show:

                def progress(so_far: Result) -> None:
                    nonlocal result
                    result = so_far
                    show(so_far)

                result = operations.move(*request, namespace=namespace, dry_run=dry_run, progress=progress)
        except (RedisError, Unsettled, KeyboardInterrupt) as error:
            if dry_run:
                raise
            cause = "interrupted" if isinstance(error, KeyboardInterrupt) else text.failure(error)
            raise click.ClickException(text.cut_short(cause, result, source, target)) from None
        click.echo(text.moved(result, source, target, dry_run))
        for line in text.remarks(result) + text.unattended(layout.Resque(client, namespace), target):
            click.echo(line)


@command.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free port.")
@_redis_options
def web(port: int, url: str, namespace: str) -> None:
    """Serve a page for finding and moving jobs, on loopback."""
    with _connected(url, namespace) as client:
        from watchdog_sidecar.queues.web import Server

        try:
            server = Server(client, namespace, port, log=click.echo)
        except OSError as error:
            raise click.ClickException(f"cannot listen on 127.0.0.1:{port}: {error.strerror}") from None
        with server, suppress(KeyboardInterrupt):
            click.echo(f"Open {server.url}\nWhoever has that URL can move jobs. Ctrl-C stops the page.")
            server.serve_forever()
