"""What both halves need: guests to play their mixes in, and tables."""

import sys
from concurrent.futures import ThreadPoolExecutor

from harness.guest.machine import run_guest, shared_out


class Guests(ThreadPoolExecutor):
    def begin(self, title, plays, most, describe):
        """Play each (mix, scenario), with `most` in a guest. `describe(mix, result)` is printed as each ends."""
        mixes = {scenario.name: mix for mix, scenario in plays}

        def play(guest, scenarios):
            results = run_guest(guest, scenarios)
            for name, result in results.items():
                print(f"{guest}/{name}: {describe(mixes[name], result)}", file=sys.stderr)
            return [(mixes[name], result) for name, result in results.items()]

        shares = shared_out([scenario for _, scenario in plays], most)
        return [self.submit(play, f"{title}-{number}", share) for number, share in enumerate(shares)]


def gathered(futures):
    """[(mix, result)]"""
    return [run for future in futures for run in future.result()]


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")
