"""What a guest is asked to do, and what it brings back. `systemd.py` and `kubelet.py` make scenarios."""

import itertools
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

# Where the guest has the folder `inside`.
INSIDE = "/mnt/inside"

_ports = itertools.count(20000)


def new_port():
    """Scenarios share the guest's network, so each server needs a port of its own."""
    return next(_ports)


@dataclass
class Request:
    """Sent `at` seconds into the scenario. It fails unless the answer is a whole 200."""

    at: float
    port: int
    path: str = "/"
    upload_seconds: float = 0  # the body is held back this long, which keeps any app's worker busy


def stream(port, path, until, start=0, per_second=4):
    return [Request(start + n / per_second, port, path) for n in range(round((until - start) * per_second))]


@dataclass
class Scenario:
    name: str
    boot: str  # a key of machine.BOOTS; scenarios of one kind share a guest
    files: dict  # {path in the guest: text}
    start_servers: str  # shell, like the next four
    start_watchdog: str
    stop: str
    watchdog_log: str
    server_log: str
    cgroup: str  # a shell word, below /sys/fs/cgroup. It must outlive the servers, or their OOM kills go with it
    watchdog_port: int | None
    seconds: float  # on the guest's clock; requests and commands that are under way then are waited for
    requests: list = field(default_factory=list)  # the clock starts when all their ports answer
    commands: dict = field(default_factory=dict)  # {name: (at, shell)}
    looks: dict = field(default_factory=dict)  # {name: [when to read the cgroup's use]}


@dataclass
class Result:
    watchdog_log: str
    server_log: str
    metrics: str
    status: str  # JSON
    events: dict  # memory.events, with those of the cgroups below
    peak: int  # memory.peak, which includes page cache
    served: int
    failed: list  # a line for each request
    commands: dict  # {name: {"status": exit status, "output": text}}
    looks: dict  # {name: [bytes that the kernel could not reclaim]}

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        samples = (sample for family in text_string_to_metric_families(self.metrics) for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def summary(self):
        return (
            f"{self.events['oom_kill']} OOM kills, {self.events['high']} times throttled, "
            f"peak {self.peak / 2**20:.0f} MiB, {self.metric('watchdog_recycles_total'):.0f} recycles, "
            f"{len(self.failed)} of {self.served + len(self.failed)} requests failed"
        )

    def __repr__(self):
        return f"<{self.summary()}>"

    def report(self):
        parts = {
            "summary": self.summary(),
            "watchdog's log": self.watchdog_log,
            "servers' log": self.server_log,
            **{
                f"use at {name}, MiB": " ".join(f"{use / 2**20:.1f}" for use in uses)
                for name, uses in self.looks.items()
            },
            "first failed requests": "\n".join(self.failed[:10]),
            **{f"{name}: exit {done['status']}": done["output"] for name, done in self.commands.items()},
        }
        return "".join(f"--- {title}\n{text.strip()}\n" for title, text in parts.items())
