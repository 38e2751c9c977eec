"""First limits for an app, from one measurement. They err on the high side: observing gives closer ones."""

from collections import Counter
from collections.abc import Iterator
from math import ceil
from statistics import median_low
from typing import NamedTuple

from watchdog_sidecar.messages.memory import Cgroup
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.servers.apps import SAME_SIZE, App
from watchdog_sidecar.servers.finding import Found
from watchdog_sidecar.units import counted, show_size

_MIB = 2**20
_LEAST_GROWTH = 128 * _MIB  # however small an app starts, its first requests can take this much
_WORTH_SHARING = 32 * _MIB  # any two processes share some libraries
_USUAL_PERCENT, _HIGHEST_PERCENT = 85, 95
_HIGHEST_RUNAWAY = 10


class Setting(NamedTuple):
    key: str
    value: str
    reason: str


class Room:
    """How far a worker can grow, if all that share its machine or a cgroup with it grow as far."""

    def __init__(self, workers: list[Found], available: int) -> None:
        self._on_machine = available * _USUAL_PERCENT / 100 / max(len(workers), 1)
        self._workers_in = Counter(cgroup.name for worker in workers for cgroup in worker.limited)

    def of(self, worker: Found) -> float:
        parts = (
            (cgroup.ceiling * _USUAL_PERCENT / 100 - cgroup.used) / self._workers_in[cgroup.name]
            for cgroup in worker.limited
        )
        return min([self._on_machine, *parts])


def limits_for(app: App, room: Room) -> Iterator[Setting]:
    if ready := [one for one in app.workers if one.view.ready and one.view.rss]:
        yield from _worker_limits(app, ready, min(map(room.of, ready)))
        if app.runtime.job_processes:
            yield Setting("max_job_rss", "off", "A job may need far more than its worker, so none is ended for that.")
    else:
        yield Setting("mode", "observe", "No ready worker could be measured, so this pool is only observed.")
    if limited := [cgroup for worker in app.workers for cgroup in worker.limited]:
        yield _pool_limit(max(limited, key=lambda cgroup: cgroup.used / cgroup.ceiling))


def _worker_limits(app: App, ready: list[Found], room: float) -> Iterator[Setting]:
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
    # Its whole size also under max_uss, since a healthy worker may come to write to every page that it shares.
    growth, least = max(rss, _LEAST_GROWTH), rss / 4
    if room >= growth:
        reason += f". Each may grow by {show_size(growth)}."
    elif room >= least:
        growth = int(room)
        reason += f". Each may grow by {show_size(growth)}, its part of the memory that is left."
    else:
        growth = int(least)
        reason += ". Each may grow by a quarter, though the memory that is left does not let all of them."
    limit = usual + growth
    if (above_largest := size(largest) + (largest.view.rss or 0) / 4) > limit + _MIB:
        reason += (
            f" That would give {_written(limit)}, but one has {show_size(size(largest))} already, and may need it. "
            "If that is a leak, lower the limit."
        )
        limit = int(above_largest)
    yield Setting("max_uss" if by_uss else "max_rss", _written(limit), reason)
    # A runaway can be killed in mid-job, which one look at idle workers is no ground for while memory is left.
    if (factor := min(int((usual + room) / limit), _HIGHEST_RUNAWAY)) > 2:
        yield Setting(
            "runaway", f"{factor}x", "There is memory to wait for a large job up to this multiple of the limit."
        )


def _usual_rss(workers: list[Found]) -> int:
    return median_low(one.view.rss or 0 for one in workers)


def _pool_limit(fullest: Cgroup) -> Setting:
    used = ceil(100 * fullest.used / fullest.ceiling)
    reason = f"Its cgroup has a ceiling of {show_size(fullest.ceiling)}, and {used}% is in use."
    if (percent := max(_USUAL_PERCENT, used + 5)) > _HIGHEST_PERCENT:
        return Setting("max_pool_memory", "off", f"{reason} Any limit would act at once: raise the ceiling first.")
    return Setting("max_pool_memory", f"{percent}%", f"{reason} This acts before the kernel does.")


def _written(size: float) -> str:
    """Rounded up to two significant digits."""
    mebibytes = ceil(size / _MIB)
    step = 10 ** max(len(str(mebibytes)) - 2, 0)
    return f"{ceil(mebibytes / step) * step}MiB"
