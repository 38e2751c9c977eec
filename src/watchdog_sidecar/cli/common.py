"""What the commands that read a config share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

config_option = click.option("-c", "--config", metavar="FILE", help="The YAML file of pools and rules.")


def given_config(config: str | None) -> str | None:
    """`--config` may stand before or after the subcommand."""
    return config or click.get_current_context().find_root().params.get("config")


def required_config(config: str | None) -> str:
    if not (path := given_config(config)):
        raise click.UsageError("Missing option '--config'.")
    return path


@contextmanager
def plain_errors() -> Iterator[None]:
    from watchdog_sidecar.config.document import ConfigError
    from watchdog_sidecar.host.surroundings import Unfit

    try:
        yield
    except (ConfigError, Unfit) as error:
        click.echo(error, err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
