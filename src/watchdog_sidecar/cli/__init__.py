"""The `watchdog` command. Each subcommand is a module here, imported only when it is used."""

from importlib import import_module

import click

from watchdog_sidecar import __version__
from watchdog_sidecar.cli.common import config_option, plain_errors

SUBCOMMANDS = (
    "check",
    "init",
    "ps",
    "status",
    "why",
    "recycle",
    "pause",
    "resume",
    "exec",
    "adapters",
    "pubsub",
    "queue",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in SUBCOMMANDS else None


@click.group(cls=_LazyGroup, invoke_without_command=True)
@config_option
@click.option("--dry-run", is_flag=True, help="Say once per worker what would be done, and signal nothing.")
@click.option("--keep-running", is_flag=True, help="With a bad config at start: stay up, watch nothing, and say so.")
@click.option(
    "--probe-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="With --keep-running: answer on PORT of every address, whatever the config's `listen` says.",
)
@click.version_option(__version__, prog_name="watchdog-sidecar")
@click.pass_context
def main(ctx: click.Context, config: str | None, dry_run: bool, keep_running: bool, probe_port: int | None) -> None:
    """Watch worker processes, and recycle those that break a rule."""
    if ctx.invoked_subcommand:
        if dry_run:  # or `watchdog --dry-run queue move` would move for real
            raise click.UsageError(f"--dry-run before `{ctx.invoked_subcommand}` would do nothing. Put it after.")
        return
    if config is None:
        raise click.UsageError("Missing option '--config'.")
    if probe_port and not keep_running:
        raise click.UsageError("--probe-port needs --keep-running.")
    from watchdog_sidecar.daemon import Daemon
    from watchdog_sidecar.host.surroundings import prepare
    from watchdog_sidecar.host.system import default_source
    from watchdog_sidecar.keep_running import KeptRunning

    with plain_errors():
        prepare()
        if keep_running:
            KeptRunning(config, default_source(), dry_run, probe_port).run()
        else:
            Daemon(config, default_source(), dry_run).run()
