import time

import click

from watchdog_sidecar.cli.common import config_option
from watchdog_sidecar.cli.controls import ask, find_watchdog, show
from watchdog_sidecar.messages.commands import Why

_ASKS_EVERY = 0.05


@click.command("why")
@click.argument("pid", type=click.IntRange(1, 2**31))
@config_option
def command(pid: int, config: str | None) -> None:
    """Show what a worker is running and where, and what its memory is made of. It keeps serving."""
    socket = find_watchdog(config)
    answer = ask(socket, Why(pid))
    while answer.pids:
        time.sleep(_ASKS_EVERY)
        answer = ask(socket, Why(pid, is_repeat=True))
    show(answer.lines)
