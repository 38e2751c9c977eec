"""Thousands of real recycles among churning bystanders, with forks, a pool limit, reloads, pauses and restarts."""

import mmap
import os
import random
import signal
import subprocess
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

MIB = 2**20
WORKERS, BYSTANDERS, LEAKERS = 40, 20, 4
POOL_LIMIT = 120 * MIB
PATIENCE = 60  # seconds that an offender waits for its signal
SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
# Exit statuses of a child.
FINE, SIGNALLED, TOO_EARLY, ASKED_TWICE, OVERLOOKED, JOB_SIGNALLED = range(6)

# Mapping pages that exist raises RSS at a fraction of the cost of new ones.
BALLAST = os.memfd_create("ballast")
os.write(BALLAST, bytes(30 * MIB))


def hog():
    return mmap.mmap(BALLAST, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)


def wait_as_hog(seconds):
    with hog():
        return SIGNALLED if signal.sigtimedwait(SIGNALS, seconds) else FINE


def bystander(token):
    """Over the limit, a child of the same master, and one word away from the match."""
    setproctitle(f"vim {token}")
    return wait_as_hog(random.uniform(0.1, 3))


def job_is_harmed(seconds):
    """A fork that is over the limit and has its worker's title, or a subprocess."""
    if random.random() < 0.5:
        return subprocess.run(["sleep", str(seconds)]).returncode != 0
    if not (pid := os.fork()):
        os._exit(wait_as_hog(seconds))
    return os.waitpid(pid, 0)[1] != 0


def worker(token):
    setproctitle(f"worker {token}")
    reporter.announce(ready=1)
    innocent_for = random.uniform(0.5, 2)
    if random.random() < 0.5 and job_is_harmed(innocent_for):
        return JOB_SIGNALLED
    if signal.sigtimedwait(SIGNALS, innocent_for / 2):
        return TOO_EARLY
    leaks, kept = random.random() < 0.5, []
    for _ in range(PATIENCE):
        # It goes on growing, since recycling workers that level off would be futile.
        kept.append(hog() if leaks else reporter.end(reporter.begin()))
        if signal.sigtimedwait(SIGNALS, 1):
            break
    else:
        return OVERLOOKED
    reporter.announce(draining=1)
    # One in twenty never finishes its drain.
    return ASKED_TWICE if signal.sigtimedwait(SIGNALS, 999 if random.random() < 0.05 else 0.1) else FINE


def leaker(token):
    """Of the pool that has only a limit on the whole. Alone, it passes twice that limit within a minute."""
    setproctitle(f"leaker {token}")
    reporter.announce(ready=1)
    kept = []
    while not signal.sigtimedwait(SIGNALS, 0):
        if len(kept) * MIB > 2 * POOL_LIMIT:
            return OVERLOOKED
        kept.append(mmap.mmap(-1, MIB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
        if subprocess.run(["sleep", "0.25"]).returncode:
            return JOB_SIGNALLED
    return FINE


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
        for role, wanted in ((worker, WORKERS), (bystander, BYSTANDERS), (leaker, LEAKERS)):
            for _ in range(wanted - self.count(role)):
                self.fork(role)

    def end(self):
        for pid in self.children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def count(self, role):
        return list(self.children.values()).count(role)

    def total(self, role=None, status=None):
        return sum(n for (r, s), n in self.outcomes.items() if role in (None, r) and status in (None, s))

    def fork_at(self, pid, role):
        counter = Path("/proc/sys/kernel/ns_last_pid")  # of this PID namespace alone
        last = counter.read_text()
        counter.write_text(str(pid - 1))
        child = self.fork(role)
        counter.write_text(last)
        return child


def pools(token, rss_limit):
    """Each call gives another config, with the same effect."""
    soak = {"match": {"cmdline": f"^worker {token}"}, "max_rss": f"{rss_limit}B", "max_jobs": 1}
    soak |= {"max_unavailable": "50%", "stop": ["TERM", "2s", "KILL"], "max_age": f"{random.randint(1, 999)}h"}
    return {"soak": soak, "leaks": {"match": {"cmdline": f"^leaker {token}"}, "max_pool_memory": f"{POOL_LIMIT}B"}}


@click.command(help=__doc__)
@click.option("--seconds", default=600, show_default=True)
@click.option("--restarts", default=20, show_default=True, help="Times that the watchdog is killed with -9.")
def main(seconds, restarts):
    isolate()
    setproctitle("soak")  # it finds room for titles only while the environment is unchanged
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        os.environ.update(sandbox.env)
        master = Master(sandbox.token)
        limit = psutil.Process().memory_info().rss + 10 * MIB
        dog = Watchdog(sandbox, pools(sandbox.token, limit), interval="1s")
        began = time.monotonic()

        def restart():
            dog.process.kill()
            dog.process.wait()
            dog.start()

        def look():
            own = psutil.Process(dog.process.pid)
            figures = f"{own.memory_info().rss / MIB:.1f} MiB, {own.num_fds()} descriptors"
            click.echo(f"{time.monotonic() - began:4.0f}s: {figures}, {dog.metric('recycles_total'):,.0f} recycles")

        reloads, pauses = seconds // 15, seconds // 60
        upsets = [restart] * restarts + [lambda: dog.ask("pause", "--for", "3s")] * pauses
        upsets += [lambda: dog.configure(pools(sandbox.token, limit), interval="1s")] * reloads
        agenda = [(random.uniform(0, seconds), upset) for upset in upsets]
        agenda += [] if restarts else [(seconds * tenth / 10, look) for tenth in range(1, 11)]
        agenda.sort(key=lambda entry: entry[0])
        while time.monotonic() < began + seconds or agenda:
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # children inherit it, and so miss none
            master.tend()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            time.sleep(0.01)
            assert dog.process.poll() is None, dog.log[-3000:]
            if agenda and time.monotonic() > began + agenda[0][0]:
                agenda.pop(0)[1]()
        master.end()
    total = master.total
    harmed = total(bystander) - total(bystander, FINE)
    early, jobs = total(status=TOO_EARLY), total(status=JOB_SIGNALLED)
    click.echo(f"{total(worker):,} recycles, {total(worker, -9):,} by KILL, and {total(leaker):,} for the pool's limit")
    click.echo(f"{restarts} restarts, {reloads} reloads, {pauses} pauses")
    click.echo(f"{harmed} of {total(bystander):,} bystanders signalled; {master.reused:,} had a recycled worker's pid")
    click.echo(f"{jobs} jobs signalled, {early} workers within their limits, {total(status=ASKED_TWICE)} asked twice")
    click.echo(f"{total(status=OVERLOOKED)} offenders neither stopped nor held (a hold that long counts as one too)")
    sys.exit(1 if harmed or early or jobs or total(status=OVERLOOKED) else 0)


if __name__ == "__main__":
    main()
