"""What `with watchdog_sidecar.job(...)` costs, in microseconds of CPU, writing to a real counter file.

Each figure is the best of many rounds, as other programs on the machine can only add to it.
"""

import os
import tempfile
import time
import timeit

from benchmarks.isolation import isolate
from watchdog_sidecar import job


def cost(statement: str, jobs: int = 5_000, rounds: int = 100, **names: object) -> float:
    return min(timeit.repeat(statement, timer=time.thread_time, number=jobs, repeat=rounds, globals=names)) / jobs * 1e6


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, open(f"{folder}/floor", "wb") as floor:
        os.environ["WATCHDOG_COUNTER_DIR"] = folder
        writes = cost("pwrite(fd, line, 0); pwrite(fd, line, 0)", pwrite=os.pwrite, fd=floor.fileno(), line=bytes(80))
        print(f"two bare writes: {writes:.1f} µs")
        print(f"a job, in a steady worker: {cost('with job(name): pass', job=job, name='mail'):.1f} µs")
        _growth = b"x" * 2**23
        time.sleep(1)
        print(f"a job, in a growing worker: {cost('with job(name): pass', job=job, name='mail'):.1f} µs")


if __name__ == "__main__":
    isolate()
    main()
