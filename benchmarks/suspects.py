"""How often a recycle names the one of ten jobs that leaks, beside one that allocates and frees much more."""

import argparse
import tempfile

from benchmarks.isolation import isolate
from harness.leak_runs import TaskShop, WebShop, first_suspects
from harness.sandbox import Sandbox

SERVERS = {"gunicorn": WebShop, "celery": TaskShop}
CASES = [
    *((leak, churn) for leak in ("objects", "buffers") for churn in ("objects", "buffers")),
    ("objects", "cycles"),
    ("nothing", "mixed"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--server", choices=SERVERS)
    parser.add_argument("--case", type=int, choices=range(len(CASES)), help="one row of each server")
    options = parser.parse_args()
    print("| Server | Leaks | Allocates and frees | Leaking job first | Another job first | Nobody |")
    print("|---|---|---|---|---|---|")
    for server in [options.server] if options.server else SERVERS:
        for leak, churn in CASES if options.case is None else [CASES[options.case]]:
            with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
                named = first_suspects(sandbox, SERVERS[server], leak, churn, options.runs)
            right = named.count(SERVERS[server].culprit) if leak != "nothing" else 0
            nobody = named.count(None)
            print(f"| {server} | {leak} | {churn} | {right} | {len(named) - right - nobody} | {nobody} |", flush=True)


if __name__ == "__main__":
    isolate()
    main()
