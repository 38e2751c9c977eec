"""Plants causes of growth in real apps, and checks the verdict on each. docs/figures.md has the method."""

import argparse
import re
import tempfile

from benchmarks.isolation import isolate
from harness import planted
from harness.sandbox import Sandbox

GROUPS = {"planted": planted.CASES, "aside": planted.KEPT_ASIDE, "healthy": planted.HEALTHY}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=GROUPS, action="append")
    parser.add_argument("--only", default="", help="a pattern for the app and the cause")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for group in options.group or GROUPS:
        cases = [case for case in GROUPS[group] if re.search(options.only, str(case))]
        right = wrong_holders = 0
        for case in cases:
            with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
                verdict = planted.verdict_on(sandbox, case, options.seed)
            right += (is_right := planted.is_right(case, verdict))
            wrong_holders += len(planted.wrong_holders(case, verdict))
            print(f"| {case} | {'right' if is_right else 'WRONG'} | {verdict} |", flush=True)
        print(f"{group}: {right} of {len(cases)} right, {wrong_holders} wrong holders\n", flush=True)


if __name__ == "__main__":
    isolate()
    main()
