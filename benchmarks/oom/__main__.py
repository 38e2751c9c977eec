"""Prints the tables of docs/figures.md. Needs root, and what `make test-guest` needs."""

import argparse
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.oom.mixes import ARMS, draw, ladder, scenario
from harness.guest.machine import RUNS, run_guest, shared_out


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.oom", description=__doc__)
    parser.add_argument("--mixes", type=int, default=50, help="how many, from seed 0")
    parser.add_argument("--seed", type=int, action="append", help="only this mix; may be repeated")
    parser.add_argument("--arm", choices=ARMS, action="append", help="only this arm; may be repeated")
    parser.add_argument("--no-ladder", action="store_true", help="do not look for the fastest leak that is held")
    parser.add_argument("--guests", type=int, default=2, help="how many guests run at a time; each takes a core")
    options = parser.parse_args()
    mixes = [draw(seed) for seed in options.seed or range(options.mixes)]
    arms = options.arm or ARMS

    with ThreadPoolExecutor(options.guests) as pool:

        def begin(title, arm, mixes):
            # With more mixes to a guest, the watchdogs would wait behind each other for its one core.
            return [
                pool.submit(play, f"oom-{title}-{number}", batch, [scenario(mix, arm) for mix in batch])
                for number, batch in enumerate(shared_out(mixes, 7 if arm == "watchdog" else 14))
            ]

        rungs = begin("ladder", "watchdog", ladder()) if "watchdog" in arms and not options.no_ladder else []
        boots = {arm: begin(arm, arm, mixes) for arm in arms}

    if mixes:
        print_arms({arm: gathered(futures) for arm, futures in boots.items()})
    if rungs:
        print_ladder(gathered(rungs))
    print(f"Each mix's logs are in {RUNS}", file=sys.stderr)


def play(name, mixes, scenarios):
    """[(mix, result)]"""
    results = run_guest(name, scenarios)
    for mix in mixes:
        print(
            f"{name}/{mix.name}: {mix.workers} workers, {mix.leak:.1%}/s into {mix.leaks_into}, drains of "
            f"{mix.drain}s, {mix.tmpfs_mib} MiB of tmpfs: {results[mix.name].summary()}",
            file=sys.stderr,
        )
    return [(mix, results[mix.name]) for mix in mixes]


def gathered(futures):
    return [run for future in futures for run in future.result()]


def print_arms(arms):
    row("Protection", "Mixes with an OOM kill", "OOM kills", "Requests cut", "Workers replaced", "No OOM kill up to")
    print("|---" * 6 + "|")
    for arm, runs in arms.items():
        kills = [result.events["oom_kill"] for _, result in runs]
        cut = sum(len(result.failed) for _, result in runs)
        served = sum(result.served for _, result in runs)
        replaced = sum(result.server_log.count("Booting worker") - mix.workers for mix, result in runs)
        mixes_hit = f"{sum(map(bool, kills))} of {len(runs)}"
        row(arm, mixes_hit, sum(kills), f"{cut:,} of {cut + served:,}", f"{replaced:,}", fastest_held(runs))
    print()


def print_ladder(runs):
    row("Leak, of the ceiling", "OOM kills", "Requests cut")
    print("|---" * 3 + "|")
    for mix, result in runs:
        cut = len(result.failed)
        row(f"{mix.leak:.0%} a second", result.events["oom_kill"], f"{cut} of {cut + result.served}")
    print(f"\nThe fastest leak held, with quick requests: {fastest_held(runs)}")


def fastest_held(runs):
    """The fastest leak that ended in no OOM kill, where no slower one did."""
    slowest_first = sorted(runs, key=lambda run: run[0].leak)
    held = list(itertools.takewhile(lambda run: not run[1].events["oom_kill"], slowest_first))
    return f"{held[-1][0].leak:.1%} a second" if held else "none"


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


main()
