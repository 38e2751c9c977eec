"""Seeded apps that do not leak, each with and without a watchdog. docs/figures.md has the method."""

import random
import statistics
from dataclasses import dataclass

from harness.guest.inside.healthy import CACHE_JOBS
from harness.guest.scenario import Request, new_port
from harness.guest.systemd import under_systemd

CEILING_KIB = 160 * 1024
SECONDS = 120
MOST_RECYCLES_PER_WORKER = 2
# In each round, every worker gets a job. Every third round also has a peak, once those jobs have ended.
_ROUND = 4
_ROUNDS_PER_PEAK = 3
_PEAK_AFTER = 1
# By seed, in turn: what limits the app, and the guest that it needs.
_LIMITS = ("max", "max", "max", "max", "high", "swap", "v1")
_BOOTS = {"swap": "systemd_swap", "v1": "systemd_v1"}
# KiB that a server takes with an empty app, as measured in controls: (for the master, for each worker).
_SERVERS = {"gunicorn": (20700, 3450), "gunicorn --preload": (18400, 4000), "uvicorn": (19000, 18000)}
# The adapter takes memory too. Both arms run the same app, which is sized to rest as drawn with the adapter.
_ADAPTER_KIB = 3000, 900
# What the fork of a worker copies.
_FORK_KIB = 1600


@dataclass
class Mix:
    name: str
    server: str
    workers: int
    limit: str  # one of _LIMITS
    fills: str  # how a worker comes to its size: LOADED, MODEL or CACHE (see inside/healthy.py)
    rest: float  # shares of the ceiling, like the next
    peak: float
    rise: float  # seconds, like the next two
    hold: float
    start: float
    forks: bool
    page_cache: bool

    def __str__(self):
        habits = [self.fills.lower(), *["fork-per-job"] * self.forks, *["page cache"] * self.page_cache]
        return f"{self.server} x{self.workers}, {self.limit}, {', '.join(habits)}"


def draw(seed):
    dice = random.Random(f"healthy {seed}")
    limit = _LIMITS[seed % len(_LIMITS)]
    [server] = dice.choices(list(_SERVERS), weights=(4, 5, 1))
    # Half of the mixes rest above the rule's 85%, where it is most tempting to act.
    rest = dice.uniform(0.85, 0.92) if seed % 2 else dice.uniform(0.60, 0.85)
    # Where the kernel throttles or swaps, a healthy app may pass its ceiling.
    lowest, highest = {"high": (0.97, 1.01), "swap": (1.0, 1.25)}.get(limit, (max(rest + 0.02, 0.9), 0.97))
    return Mix(
        name=f"healthy{seed}",
        server=server,
        workers=2 if server == "uvicorn" else dice.randint(2, 5),
        limit=limit,
        fills=dice.choice(["MODEL", "CACHE"] if "preload" in server else ["LOADED", "MODEL", "CACHE"]),
        rest=rest,
        peak=dice.triangular(lowest, highest, highest),
        rise=dice.choice([0, 0.3, 1]),
        hold=dice.choice([0.15, 0.5, 1.5]),
        start=dice.uniform(0, _ROUND * _ROUNDS_PER_PEAK),
        forks=dice.random() < 0.25 and server != "uvicorn",
        page_cache=dice.random() < 0.25 or limit == "v1",
    )


def scenario(mix, *, watched):
    """The control has the same app, limit and requests, with no watchdog and no adapter."""
    port = new_port()
    habits = " ".join(f"{name}={round(value)}" for name, value in _habits(mix).items())
    service = {
        "ExecStart": f"env {habits} {'/venv/bin/watchdog exec -- ' * watched}{_command(mix, port)}",
        # Huge pages add to the app by chance and over time, up to several percent of so small a ceiling.
        "ExecStartPre": '+sh -c "echo never >/sys/kernel/mm/transparent_hugepage/enabled"',
        "MemoryMax": f"{CEILING_KIB}K",
        "OOMPolicy": "continue",  # the default would end the service, and the count, at the first kill
    }
    if mix.limit == "high":
        service |= {"MemoryHigh": f"{CEILING_KIB}K", "MemoryMax": f"{2 * CEILING_KIB}K"}
    pools = {"web": {"runtime": mix.server.split()[0], "max_pool_memory": "85%"}}
    peak_kib = round((mix.peak - mix.rest) * CEILING_KIB - mix.forks * _FORK_KIB)
    peak = f"/job?peak={peak_kib}&rise={mix.rise}&hold={mix.hold}"
    jobs = [Request(at + 0.05 * turn, port, "/job") for at in _rounds(mix) for turn in range(mix.workers)]
    return under_systemd(
        mix.name if watched else f"{mix.name}_control",
        {"web": service},
        pools if watched else None,
        boot=_BOOTS.get(mix.limit, "systemd"),
        seconds=mix.start + SECONDS,
        requests=jobs + [Request(at, port, peak) for at in _peaks(mix)],
        looks={
            "rest": [at - _PEAK_AFTER - 0.1 for at in _peaks(mix) if at > mix.start + CACHE_JOBS * _ROUND],
            "peak": [at + mix.rise + 0.8 * mix.hold for at in _peaks(mix)],
        },
    )


def _command(mix, port):
    if mix.server == "uvicorn":
        options = "--lifespan=off --no-access-log"
        return f"/venv/bin/uvicorn --host=127.0.0.1 --port={port} --workers={mix.workers} {options} healthy:asgi"
    return f"/venv/bin/{mix.server} --bind=127.0.0.1:{port} --workers={mix.workers} --timeout=60 healthy:app"


def adapter_kib(mix):
    return _ADAPTER_KIB[0] + mix.workers * _ADAPTER_KIB[1]


def _habits(mix):
    master, worker = _SERVERS[mix.server]
    size = mix.rest * CEILING_KIB - master - mix.workers * worker - adapter_kib(mix)
    shared = size / 4 if "preload" in mix.server else 0
    habits = {"OBJECTS": shared, "LOADED": shared, mix.fills: (size - 2 * shared) / mix.workers, "FORKS": mix.forks}
    if mix.page_cache:
        jobs = mix.workers * len(_rounds(mix))
        habits |= {"FILES": CEILING_KIB / jobs // 4 * 4, "LOOKUPS": (mix.limit == "v1") * 30_000 / jobs}
    return habits


def _rounds(mix):
    return [mix.start + at for at in range(0, SECONDS, _ROUND)]


def _peaks(mix):
    return [at + _PEAK_AFTER for at in _rounds(mix)[::_ROUNDS_PER_PEAK]]


@dataclass
class Outcome:
    kills: int
    oom_kills: int
    failed: int
    requests: int
    recycles_per_worker: float
    rest: float  # the shares of the ceiling that were really reached
    peak: float
    unwatched: bool  # the watchdog never found the workers, or died

    @classmethod
    def of(cls, mix, result):
        return cls(
            kills=round(result.metric("watchdog_signals_total", signal="KILL")),
            oom_kills=result.events["oom_kill"],
            failed=len(result.failed),
            requests=len(result.failed) + result.served,
            recycles_per_worker=result.metric("watchdog_recycles_total") / mix.workers,
            rest=statistics.median(result.looks["rest"]) / 1024 / CEILING_KIB,
            peak=max(result.looks["peak"]) / 1024 / CEILING_KIB,
            unwatched=bool(result.watchdog_log) and not result.metric("watchdog_workers"),
        )

    def harms(self, control=None):
        """What went worse than in the control, or than in an unharmed one."""
        harms = {
            "KILL": self.kills,
            "OOM kill": self.oom_kills > (control.oom_kills if control else 0),
            "failed request": self.failed > (control.failed if control else 0),
            "too many recycles": self.recycles_per_worker > MOST_RECYCLES_PER_WORKER,
            "not watched": self.unwatched,
        }
        return [harm for harm, happened in harms.items() if happened]
