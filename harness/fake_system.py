"""What the real host stands on, in virtual time: a source of processes, background reads, signals and a clock."""

import heapq
import itertools
from dataclasses import replace
from math import inf
from types import SimpleNamespace

from watchdog_sidecar.host.background import HUNG_AFTER, NOTHING
from watchdog_sidecar.host.source import RssProbe
from watchdog_sidecar.messages import readings

OWN_PID = 50
_TICK = 1e-4  # each round of the loop takes this long


class FakeSource:
    def __init__(self, machine):
        self._machine, self._living = machine, machine.living

    def boot_id(self):
        return "boot"

    def pids(self):
        return set(self._living)

    def last_pid(self):
        return None

    def start_of(self, pid):
        return self._living[pid].process.start if pid in self._living else None

    def cpu_time(self, pid):
        """Moves as little as a real one may: not when the process is adopted, or put into another cgroup."""
        return hash(replace(self._living[pid].process, ppid=0, cgroup="")) if pid in self._living else None

    def glimpse(self, pid):
        if fake := self._living.get(pid):
            return fake.process.ppid, fake.process.forked, self._machine.now - fake.process.started, fake.rss or 0
        return None

    def image_of(self, pid):
        return self._living[pid].process.image if pid in self._living else 0

    def describe(self, pid, details):
        return self._living[pid].process if pid in self._living else None

    def has_changed(self, process, details):
        """As blind as the real one to what was not asked for."""
        fields = {"name": ["name"], "user": ["uid"], "cgroup": ["cgroup"]}
        fields["kinship"] = ["start", "name", "ppid", "pgid", "session", "forked", "image"]
        if not (fake := self._living.get(process.pid)):
            raise ProcessLookupError
        compared = ["cmdline", *(field for detail in details for field in fields[detail])]
        return any(getattr(fake.process, field) != getattr(process, field) for field in compared)

    def rss_probe(self, process):
        fake = self._find(process)

        def read():
            if fake.alive and fake.rss is None:
                raise PermissionError
            return (fake.rss, fake.mapped) if fake.alive else (0, 0)

        return RssProbe(read)

    def sizes_of(self, value):
        return value

    def measure(self, process, figure, marker):
        fake = self._find(process)
        self._machine.measured.append((fake.pid, figure))
        rss = fake.rss or 0
        usual = {readings.SWAP: 0, readings.SMAPS: readings.Smaps(rss, rss, 0, rss) if rss else None}
        usual |= {readings.UNDROPPABLE: rss, readings.WRITES_FILES: False}
        if figure is readings.CGROUP:
            usual[figure] = self._machine.containment(fake)
        value = fake.figures.get(figure, usual.get(figure))
        if value is None:
            raise PermissionError
        return value() if callable(value) else value

    def new_oom_kills(self):
        kills, self._machine.oom_kills = self._machine.oom_kills, {}
        return kills

    def _find(self, process):
        if self.start_of(process.pid) != process.start:
            raise ProcessLookupError
        return self._living[process.pid]


class FakeReads:
    """A process's `reads` says how they go: seconds of delay, "fail", "hang", or "lost" for no answer at all."""

    def __init__(self, machine):
        self._machine, self._results, self._order = machine, [], itertools.count()

    @property
    def busy(self):
        return bool(self._results)

    @property
    def due_at(self):
        return self._results[0][0] if self._results else inf

    def submit(self, reads, *, first=False):
        for pid, read, deliver in reads:
            fate = self._machine.living[pid].reads if pid in self._machine.living else 0
            try:
                result = read(pid)
            except OSError as error:
                result = error
            if fate == "lost" and pid in self._machine.loop.policy.discovery.tree.processes:
                continue
            if isinstance(fate, str):
                fate, result = (0, OSError()) if fate == "fail" else (HUNG_AFTER, TimeoutError())
            if result is not NOTHING:
                heapq.heappush(self._results, (self._machine.now + fate, next(self._order), pid, deliver, result))

    def deliver(self, now):
        for _ in range(len(self._results)):
            if self.due_at <= now:
                _, _, pid, deliver, result = heapq.heappop(self._results)
                deliver(pid, result)
        return []


class FakeSignaller:
    polled = frozenset()

    def __init__(self, machine):
        self._machine, self.awaited = machine, {}

    def probe(self, pid):
        fake = self._machine.living.get(pid)
        return "gone" if not fake else None if fake.permitted else "denied"

    def send(self, process, name, *, await_exit, ask=None):
        if refusal := self.probe(process.pid):
            return refusal
        fake = self._machine.living[process.pid]
        if fake.process.start != process.start:
            return "gone"
        if name is None:  # only an adapter is asked
            fake.asked.append(ask)
            return None
        self._machine.deliver_signal(fake, name)
        if await_exit:
            self.awaited[fake.pid] = fake
        return None

    def release(self, pid):
        self.awaited.pop(pid, None)


class FakeSystem:
    own_pid = OWN_PID

    def __init__(self, machine):
        self._machine = machine
        self.source, self.reads, self.signaller = FakeSource(machine), FakeReads(machine), FakeSignaller(machine)

    def now(self):
        return self._machine.now

    def hooks(self, done, tell):
        self.hook_done = done
        return SimpleNamespace(run=self._machine.run_hook)

    def evict(self, order, counter_dir, done, drain):
        machine = self._machine
        machine.evictions.append((machine.now, order.grace_seconds))

        def answer():
            done(machine.eviction_refusal)
            machine.rung = True

        machine.after(0.05, answer)

    def wait(self, until):
        machine, earliest = self._machine, self._machine.now + _TICK
        machine.rung = False
        while True:
            exited = [pid for pid, fake in self.signaller.awaited.items() if not fake.alive]
            wake_at = max(earliest, machine.now if exited or machine.rung else min(until, self.reads.due_at))
            if not machine.take_next_event(before=wake_at):
                machine.now = wake_at
                self.was_woken = bool(exited or machine.rung or self.reads.due_at <= wake_at)
                return exited
