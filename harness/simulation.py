"""A machine in virtual time, for the pure policy: it stands where the host does."""

import heapq
import itertools
import textwrap
from dataclasses import dataclass, field, replace
from math import inf

from watchdog_sidecar.config.load import parse
from watchdog_sidecar.host.sampler import next_multiple
from watchdog_sidecar.messages import actions, events
from watchdog_sidecar.messages.readings import Observation, Process, Report, Smaps
from watchdog_sidecar.policy.engine import Policy

MIB = 2**20
OWN_PID = 50


def config_of(pools):
    """`pools` is the YAML of the pool `p`, in flow style without its braces; or of several pools, in lines."""
    text = textwrap.indent(textwrap.dedent(pools), "  ") if "\n" in pools else f"  p: {{{pools}}}"
    return parse("watchdog.yaml", f"pools:\n{text}".encode())


@dataclass(eq=False)
class Fake:
    process: Process
    rss: int | None = 10 * MIB
    report: Report | None = None
    figures: dict = field(default_factory=dict)  # what a Measure finds
    drains_in: float = 0.1  # after any signal but KILL
    dies_in: float = 0.0  # after KILL
    permitted: bool = True
    on_exit: object = None
    alive: bool = True
    signals: list = field(default_factory=list)
    signalled_at: list = field(default_factory=list)

    @property
    def pid(self):
        return self.process.pid


class Machine:
    def __init__(self, pools, *, dry_run=False):
        self.now = 1000.0
        self.config, self.dry_run = config_of(pools), dry_run
        self.living, self.everyone, self.events, self.hooks, self.measured = {}, [], [], [], []
        self.memory_limit = None
        self.on_signal = lambda fake, signal: None
        self._agenda, self._order, self._pids = [], itertools.count(), itertools.count(100)
        self._seen = Observation(0)
        self.init = self.spawn("init", pid=1, age=900)
        self.shell = self.spawn("bash", pid=40, age=800)
        self.watchdog = self.spawn("watchdog -c watchdog.yaml", pid=OWN_PID, parent=self.shell)
        self.restart_watchdog()

    def restart_watchdog(self):
        self.policy = Policy(self.config, OWN_PID, "boot", [], self.dry_run)
        self._seen = Observation(0, processes=[fake.process for fake in self.living.values()])
        self._watches, self._told, self._next_look = {}, {}, {}

    def reload(self, pools):
        self.config = config_of(pools)
        self.policy.reconfigure(self.config)

    def spawn(self, cmdline="worker", *, parent=None, forked=False, age=0, pid=None, session=None, **traits):
        pid, above = pid or next(self._pids), parent.process if parent else None
        started, name = self.now - age, cmdline.split()[0].rpartition("/")[2][:15]
        session = session or (above.session if above else pid)
        ppid = above.pid if above else int(pid != 1)
        process = Process(pid, round(started * 100), started, ppid, session, session, 0, name, cmdline, forked)
        fake = self.living[pid] = Fake(process, **traits)
        self.everyone.append(fake)
        self._seen.processes.append(process)
        return fake

    def fork(self, parent, **traits):
        return self.spawn(parent.process.cmdline, parent=parent, forked=True, **traits)

    def server(self, count, *, respawn_in=0.1, boots_in=0.5, fresh=None, age=100, **traits):
        """A master and its reporting workers. Replacements have the traits `fresh`."""
        master = self.spawn("app", age=age + 1)

        def respawn():
            if master.alive:
                worker = self.fork(master, report=Report(0, ready=False), on_exit=on_exit, **(fresh or {}))
                self.after(boots_in, lambda: self.report(worker, ready=True))

        def on_exit():
            self.after(respawn_in, respawn)

        ready = Report(0, ready=True)
        return master, [self.fork(master, age=age, report=ready, on_exit=on_exit, **traits) for _ in range(count)]

    def children(self, parent):
        return [fake for fake in self.living.values() if fake.process.ppid == parent.pid]

    def report(self, fake, **fields):
        fake.report = replace(fake.report or Report(0), **fields)

    def change(self, fake, **fields):
        fake.process = replace(fake.process, **fields)
        self._seen.processes.append(fake.process)

    def exit(self, fake):
        if not fake.alive:
            return
        fake.alive, seen = False, self._seen
        del self.living[fake.pid]
        self._watches.pop(fake.pid, None)
        seen.processes = [process for process in seen.processes if process.pid != fake.pid]
        seen.gone.append(fake.pid)
        for child in self.children(fake):
            self.change(child, ppid=1)
        if fake.on_exit:
            fake.on_exit()

    def after(self, seconds, call):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), call))

    def answer(self, fake, figure, value):
        if fake.alive:
            self._seen.readings.append((fake.pid, figure, value))

    def run(self, seconds):
        end, stalled = self.now + seconds, 0
        while True:
            looks = (self._next_look[pid] for pid in self._watches)
            at = min(self.policy.wake_at, self._agenda[0][0] if self._agenda else inf, *looks)
            at = max(at if self._seen.is_empty else -inf, self.now + 1e-4)
            if at > end:
                self.now = end
                return self
            stalled = stalled + 1 if at - self.now < 2e-4 else 0
            assert stalled < 500, "the policy keeps the loop spinning"
            self.now = at
            while self._agenda and self._agenda[0][0] <= at:
                heapq.heappop(self._agenda)[2]()
            self._step()

    def _step(self):
        due = {*self.policy.due(self.now), *(pid for pid, *_ in self._seen.readings)}
        for pid, watch in self._watches.items():
            if pid in due or self._next_look[pid] <= self.now:
                self._next_look[pid] = next_multiple(self.now, watch.period)
                if watch.reporter and (reporter := self._find(watch.reporter)):
                    self._tell_change(reporter, "report", None)
                self._tell_change(self.living[pid], "rss", -1)
        for fake in self.living.values():
            if fake.report and fake.pid not in self._watches:
                self._tell_change(fake, "report", None)
        seen, self._seen = self._seen, Observation(0)
        seen.now = self.now
        if not seen.is_empty or self.now >= self.policy.wake_at:
            turn = self.policy.step(seen)
            self.events += turn.events
            for action in turn.actions:
                self._perform(action)

    def _tell_change(self, fake, figure, unread):
        if (value := getattr(fake, figure)) != self._told.get((fake, figure), unread):
            self._told[fake, figure] = value
            self.answer(fake, figure, value)

    def _find(self, process):
        fake = self.living.get(process.pid)
        return fake if fake and fake.process.start == process.start else None

    def _perform(self, action):
        fake = self._find(action.process) if hasattr(action, "process") else None
        match action:
            case actions.Watch() if fake:
                if fake.pid not in self._watches:
                    self._told.pop((fake, "rss"), None)
                    self._told.pop((fake, "report"), None)
                    self.answer(fake, "may_signal", fake.permitted)
                self._watches[fake.pid] = action
                self._next_look[fake.pid] = next_multiple(self.now, action.period)
            case actions.Unwatch(pid):
                self._watches.pop(pid, None)
            case actions.Measure(_, figure) if fake:
                self.measured.append((fake.pid, figure))
                rss = fake.rss or 0
                usual = {"description": True, "swap": 0, "smaps": Smaps(rss, rss, 0, rss) if rss else None}
                value = fake.figures.get(figure, usual.get(figure))
                self.answer(fake, figure, value() if callable(value) else value)
            case actions.FindMemoryLimit(pool):
                self._seen.memory_limits[pool] = self.memory_limit
            case actions.RunHook():
                self.hooks.append(action)
            case actions.Send():
                # By pid alone, so that only the policy's own care keeps a signal from a pid's next owner.
                if target := self.living.get(action.process.pid):
                    self._signal(target, action)

    def _signal(self, fake, order):
        if not fake.permitted:
            self.answer(self.living[order.about], "refusal", "denied")
            return
        self.on_signal(fake, order.signal)
        fake.signals.append(order.signal)
        fake.signalled_at.append(self.now)
        self.events += order.if_delivered
        if (delay := fake.dies_in if order.signal == "KILL" else fake.drains_in) < inf:
            self.after(delay, lambda: self.exit(fake))

    @property
    def signalled(self):
        return [fake for fake in self.everyone if fake.signals]

    @property
    def recycles(self):
        return [(event.pid, event.reason) for event in self.events if isinstance(event, events.Recycled)]

    def said(self, words):
        return [event.message for event in self.events if words in event.message]

    def holds(self, pool="p"):
        return set(self.policy.pools[pool].holds)

    def role(self, fake):
        node = self.policy.roster.nodes.get(fake.pid)
        return node.role.value if node else None

    def limit(self, fake):
        return self.policy.roster.nodes[fake.pid].levels[0].limit
