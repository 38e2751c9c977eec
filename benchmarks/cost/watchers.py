"""The watchdog and its peers, started on the same processes, and what each costs."""

import time
from dataclasses import dataclass

import psutil

from harness.programs import need_program
from harness.sandbox import free_port, listening
from harness.waiting import wait_for
from harness.watchdog import Watchdog, direct

SCRAPE_EVERY = 15


@dataclass
class Watcher:
    pid: int
    port: int | None = None

    def cpu_seconds(self):
        """The process's CPU clock, which counts in nanoseconds and includes threads that have ended."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def scrape(self):
        if self.port:
            direct.open(f"http://127.0.0.1:{self.port}/metrics").read()


@dataclass
class Cost:
    cpu: float  # ms a second
    rss: float  # MiB

    def __str__(self):
        return f"{self.cpu:.2f} ms/s, {self.rss:.1f} MiB"


def start_watchdog(sandbox, pattern, **rules):
    return Watchdog(sandbox, {"bench": {"match": {"cmdline": pattern}, **rules}}, interval="1s")


def start_monit(sandbox, pidfiles, rule):
    lines = [
        "set daemon 1",
        *(f"set {name} {sandbox.folder}/monit.{name}" for name in ("pidfile", "idfile", "statefile")),
    ]
    lines += (f"check process {path.stem} with pidfile {path}\n  {rule}" for path in pidfiles)
    (config := sandbox.write("monitrc", "\n".join(lines) + "\n")).chmod(0o600)
    return Watcher(sandbox.start([need_program("monit", "apt install monit"), "-I", "-c", config]).pid)


def start_exporter(sandbox, name):
    port, program = free_port(), need_program("prometheus-process-exporter", "apt install prometheus-process-exporter")
    process = sandbox.start([program, "-procnames", name, "-web.listen-address", f"127.0.0.1:{port}"])
    wait_for(lambda: listening(port), process.log.read_text)
    return Watcher(process.pid, port)


def costs(sandbox, watchers, seconds, each_second=lambda: None):
    """Over `seconds`, after a warm-up, with one fork a second and a scrape of each every 15."""
    start = time.monotonic()
    for second in range(-SCRAPE_EVERY, seconds):
        if second == 0:
            began, before = time.monotonic(), [watcher.cpu_seconds() for watcher in watchers]
        passer_by = sandbox.start(["sleep", "0.5"])
        each_second()
        if second % SCRAPE_EVERY == 0:
            for watcher in watchers:
                watcher.scrape()
        passer_by.wait()
        # Slightly more than a second, so that the forks drift through the watchers' cycles.
        time.sleep(max(start + (second + SCRAPE_EVERY + 1) * 1.01 - time.monotonic(), 0))
    elapsed = time.monotonic() - began
    return [
        Cost(1000 * (watcher.cpu_seconds() - used) / elapsed, psutil.Process(watcher.pid).memory_info().rss / 2**20)
        for watcher, used in zip(watchers, before, strict=True)
    ]
