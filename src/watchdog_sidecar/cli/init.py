import sys

import click

from watchdog_sidecar.cli.common import given_config, plain_errors
from watchdog_sidecar.servers.apps import sort_into_apps
from watchdog_sidecar.servers.draft import draft
from watchdog_sidecar.servers.finding import every_runtime, find, nothing_found
from watchdog_sidecar.servers.obstacles import verdict
from watchdog_sidecar.servers.sizing import Memory
from watchdog_sidecar.text import printable
from watchdog_sidecar.units import counted

_WAIT_FOR_BOOT = 12.0  # a little over the default `boot_time`


@click.command("init")
def command() -> None:
    """Print a config for the servers that run here, with limits from their sizes."""
    import psutil

    if path := given_config(None):
        raise click.UsageError(f"`init` reads no config, and prints one. Write `watchdog init > {path}`")
    with plain_errors():
        config = every_runtime()
        found, hints = find(config, _WAIT_FOR_BOOT)
    if not (apps := sort_into_apps(found)):
        sys.exit(nothing_found(config, hints))
    memory = psutil.virtual_memory()
    # As bytes, since a config is UTF-8 whatever the locale.
    click.echo("\n".join(draft(apps, config, Memory(memory.total, memory.available))).encode())
    for app in apps:
        click.echo(printable(f"{app.name}: {counted(len(app.workers), 'worker')}; {verdict(app)}"), err=True)
    for hint in hints:
        click.echo(hint, err=True)
