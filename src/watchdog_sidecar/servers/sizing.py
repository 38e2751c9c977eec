"""First limits for an app, from one measurement.

An idle app may be a fraction of its warm size, so a worker's limit is only a guess. Breaking it leads to a graceful
recycle and nothing worse. The real guard is the limit on the cgroup or the machine, which is not a guess.
"""

from collections.abc import Iterator
from math import ceil
from statistics import median_low
from typing import NamedTuple

from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.servers.apps import SAME_SIZE, App
from watchdog_sidecar.servers.finding import Found
from watchdog_sidecar.units import counted, show_size

_MIB = 2**20
_LEAST_GROWTH = 128 * _MIB  # however small an app starts, its first requests can take this much
_WORTH_SHARING = 32 * _MIB  # any two processes share some libraries
_USUAL_PERCENT, _HIGHEST_PERCENT = 85, 99
# Not `off`, which would turn the backstop off too.
_NO_RUNAWAY = "1000x"


class Setting(NamedTuple):
    key: str
    value: str | dict[str, str]
    reason: str


class Memory(NamedTuple):
    """The machine's memory, in bytes."""

    total: int
    available: int


def limits_for(app: App, machine: Memory) -> Iterator[Setting]:
    if ready := [one for one in app.workers if one.view.ready and one.view.rss]:
        yield _limit_with_helpers(app) if any(one.helpers for one in ready) else _worker_limit(app, ready)
        yield Setting("runaway", _NO_RUNAWAY, "That limit is a guess, so no job is cut short for passing it.")
    yield _pool_limit(app, machine)


def _worker_limit(app: App, ready: list[Found]) -> Setting:
    by_master: dict[tuple[Process, ...], list[Found]] = {}
    for one in ready:
        by_master.setdefault(one.processes[1:], []).append(one)
    ready = max(by_master.values(), key=_usual_rss)
    rss = _usual_rss(ready)
    shared = median_low(one.smaps.rss - one.smaps.uss if one.smaps else 0 for one in ready)
    by_uss = shared > max(rss / 2, _WORTH_SHARING)

    def size(one: Found) -> int:
        return one.smaps.uss if by_uss and one.smaps else one.view.rss or 0

    usual, largest = median_low(map(size, ready)), max(app.workers, key=size)
    reason = f"{counted(len(app.workers), 'worker')} of about {show_size(rss)}"
    if rss > SAME_SIZE * min(map(_usual_rss, by_master.values())):
        reason += " in the largest of these servers (name each one, and it gets a pool of its own)"
    if by_uss:
        reason += f", of which {show_size(shared)} is shared, so the limit is on the rest, which a recycle frees"
    # Allow growth by the whole RSS even under max_uss, since a healthy worker may write to every page that it shares.
    growth = max(rss, _LEAST_GROWTH)
    reason += f". Each may grow by {show_size(growth)}."
    limit = usual + growth
    if (above_largest := size(largest) + (largest.view.rss or 0) / 4) > limit + _MIB:
        reason += (
            f" That would give {_written(limit)}, but one has {show_size(size(largest))} already, and may need it. "
            "If that is a leak, lower the limit."
        )
        limit = int(above_largest)
    return Setting("max_uss" if by_uss else "max_rss", _written(limit), reason)


def _limit_with_helpers(app: App) -> Setting:
    """Sized from the largest worker, since a worker may start its helpers only when it first needs them."""
    rss, helpers = max(
        (sum(view.rss or 0 for view in (one.view, *one.helpers)), len(one.helpers)) for one in app.workers
    )
    growth = max(rss, _LEAST_GROWTH)
    reason = (
        f"{counted(len(app.workers), 'worker')} of up to {show_size(rss)}, with {counted(helpers, 'helper')}. "
        f"Each may grow by {show_size(growth)}."
    )
    return Setting("max_rss", {"limit": _written(rss + growth), "descendants": "true"}, reason)


def _usual_rss(workers: list[Found]) -> int:
    return median_low(one.view.rss or 0 for one in workers)


def _pool_limit(app: App, machine: Memory) -> Setting:
    if limited := [cgroup for worker in app.workers for cgroup in worker.limited]:
        fullest = max(limited, key=lambda cgroup: cgroup.used / cgroup.ceiling)
        share, whole = fullest.used / fullest.ceiling, f"Its cgroup has a ceiling of {show_size(fullest.ceiling)}"
    else:
        share, whole = 1 - machine.available / machine.total, f"The machine has {show_size(machine.total)}"
    used = round(100 * share)
    percent = min(max(_USUAL_PERCENT, used + 5), _HIGHEST_PERCENT)
    verdict = "This acts before the kernel does" if used + 5 <= percent else "That leaves too little: add memory"
    return Setting("max_pool_memory", f"{percent}%", f"{whole}, and {used}% is in use. {verdict}.")


def _written(size: float) -> str:
    """Rounded up to two significant digits."""
    mebibytes = ceil(size / _MIB)
    step = 10 ** max(len(str(mebibytes)) - 2, 0)
    return f"{ceil(mebibytes / step) * step}MiB"
