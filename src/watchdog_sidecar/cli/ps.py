import json

import click

from watchdog_sidecar.cli.common import config_option, plain_errors, required_config
from watchdog_sidecar.config.load import load
from watchdog_sidecar.report.listing import list_processes, show_listing
from watchdog_sidecar.survey import survey


@click.command("ps")
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(config: str | None, as_json: bool) -> None:
    """Show what matches, as a tree: role, figures and verdict. Signals nothing."""
    with plain_errors():
        path = required_config(config)
        snapshot, problems = survey(load(path), path)
    listing = list_processes(snapshot)
    click.echo(json.dumps(listing, indent=2) if as_json else "\n".join(show_listing(listing)))
    for problem in problems:
        click.echo(problem, err=True)
