"""The `watchdog` command. Each subcommand is a module here, imported only when it is used."""

from importlib import import_module

import click

from watchdog_sidecar import __version__

SUBCOMMANDS = ("check", "ps", "status", "pubsub", "queue")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in SUBCOMMANDS else None


@click.group(cls=_LazyGroup, invoke_without_command=True)
@click.version_option(__version__, prog_name="watchdog-sidecar")
def main() -> None:
    """Watch worker processes, and recycle those that break a rule."""
