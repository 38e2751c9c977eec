"""Thousands of real recycles among churning bystanders, which take over the pids of recycled workers."""

import mmap
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import psutil
from setproctitle import setproctitle

from benchmarks.isolation import isolate
from harness.sandbox import Sandbox
from harness.watchdog import Watchdog
from watchdog_sidecar.adapters.reporter import reporter

WORKERS, BYSTANDERS = 40, 20
SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
# Exit statuses of a child.
FINE, SIGNALLED, TOO_EARLY, ASKED_TWICE = range(4)


# Mapping pages that exist raises RSS at a fraction of the cost of new ones.
BALLAST = os.memfd_create("ballast")
os.write(BALLAST, bytes(30 * 2**20))


def hog():
    return mmap.mmap(BALLAST, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)


def bystander(token):
    """Over the limit, a child of the same master, and one word away from the match."""
    setproctitle(f"vim {token}")
    with hog():
        return SIGNALLED if signal.sigtimedwait(SIGNALS, random.uniform(0.1, 3)) else FINE


def worker(token):
    setproctitle(f"worker {token}")
    reporter.announce(ready=1)
    if signal.sigtimedwait(SIGNALS, random.uniform(0.5, 2)):
        return TOO_EARLY
    _kept = hog() if random.random() < 0.5 else reporter.end(reporter.begin())
    signal.sigwait(SIGNALS)
    reporter.announce(draining=1)
    # One in twenty never finishes its drain.
    return ASKED_TWICE if signal.sigtimedwait(SIGNALS, 999 if random.random() < 0.05 else 0.1) else FINE


class Master:
    def __init__(self, token):
        self.token, self.children, self.outcomes, self.reused = token, {}, Counter(), 0

    def fork(self, role):
        if not (pid := os.fork()):
            os._exit(role(self.token))
        self.children[pid] = role
        return pid

    def tend(self):
        for pid, role in list(self.children.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self.children[pid]
                self.outcomes[role, os.waitstatus_to_exitcode(status)] += 1
                if role is worker and self.count(bystander) < 2 * BYSTANDERS:
                    self.reused += self.fork_at(pid, bystander) == pid
        for role, wanted in ((worker, WORKERS), (bystander, BYSTANDERS)):
            for _ in range(wanted - self.count(role)):
                self.fork(role)

    def end(self):
        for pid in self.children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def count(self, role):
        return list(self.children.values()).count(role)

    def fork_at(self, pid, role):
        counter = Path("/proc/sys/kernel/ns_last_pid")  # of this PID namespace alone
        last = counter.read_text()
        counter.write_text(str(pid - 1))
        child = self.fork(role)
        counter.write_text(last)
        return child


@click.command(help=__doc__)
@click.option("--seconds", default=600, show_default=True)
@click.option("--restarts", default=20, show_default=True, help="Times that the watchdog is killed with -9.")
def main(seconds, restarts):
    isolate()
    setproctitle("soak")  # it finds room for titles only while the environment is unchanged
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        os.environ.update(sandbox.env)
        master = Master(sandbox.token)
        limit = psutil.Process().memory_info().rss + 10 * 2**20
        pool = {"match": {"cmdline": f"^worker {sandbox.token}"}, "max_rss": f"{limit}B", "max_jobs": 1}
        pool |= {"max_unavailable": "50%", "stop": ["TERM", "2s", "KILL"]}
        dog = Watchdog(sandbox, {"soak": pool}, interval="1s")
        began = time.monotonic()
        kills = sorted(began + random.uniform(0, seconds) for _ in range(restarts))
        looks = [] if restarts else [began + seconds * tenth / 10 for tenth in range(1, 11)]
        while (now := time.monotonic()) < began + seconds or looks or kills:
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # children inherit it, and so miss none
            master.tend()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            time.sleep(0.01)
            assert dog.process.poll() is None, dog.log[-3000:]
            if kills and now > kills[0]:
                dog.process.kill()
                dog.process.wait()
                dog.start()
                kills.pop(0)
            if looks and now > looks[0]:
                own = psutil.Process(dog.process.pid)
                figures = f"{own.memory_info().rss / 2**20:.1f} MiB, {own.num_fds()} descriptors"
                click.echo(f"{looks.pop(0) - began:4.0f}s: {figures}, {dog.metric('recycles_total'):,.0f} recycles")
        master.end()
    outcomes = master.outcomes
    bystanders = sum(count for (role, _), count in outcomes.items() if role is bystander)
    harmed, early = bystanders - outcomes[bystander, FINE], outcomes[worker, TOO_EARLY]
    click.echo(f"{outcomes.total() - bystanders:,} recycles, {outcomes[worker, -9]:,} by KILL; {restarts} restarts")
    click.echo(f"{harmed} of {bystanders:,} bystanders signalled; {master.reused:,} had a recycled worker's pid")
    click.echo(f"{early} workers signalled before they broke a rule; {outcomes[worker, ASKED_TWICE]} asked twice")
    sys.exit(1 if harmed or early else 0)


if __name__ == "__main__":
    main()
