"""Apps that leak."""

import itertools

from benchmarks.oom.common import gathered, row
from benchmarks.oom.mixes import ARMS, draw, ladder, scenario


def run(guests, seeds, arms, *, with_ladder):
    def begin(title, arm, mixes):
        # With more mixes to a guest, the watchdogs would wait behind each other for its one core.
        return guests.begin(
            f"oom-{title}", [(mix, scenario(mix, arm)) for mix in mixes], 7 if arm == "watchdog" else 14, describe
        )

    mixes = list(map(draw, seeds))
    rungs = begin("ladder", "watchdog", ladder()) if "watchdog" in arms and with_ladder else []
    boots = {arm: begin(arm, arm, mixes) for arm in ARMS if arm in arms}
    if mixes:
        print_arms({arm: gathered(futures) for arm, futures in boots.items()})
    if rungs:
        print_ladder(gathered(rungs))


def describe(mix, result):
    return (
        f"{mix.workers} workers, {mix.leak:.1%}/s into {mix.leaks_into}, drains of {mix.drain}s, "
        f"{mix.tmpfs_mib} MiB of tmpfs: {result.summary()}"
    )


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
    print(f"\nThe fastest leak held, with quick requests: {fastest_held(runs)}\n")


def fastest_held(runs):
    """The fastest leak that ended in no OOM kill, where no slower one did."""
    slowest_first = sorted(runs, key=lambda run: run[0].leak)
    held = list(itertools.takewhile(lambda run: not run[1].events["oom_kill"], slowest_first))
    return f"{held[-1][0].leak:.1%} a second" if held else "none"
