"""How long the commands take that look at the whole machine."""

import subprocess
import time
from statistics import median

from benchmarks.cost.steady import crowd
from harness.watchdog import COMMAND, Watchdog
from harness.web_servers import Gunicorn


def durations(sandbox, workers, processes):
    """Without a config, the commands find a gunicorn."""
    crowd(sandbox, processes - workers, "bystander")
    crowd(sandbox, workers, sandbox.token)
    Gunicorn(sandbox).wait_ready(3)
    pools = {"bench": {"match": {"cmdline": f"^\\S*/{sandbox.token} "}, "max_rss": "512MiB"}}
    config = Watchdog(sandbox, pools, start=False).path

    def seconds(arguments, expected):
        began = time.monotonic()
        done = subprocess.run([*COMMAND, *arguments], env=sandbox.env, capture_output=True, text=True, check=True)
        assert expected in done.stdout, done.stdout
        return time.monotonic() - began

    runs = {
        "ps --config": (["ps", "--config", config], f"{workers:,} workers"),
        "ps": (["ps"], "3 workers"),
        "init": (["init"], "3 workers"),
    }
    return "; ".join(f"{name} {median(seconds(*run) for _ in range(5)):.2f} s" for name, run in runs.items())
