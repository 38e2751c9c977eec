import click

from watchdog_sidecar.cli.common import config_option
from watchdog_sidecar.cli.controls import ask, find_watchdog, show
from watchdog_sidecar.messages.commands import Resume


@click.command("resume")
@click.argument("pool", required=False)
@config_option
def command(pool: str | None, config: str | None) -> None:
    """End the pause of a pool, or of all."""
    show(ask(find_watchdog(config), Resume(pool)).lines)
