"""A machine in virtual time, watched by the real host and policy. Its counter files are real ones."""

import heapq
import itertools
import json
import os
import shutil
import tempfile
import textwrap
import weakref
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from urllib.parse import quote

from harness.fake_system import OWN_PID, FakeSystem
from watchdog_sidecar.config.load import parse
from watchdog_sidecar.loop import Loop
from watchdog_sidecar.messages import events
from watchdog_sidecar.messages.memory import Containment
from watchdog_sidecar.messages.readings import Process, Report

MIB = 2**20


def config_of(pools):
    """`pools` is the YAML of the pool `p`, in flow style without its braces; or of several pools, in lines."""
    text = textwrap.indent(textwrap.dedent(pools), "  ") if "\n" in pools else f"  p: {{{pools}}}"
    return parse("watchdog.yaml", f"pools:\n{text}".encode())


@dataclass(eq=False)
class Fake:
    process: Process
    rss: int | None = 10 * MIB
    mapped: int = 0  # of its RSS
    report: Report | None = None
    figures: dict = field(default_factory=dict)  # what a Measure finds
    drains_in: float = 0.1  # after any signal but KILL
    dies_in: float = 0.0  # after KILL
    permitted: bool = True
    reads: object = 0  # see FakeReads
    on_exit: object = None
    alive: bool = True
    signals: list = field(default_factory=list)
    signalled_at: list = field(default_factory=list)
    asked: list = field(default_factory=list)  # the signals by which its adapter was asked to cut streams

    @property
    def pid(self):
        return self.process.pid


def _counter_line(report, start):
    fields = {"busy": report.busy, "since": report.since and round(report.since * 1000), "job": quote(report.job)}
    fields |= {"ready": report.ready, "draining": report.draining, "adapter": report.adapter, "kept": report.kept}
    fields |= {"asks": report.asks, "endless": report.endless, "cut": report.cut, "cut_job": quote(report.cut_job)}
    fields["master"] = report.master
    words = (
        f"{key}={value:d}" if isinstance(value, int) else f"{key}={value}"
        for key, value in fields.items()
        if value not in (None, "")
    )
    return f"{report.jobs} {' '.join(words)} drains={report.drains:d} start={start}\n"


class Machine:
    def __init__(self, pools, *, dry_run=False, pod=""):
        self.now = 1000.0
        self.counter_dir = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, self.counter_dir)
        self.config, self.dry_run = replace(config_of(pools), counter_dir=self.counter_dir, pod=pod), dry_run
        self.living, self.everyone, self.events, self.hooks, self.measured = {}, [], [], [], []
        self.containment = lambda fake: Containment("/", (), 64 * 1024 * MIB)  # None if it cannot be read
        self.oom_kills = {}
        self.saved = "{}"
        self.evictions, self.eviction_refusal = [], None  # (time, grace period); what the API says
        self.on_signal = lambda fake, signal: None
        self.on_hook = lambda order: None
        self._agenda, self._order = [], itertools.count()
        self._pids, self._images = itertools.count(100), itertools.count(1000)
        self.init = self.spawn("init", pid=1, age=900)
        self.shell = self.spawn("bash", pid=40, age=800)
        self.watchdog = self.spawn("watchdog -c watchdog.yaml", pid=OWN_PID, parent=self.shell, age=0.2)
        self.restart_watchdog()

    @property
    def policy(self):
        return self.loop.policy

    def restart_watchdog(self):
        self._system = FakeSystem(self)
        save = None if self.dry_run else lambda state: setattr(self, "saved", json.dumps(state))
        self.loop = Loop(self.config, self._system, self.events.append, json.loads(self.saved), save)

    def survey(self):
        """What a fresh `watchdog ps` finds. It takes a moment, in which the watchdog stands still."""
        loop, end = Loop(self.config, FakeSystem(self), lambda event: None, {}, save=None), self.now + 0.2
        while self.now < end:
            loop.go_round(until=end)
        return loop.snapshot("all")

    def reload(self, pools):
        self.config = replace(self.config, pools=config_of(pools).pools)
        self.loop.reconfigure(self.config)

    def spawn(self, cmdline="worker", *, parent=None, forked=False, age=0, pid=None, session=None, **traits):
        pid, above = pid or next(self._pids), parent.process if parent else None
        started, name = self.now - age, cmdline.split()[0].rpartition("/")[2][:15]
        session = session or (above.session if above else pid)
        ppid = above.pid if above else int(pid != 1)
        image = above.image if above and forked else next(self._images)
        ids = pid, round(started * 100), started, ppid, session, session, os.geteuid()
        fake = self.living[pid] = Fake(Process(*ids, name, cmdline, forked, image), **traits)
        self.everyone.append(fake)
        if fake.report:
            self.report(fake)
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
        if fake.alive:
            Path(self.counter_dir, str(fake.pid)).write_text(_counter_line(fake.report, fake.process.start))

    def change(self, fake, **fields):
        fake.process = replace(fake.process, **fields)

    def exec(self, fake, cmdline):
        self.change(fake, cmdline=cmdline, name=cmdline.split()[0][:15], forked=False, image=next(self._images))

    def exit(self, fake):
        if not fake.alive:
            return
        fake.alive = False
        del self.living[fake.pid]
        for child in self.children(fake):
            self.change(child, ppid=1)
        if fake.on_exit:
            fake.on_exit()

    def after(self, seconds, call):
        if seconds < inf:
            heapq.heappush(self._agenda, (self.now + seconds, next(self._order), call))

    def leak(self, fake, per_second, every=0.1):
        if fake.alive:
            fake.rss += int(per_second * every)
            self.after(every, lambda: self.leak(fake, per_second, every))

    def take_next_event(self, before):
        if not self._agenda or self._agenda[0][0] > before:
            return False
        at, _, call = heapq.heappop(self._agenda)
        self.now = max(self.now, at)
        call()
        return True

    def run(self, seconds):
        end, stalled = self.now + seconds, 0
        while (began := self.now) < end:
            self.loop.go_round(until=end)
            stalled = stalled + 1 if self.now - began < 2e-4 else 0
            assert stalled < 500, "the loop spins"
        return self

    def catch_up(self):
        """As the daemon does for a client."""
        self.loop.host.catch_up()
        self.loop.go_round(until=self.now)
        return self

    def command(self, command):
        answer = self.loop.obey(command)
        self.run(0.01)
        return answer

    def run_hook(self, order):
        self.hooks.append(order)
        self.on_hook(order)

    def end_hook(self, succeeded, order=None):
        self._system.hook_done(order or self.hooks[-1], succeeded)
        self.rung = True
        return self

    def deliver_signal(self, fake, signal):
        self.on_signal(fake, signal)
        fake.signals.append(signal)
        fake.signalled_at.append(self.now)
        self.after(fake.dies_in if signal == "KILL" else fake.drains_in, lambda: self.exit(fake))

    @property
    def signalled(self):
        return [fake for fake in self.everyone if fake.signals]

    @property
    def recycles(self):
        return [(event.pid, event.reason) for event in self.events if isinstance(event, events.Recycled)]

    def said(self, words):
        return [event.message for event in self.events if words in event.message]

    def pool(self, name="p"):
        return next(pool for pool in self.loop.snapshot("all").pools if pool.config.name == name)

    def holds(self, pool="p"):
        return set(self.pool(pool).holds)

    def view(self, fake):
        views = (one for pool in self.loop.snapshot("all").pools for one in pool.processes)
        return next((one for one in views if one.pid == fake.pid and one.role != "other"), None)

    def role(self, fake):
        return (view := self.view(fake)) and view.role

    def limit(self, fake):
        return self.view(fake).limits[0].mark
