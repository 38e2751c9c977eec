"""Prints the tables of docs/figures.md. Needs root, and what `make test-guest` needs.

It exits with 1 if the watchdog harmed a healthy mix.
"""

import argparse
import sys

from benchmarks.oom import healthy, leaking
from benchmarks.oom.common import Guests
from benchmarks.oom.mixes import ARMS
from harness.guest.machine import RUNS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.oom", description=__doc__)
    parser.add_argument("--half", choices=("healthy", "leaking"), help="only this half")
    parser.add_argument("--mixes", type=int, default=50, help="how many in each half, from seed 0")
    parser.add_argument("--seed", type=int, action="append", help="only this mix; may be repeated")
    parser.add_argument("--arm", choices=ARMS, action="append", help="only this arm; may be repeated")
    parser.add_argument("--no-ladder", action="store_true", help="do not look for the fastest leak that is held")
    parser.add_argument("--guests", type=int, default=2, help="how many guests run at a time; each takes a core")
    options = parser.parse_args()
    seeds, arms = options.seed or range(options.mixes), options.arm or ARMS

    with Guests(options.guests) as guests:
        # The half that can fail comes first, so that harm shows early in a long run.
        unharmed = options.half == "leaking" or healthy.run(guests, seeds, arms)
        if options.half != "healthy":
            leaking.run(guests, seeds, arms, with_ladder=not options.no_ladder)
    print(f"Each mix's logs are in {RUNS}", file=sys.stderr)
    sys.exit(0 if unharmed else 1)


main()
