"""Takes real apps through the README's steps, healthy and then leaking, and prints a table. Exits 1 on any fault."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import click
import pytest

from harness.real_apps import trial
from harness.real_apps.catalog import BY_NAME, App
from harness.real_apps.preparing import prepared
from harness.real_apps.trial import Outcome, Phase

HEADINGS = ["App", "Healthy", "Healthy, alone", "Leaking", "Leaking, alone"]


def measure(app: App, watched: bool, show_logs: bool) -> Outcome | None:
    start = time.monotonic()
    outcome, logs = trial.run(app, watched)
    if show_logs or not outcome or (watched and outcome.faults()):
        click.echo(logs, err=True)
    arm = "watched" if watched else "alone"
    click.echo(f"{app.name}, {arm}: {outcome or 'did not finish'} ({time.monotonic() - start:.0f}s)", err=True)
    return outcome


def cells(outcome: Outcome | None, watched: bool) -> list[str]:
    def describe(phase: Phase) -> str:
        recycles = f", {phase.recycles} recycles" if watched else ""
        return f"{sum(phase.errors.values())} of {phase.requests:,} failed{recycles}, {phase.largest >> 20:,} MiB"

    return [describe(outcome.healthy), describe(outcome.leaking)] if outcome else ["did not finish"] * 2


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(BY_NAME)))
@click.option("--parallel", default=3, show_default=True, type=click.IntRange(1), help="Runs at a time.")
@click.option("--logs", "show_logs", is_flag=True, help="Show the config and the logs of good runs too.")
def main(names: tuple[str, ...], parallel: int, show_logs: bool) -> None:
    apps = [BY_NAME[name] for name in dict.fromkeys(names) or BY_NAME]
    for app in apps:
        click.echo(f"preparing {app.name}", err=True)
        try:
            prepared(app)
        except (pytest.skip.Exception, AssertionError) as error:
            raise click.ClickException(f"{app.name}: {error}") from None
    with ThreadPoolExecutor(parallel) as pool:
        runs = [[pool.submit(measure, app, watched, show_logs) for watched in (True, False)] for app in apps]
    click.echo(f"| {' | '.join(HEADINGS)} |\n|{'---|' * len(HEADINGS)}")
    faults = []
    for app, both in zip(apps, runs, strict=True):
        ours, control = (run.result() for run in both)
        in_turn = [cell for pair in zip(cells(ours, True), cells(control, False), strict=True) for cell in pair]
        click.echo(f"| {app.title} | {' | '.join(in_turn)} |")
        faults += [f"{app.name}: {fault}" for fault in (ours.faults() if ours and control else ["did not finish"])]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
