import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from watchdog_sidecar.cli.common import config_option
from watchdog_sidecar.cli.controls import answer_to, ask, find_watchdog, show
from watchdog_sidecar.messages.commands import Answer, Progress, Recycle, Refused

_ASKS_EVERY = 0.2
_RESTARTS_WITHIN = 30.0


@click.command("recycle")
@click.argument("target", metavar="PID|POOL")
@config_option
@click.option("--wait", is_flag=True, help="Return once ready workers serve in their place, or that needs your help.")
@click.option("--now", is_flag=True, help="Do not wait for their jobs, which are cut, nor for their turn.")
def command(target: str, config: str | None, wait: bool, now: bool) -> None:
    """Recycle a worker, or all workers of a pool: gracefully, and each in its turn."""
    socket = find_watchdog(config)
    asked = ask(socket, Recycle(target, now))
    show(asked.lines)
    if wait:
        _wait_for(socket, asked.pids, asked.pool)
    if asked.failed:
        sys.exit(1)


def _wait_for(socket: Path, pids: list[int], pool: str | None) -> None:
    shown: list[str] = []
    last_went_at = time.monotonic()
    while pids or pool:
        if pids:
            last_went_at = time.monotonic()
        answer = _progress(socket, Progress(pids, pool, waited=time.monotonic() - last_went_at))
        show([line for line in answer.lines if line not in shown])
        show([f"worker {pid} is done" for pid in sorted({*pids} - {*answer.pids}) if not answer.failed])
        if answer.failed:
            sys.exit("not done, and waiting would not help")
        shown, pids, pool = answer.lines, answer.pids, answer.pool


def _progress(socket: Path, question: Progress) -> Answer:
    """The order survives a restart of the watchdog, so the wait does too."""
    deadline = time.monotonic() + _RESTARTS_WITHIN
    while time.monotonic() < deadline:
        time.sleep(_ASKS_EVERY)
        with suppress(OSError, Refused):
            return answer_to(socket, question)
    sys.exit("the watchdog no longer answers. If it starts again, it goes on with the recycle")
