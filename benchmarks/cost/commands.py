"""How long a user waits for a command or a page. Each time is the median of five."""

import subprocess
import time
from functools import partial
from statistics import median

from benchmarks.cost.steady import crowd
from harness.watchdog import COMMAND, Watchdog
from harness.web_servers import Gunicorn

# GET /COUNT keeps that many small records.
KEEPER = """
kept = []
def wsgi(environ, start_response):
    kept.extend({"id": str(number)} for number in range(int(environ["PATH_INFO"][1:])))
    start_response("200 OK", [])
    return []
"""


def durations(sandbox, workers, processes):
    """Without a config, the commands find a gunicorn."""
    crowd(sandbox, processes - workers, "bystander")
    crowd(sandbox, workers, sandbox.token)
    Gunicorn(sandbox).wait_ready(3)
    pools = {"bench": {"match": {"cmdline": f"^\\S*/{sandbox.token} "}, "max_rss": "512MiB"}}
    dog = Watchdog(sandbox, pools, interval="1s")
    dog.wait_metric("workers_ready", workers)

    def output(*arguments):
        return subprocess.run(
            [*COMMAND, *arguments], env=sandbox.env, capture_output=True, text=True, check=True
        ).stdout

    runs = {
        "ps --config": (partial(dog.ask, "ps"), f"{workers:,} workers"),
        "ps": (partial(output, "ps"), "3 workers"),
        "init": (partial(output, "init"), "3 workers"),
        "status": (partial(dog.ask, "status"), "bench"),
        **{path: (partial(dog.get, path), "bench") for path in ("/", "/all", "/status.json", "/metrics")},
    }
    return "; ".join(f"{name} {_typical_time(*run)}" for name, run in runs.items())


def why(sandbox):
    """Of a gunicorn worker that keeps more and more."""
    sandbox.write("keeper.py", KEEPER)
    server = Gunicorn(sandbox, workers=1, app="keeper:wsgi")
    [worker] = server.wait_ready(1)
    dog = Watchdog(sandbox, {"web": server.pool(max_rss="10GiB")}, interval="1s")
    dog.wait_metric("workers_ready", 1)
    times = []
    for records in (100_000, 5_000_000):
        server.post(f"/{records}")
        took = _typical_time(partial(dog.ask, "why", str(worker.pid)), "keeper.kept")
        times.append(f"at {worker.memory_info().rss >> 20:,} MiB {took}")
    return "; ".join(times)


def _typical_time(ask, expected):
    def seconds():
        began = time.monotonic()
        answer = ask()
        assert expected in answer, answer
        return time.monotonic() - began

    return f"{1000 * median(seconds() for _ in range(5)):,.0f} ms"
