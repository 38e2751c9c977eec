import click

from watchdog_sidecar.cli.common import config_option, plain_errors, required_config
from watchdog_sidecar.config.load import load
from watchdog_sidecar.report.explain import explain


@click.command("check")
@config_option
def command(config: str | None) -> None:
    """Validate a config; print every effective limit and stop sequence."""
    with plain_errors():
        click.echo("\n".join(explain(load(required_config(config)))))
