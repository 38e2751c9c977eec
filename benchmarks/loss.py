"""Recycles real workers under load, and prints a table of what was lost. Exits 1 if the watchdog lost any."""

import math
import pkgutil
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import click
import pytest

from benchmarks.isolation import isolate
from harness import loss
from harness.loss.rows import Mode, Result
from harness.sandbox import Sandbox

_MODULES = [module.name for module in pkgutil.iter_modules(loss.__path__)]
ROWS = {row.name: row for name in _MODULES for row in getattr(import_module(f"harness.loss.{name}"), "ROWS", ())}
NOT_INSTALLED = "not run"


def measure(name: str, mode: Mode, amount: int) -> Result | str:
    start = time.monotonic()
    try:
        with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
            result = ROWS[name].run(sandbox, mode, math.ceil(amount * ROWS[name].share))
    except pytest.skip.Exception as missing:
        result = f"{NOT_INSTALLED}: {missing}"
    except AssertionError as error:
        click.echo(error, err=True)
        result = "did not finish"
    click.echo(f"{name}, {mode.value}: {describe(result)} ({time.monotonic() - start:.0f}s)", err=True)
    return result


def measure_all(amounts: dict[tuple[str, Mode], int], parallel: int) -> dict[tuple[str, Mode], Result | str]:
    with ProcessPoolExecutor(parallel) as pool:
        runs = {cell: pool.submit(measure, *cell, amount) for cell, amount in amounts.items()}
    return {cell: run.result() for cell, run in runs.items()}


def describe(result: Result | str) -> str:
    if isinstance(result, str):
        return result
    losses = ", ".join(f"{count:,} {kind}" for kind, count in result.losses.items() if count)
    return f"{losses or 0} of {result.total:,} in {result.recycles} recycles"


def is_clean(result: Result | str) -> bool:
    return result.startswith(NOT_INSTALLED) if isinstance(result, str) else not any(result.losses.values())


def print_table(names: list[str], modes: list[Mode], results: dict[tuple[str, Mode], Result | str]) -> None:
    titles = {Mode.OURS: "watchdog", Mode.TERM: "Plain TERM", Mode.BUILT_IN: "Built-in limit"}
    click.echo(f"| Runtime | {' | '.join(titles[mode] for mode in modes)} |\n|---|{'---|' * len(modes)}")
    for name in names:
        cells = {mode: describe(results.get((name, mode), "-")) for mode in modes}
        if (name, Mode.BUILT_IN) in results:
            cells[Mode.BUILT_IN] += f" (`{ROWS[name].built_in}`)"
        click.echo(f"| {name} | {' | '.join(cells.values())} |")


@click.command(help=__doc__)
@click.option("--rows", "pattern", default="", help="A regex that selects rows by name.")
@click.option("--mode", "chosen", multiple=True, type=click.Choice([mode.value for mode in Mode]))
@click.option("--recycles", default=100, show_default=True, help="By the watchdog, per row.")
@click.option("--compare-recycles", default=20, show_default=True, help="In the other two columns.")
@click.option("--parallel", default=6, show_default=True, type=click.IntRange(1), help="Runs at a time.")
@click.option("--stream-seconds", default=300, show_default=True, help="In the rows where every worker is held up.")
def main(
    pattern: str, chosen: tuple[str, ...], recycles: int, compare_recycles: int, parallel: int, stream_seconds: int
) -> None:
    try:
        names = [name for name in ROWS if re.search(pattern, name, re.IGNORECASE)]
    except re.error as error:
        raise click.BadParameter(str(error), param_hint="--rows") from None
    if not names:
        raise click.BadParameter("selects none of:\n  " + "\n  ".join(ROWS), param_hint="--rows")
    modes = [mode for mode in Mode if mode.value in chosen or not chosen]
    cells = [
        (name, mode)
        for mode in modes
        for name in names
        if mode is Mode.OURS or (ROWS[name].compared and (mode is Mode.TERM or ROWS[name].built_in))
    ]
    timed = {cell: stream_seconds for cell in cells if ROWS[cell[0]].is_timed}
    counted = {cell: recycles if cell[1] is Mode.OURS else compare_recycles for cell in cells if cell not in timed}
    # The timed ones mostly sleep, so they all run at once.
    results = measure_all(counted, parallel) | measure_all(timed, len(timed) or 1)
    print_table(names, modes, results)
    ours = [result for (name, mode), result in results.items() if mode is Mode.OURS]
    sys.exit(0 if all(map(is_clean, ours)) else 1)


if __name__ == "__main__":
    isolate()
    main()
