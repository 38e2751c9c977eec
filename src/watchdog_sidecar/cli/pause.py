import click

from watchdog_sidecar.cli.common import config_option
from watchdog_sidecar.cli.controls import ask, find_watchdog, show
from watchdog_sidecar.messages.commands import Pause
from watchdog_sidecar.units import parse_duration


def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("pause")
@click.argument("pool", required=False)
@config_option
@click.option(
    "--for", "seconds", type=_seconds, default="1h", metavar="DURATION", help="1h by default, and 7d at most."
)
@click.option("--all", "hard_limits_too", is_flag=True, help="Pause hard limits too.")
def command(pool: str | None, config: str | None, seconds: float, hard_limits_too: bool) -> None:
    """Begin no recycle in a pool, or in any, for a while. Hard limits and stops under way go on."""
    show(ask(find_watchdog(config), Pause(pool, seconds, hard_limits_too)).lines)
