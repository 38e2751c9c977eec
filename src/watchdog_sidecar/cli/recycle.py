import time

import click

from watchdog_sidecar.cli.common import config_option
from watchdog_sidecar.cli.controls import ask, find_watchdog, show
from watchdog_sidecar.messages.commands import Progress, Recycle


@click.command("recycle")
@click.argument("target", metavar="PID|POOL")
@config_option
@click.option("--wait", is_flag=True, help="Return once they have exited and been replaced.")
def command(target: str, config: str | None, wait: bool) -> None:
    """Recycle a worker, or all workers of a pool: gracefully, and each in its turn."""
    socket = find_watchdog(config)
    asked = answer = ask(socket, Recycle(target))
    show(asked.lines)
    shown: set[str] = set()
    while wait and answer.pids:
        time.sleep(0.2)
        answer = ask(socket, Progress(asked.pids))
        show([line for line in answer.lines if line not in shown])
        shown.update(answer.lines)
    if wait:
        click.echo("done")
