"""The loads, and the three ways of meeting them."""

import random
from dataclasses import dataclass

from harness.guest.scenario import Request, new_port, stream
from harness.guest.systemd import ADAPTER, gunicorn, under_systemd

CEILING_MIB = 128
# Leaks are shares of the ceiling a second.
SLOWEST, FASTEST = 0.01, 0.1
REQUESTS_PER_SECOND = 4
ARMS = ("watchdog", "max_requests", "none")


@dataclass
class Mix:
    name: str
    workers: int
    leak: float
    seconds: float
    leaks_into: str = "heap"
    drain: float = 0  # one request that takes this long is nearly always under way
    tmpfs_mib: int = 0  # a file that no recycle frees
    start: float = 0


def draw(seed):
    dice = random.Random(seed)
    leak = SLOWEST * (FASTEST / SLOWEST) ** dice.random()
    return Mix(
        name=f"mix{seed}",
        workers=dice.randint(2, 8),
        leak=leak,
        seconds=max(45, round(1 / leak)),  # long enough to leak the whole ceiling
        leaks_into="tmpfs" if dice.random() < 0.2 else "heap",
        drain=round(dice.uniform(0, 30), 1),
        tmpfs_mib=dice.randint(6, 25) if dice.random() < 0.3 else 0,
    )


def ladder():
    """Ever faster leaks of four ceilings each, one after another, with only quick requests."""
    rungs, start = [], 0
    for percent in (10, 20, 40, 80, 160):
        rungs.append(Mix(f"rung{percent}", workers=4, leak=percent / 100, seconds=400 / percent, start=start))
        start += rungs[-1].seconds + 1
    return rungs


def scenario(mix, arm):
    port = new_port()
    options = {"watchdog": ADAPTER, "max_requests": _max_requests(mix.workers), "none": ""}[arm]
    service = {
        "ExecStart": gunicorn(port, mix.workers, f"--preload {options}"),
        "MemoryMax": f"{CEILING_MIB}M",
        "OOMPolicy": "continue",  # the default would end the service, and the count, at the first kill
        "Restart": "always",
    }
    if mix.tmpfs_mib:
        service["ExecStartPre"] = f"fallocate --length={mix.tmpfs_mib}MiB /dev/shm/%N"
    pools = {"web": {"runtime": "gunicorn", "max_pool_memory": "85%"}} if arm == "watchdog" else None
    end = mix.start + mix.seconds
    return under_systemd(mix.name, {"web": service}, pools, seconds=end, requests=_requests(mix, port, end))


def _requests(mix, port, end):
    # Past the fastest mix, requests come more often instead of leaking more.
    per_second = REQUESTS_PER_SECOND * max(1, mix.leak / FASTEST)
    path = f"/?{mix.leaks_into}={round(mix.leak * CEILING_MIB * 1024 / per_second)}"
    requests = stream(port, path, end, mix.start, per_second)
    at = mix.start
    while mix.drain and at < end:
        requests.append(Request(at, port, upload_seconds=mix.drain))
        at += mix.drain + 1
    return requests


def _max_requests(workers):
    """Set without knowing the leak: at the middle rate, all workers together leak half the ceiling at most."""
    leak_per_request = (SLOWEST * FASTEST) ** 0.5 / REQUESTS_PER_SECOND
    most = round(0.5 / leak_per_request / workers)
    jitter = most // 4
    return f"--max-requests={most - jitter} --max-requests-jitter={jitter}"
