import json
from typing import Any

import click

from watchdog_sidecar.cli.common import config_option, given_config, plain_errors
from watchdog_sidecar.config.load import load
from watchdog_sidecar.report.listing import list_processes, show_listing
from watchdog_sidecar.servers.apps import sort_into_apps
from watchdog_sidecar.servers.finding import every_runtime, find, nothing_found
from watchdog_sidecar.servers.listing import list_apps
from watchdog_sidecar.survey import survey


@click.command("ps")
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(config: str | None, as_json: bool) -> None:
    """Show the servers that run here, or what a config matches: roles, figures and verdicts. Signals nothing."""
    with plain_errors():
        listing, problems = _by_config(path) if (path := given_config(config)) else _every_server()
    for line in [json.dumps(listing, indent=2)] if as_json else show_listing(listing):
        click.echo(line)
    for problem in problems:
        click.echo(problem, err=True)


def _by_config(path: str) -> tuple[dict[str, Any], list[str]]:
    snapshot, problems = survey(load(path), path)
    return list_processes(snapshot), problems


def _every_server() -> tuple[dict[str, Any], list[str]]:
    config = every_runtime()
    found, hints = find(config)
    return list_apps(sort_into_apps(found)), hints if found else [nothing_found(config, hints)]
