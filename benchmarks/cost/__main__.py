"""Prints CPU time, RSS and overshoot, beside monit's and process-exporter's. Takes about 22 minutes."""

import re
import tempfile
from statistics import median

import click

from benchmarks.cost import commands, forking, reaction, steady
from benchmarks.isolation import isolate
from harness.sandbox import Sandbox

CROWDS = {
    "8 workers": {"workers": 8, "processes": 8},
    "8 workers, parked at 90%": {"workers": 8, "processes": 8, "parked": True},
    "100 among 1,000": {"workers": 100, "processes": 1000},
    "1,000 among 10,000": {"workers": 1000, "processes": 10_000},
    "1,000 among 5,000": {"workers": 1000, "processes": 5000},
    "100 among 1,000, parked at 90%": {"workers": 100, "processes": 1000, "parked": True},
    "1,000 among 5,000, under a cgroup match": {"workers": 1000, "processes": 5000, "match": {"cgroup": ":/"}},
    "100 among 1,000, in 50 pools": {"workers": 100, "processes": 1000, "pools": 50},
    "100 among 1,000, with max_pool_memory: 85%": {"workers": 100, "processes": 1000, "max_pool_memory": "85%"},
}
FORKS = {
    "300 fork a job every 3 s, beside 100 forks a second": {"workers": 300, "strangers_a_second": 100},
    "30 fork a job every 3 s, beside 100 forks a second": {"workers": 30, "strangers_a_second": 100},
    "300 fork a job every 3 s, beside 1,000 forks a second": {"workers": 300, "strangers_a_second": 1000},
    "300 fork a job every 3 s, beside 100, with descendants": {
        "workers": 300,
        "strangers_a_second": 100,
        "max_rss": {"limit": "512MiB", "descendants": True},
    },
}


def crowd(sandbox, seconds, **shape):
    ours, monit, exporter = steady.among(sandbox, seconds, **shape)
    return f"watchdog {ours}; monit {monit}; process-exporter {exporter}; CPU {ours.cpu / monit.cpu:.3f} of monit's"


def forks(sandbox, seconds, **shape):
    ours, monit = forking.among_forks(sandbox, seconds, **shape)
    return f"watchdog {ours}; monit {monit}; CPU {ours.cpu / monit.cpu:.3f} of monit's"


def overshoot(sandbox, _, **settings):
    ours, monit = reaction.overshoots(sandbox, 20, **settings)
    return (
        f"median of 20: watchdog {median(ours):.1f} MB (worst {max(ours):.1f}); monit {median(monit):.1f} MB "
        f"(worst {max(monit):.1f}); {median(ours) / median(monit):.3f} of monit's"
    )


def jobs(sandbox, _):
    counts = reaction.jobs_at_signal(sandbox, 5)
    return f"signalled at {min(counts):,} to {max(counts):,} jobs in 5 runs; worst {max(counts) / 5000 - 1:.2%} late"


ROWS = {
    **{name: lambda *given, shape=shape: crowd(*given, **shape) for name, shape in CROWDS.items()},
    **{name: lambda *given, shape=shape: forks(*given, **shape) for name, shape in FORKS.items()},
    "max_pss, eight 1 GB workers": lambda *given: steady.proportional(*given, max_pss="800MB"),
    "max_pool_memory, eight 1 GB workers": lambda *given: steady.proportional(*given, max_pool_memory="4GB"),
    "commands, 8 workers": lambda sandbox, _: commands.durations(sandbox, workers=8, processes=8),
    "commands, 1,000 among 10,000": lambda sandbox, _: commands.durations(sandbox, workers=1000, processes=10_000),
    "commands, why": lambda sandbox, _: commands.why(sandbox),
    "overshoot at 200 MB/s": overshoot,
    "overshoot, without trims and verdicts": lambda *given: overshoot(*given, trim=False, explain=False),
    "max_jobs: 5000 at 1,000 a second": jobs,
}


@click.command(help=__doc__)
@click.option("--rows", default="", help="A regex that selects rows by name.")
@click.option("--seconds", default=45, show_default=True, help="Of measurement, for each row of CPU time.")
def main(rows, seconds):
    isolate()
    for name, row in ROWS.items():
        if re.search(rows, name):
            with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
                click.echo(f"{name}: {row(sandbox, seconds)}")


if __name__ == "__main__":
    main()
