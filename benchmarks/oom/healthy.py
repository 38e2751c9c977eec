"""Apps that do not leak, which the watchdog must not harm."""

from benchmarks.oom.common import gathered, row
from harness.guest.healthy_mixes import Outcome, draw, scenario

# The guest's RAM holds this many ceilings, with their watchdogs.
_MIXES_PER_GUEST = 12


def run(guests, seeds, arms):
    """Whether no mix was harmed."""
    boots = {}
    for arm in (arm for arm in ("watchdog", "none") if arm in arms):
        plays = [(mix, scenario(mix, watched=arm == "watchdog")) for mix in map(draw, seeds)]
        boots[arm] = guests.begin(f"healthy-{arm}", plays, _MIXES_PER_GUEST, describe)
    outcomes = {
        arm: {mix.name: Outcome.of(mix, result) for mix, result in gathered(futures)} for arm, futures in boots.items()
    }
    if not any(outcomes.values()):
        return True
    print_arms(outcomes)
    watched, controls = outcomes.get("watchdog", {}), outcomes.get("none", {})
    harmed = {name: harms for name, one in watched.items() if (harms := one.harms(controls.get(name)))}
    if watched:
        print(f"\nHealthy mixes that the watchdog harmed: {len(harmed)} of {len(watched)}")
    for name, harms in harmed.items():
        print(f"- {name}: {', '.join(harms)}")
    return not harmed


def describe(mix, result):
    got = Outcome.of(mix, result)
    return (
        f"{mix}: rest {got.rest:.1%} (drawn {mix.rest:.1%}), peak {got.peak:.1%} (drawn {mix.peak:.1%}): "
        f"{got.kills} KILLs, {result.summary()}"
    )


def print_arms(outcomes):
    row("Protection", "KILLs", "OOM kills", "Requests failed", "Most recycles per worker", "Rest", "Peak")
    print("|---" * 7 + "|")
    for arm, by_mix in outcomes.items():
        mixes = by_mix.values()
        row(
            arm,
            sum(one.kills for one in mixes),
            sum(one.oom_kills for one in mixes),
            f"{sum(one.failed for one in mixes):,} of {sum(one.requests for one in mixes):,}",
            f"{max(one.recycles_per_worker for one in mixes):.1f}",
            span([one.rest for one in mixes]),
            span([one.peak for one in mixes]),
        )


def span(shares):
    return f"{min(shares):.0%} to {max(shares):.0%}"
