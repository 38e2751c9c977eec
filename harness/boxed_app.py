"""A simulated server in a cgroup, whose workers warm up, have passing peaks and leak as they serve."""

from dataclasses import dataclass

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.messages.readings import NEIGHBOURS, Neighbour

CEILING = 1000 * MIB
_TICK = 0.1


@dataclass(frozen=True)
class App:
    """Sizes are MiB of each worker, and the ceiling is 1,000."""

    workers: int = 4
    fresh: float = 20
    warm: float = 0  # what it adds to that
    warms_in: float = 1  # seconds
    peak: float = 0  # one request at a time holds this much...
    peak_lasts: float = 0.2  # ...for this long, once every three times as long
    leak: float = 0  # of all workers together, each second
    reports: bool = True  # else no counter file tells of its jobs


class Served:
    def __init__(self, machine, app, cmdline="app"):
        self.app, self._machine, self._ticks = app, machine, 0
        self.master = machine.spawn(cmdline, age=1, rss=MIB)
        self._warmed = {}
        for _ in range(app.workers):
            self._fork()
        self._tick()

    @property
    def workers(self):
        return self._machine.children(self.master)

    @property
    def used(self):
        return sum(fake.rss for fake in (self.master, *self.workers))

    def _fork(self):
        machine = self._machine
        worker = machine.fork(
            self.master, rss=int(self.app.fresh * MIB), on_exit=lambda: machine.after(0.1, self._fork)
        )
        self._warmed[worker] = 0
        self._report(worker, ready=True, busy=0)

    def _report(self, worker, **fields):
        if self.app.reports:
            self._machine.report(worker, **fields)

    def _tick(self):
        app, takers = self.app, [worker for worker in self.workers if not worker.signals]
        self._ticks += 1
        for worker in takers:
            gain = min(app.warm - self._warmed[worker], app.warm * _TICK / app.warms_in)
            self._warmed[worker] += gain
            worker.rss += int((gain + app.leak * _TICK / len(takers)) * MIB)
            if self._ticks % 3 == 0 and worker.report and not worker.report.busy:
                self._report(worker, jobs=worker.report.jobs + 1)
        if takers and app.peak and self._ticks % round(3 * app.peak_lasts / _TICK) == 0:
            self._run_large_request(takers[self._ticks // 7 % len(takers)])
        self._machine.after(_TICK, self._tick)

    def _run_large_request(self, worker):
        size = int(self.app.peak * MIB)

        def finish():
            worker.rss -= size
            self._report(worker, busy=0)

        self._report(worker, busy=1, since=self._machine.now)
        worker.rss += size
        self._machine.after(self.app.peak_lasts, finish)


class BoxedApp(Machine):
    """`peak` is the most that the cgroup ever used. Nothing is shared, and the kernel kills nothing."""

    def __init__(self, app, pools="match: {cmdline: ^app}, max_pool_memory: 85%"):
        super().__init__(pools)
        self.ceiling, self.swap, self.stranger, self.peak = CEILING, 0, 0, 0
        self.containment = lambda fake: self._contain(fake)
        self.servers = [Served(self, app)]
        self._note_peak()

    @property
    def used(self):
        return self.stranger + sum(server.used for server in self.servers)

    @property
    def kills(self):
        return [fake for fake in self.signalled if "KILL" in fake.signals]

    def _contain(self, fake):
        fake.figures[NEIGHBOURS] = lambda: (Neighbour(7, "java", self.stranger),)
        for other in self.living.values():
            other.figures.setdefault(NEIGHBOURS, fake.figures[NEIGHBOURS])
        if not self.ceiling:
            return Containment("/box", (), 9 * CEILING, 9 * CEILING - self.used)
        until_kill = None if self.swap is None else self.ceiling + self.swap - self.used
        cgroup = Cgroup("/box", self.ceiling, self.used, until_kill=until_kill, swap_left=self.swap or 0)
        return Containment("/box", (cgroup,), 9 * CEILING)

    def _note_peak(self):
        self.peak = max(self.peak, self.used)
        self.after(_TICK, self._note_peak)
