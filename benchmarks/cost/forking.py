"""The cost where processes fork all the time."""

import os
import signal

from benchmarks.cost.programs import compiled
from benchmarks.cost.watchers import Watcher, costs, start_monit
from harness.watchdog import Watchdog

JOB_MS = 3000


def among_forks(sandbox, seconds, workers, strangers_a_second, **rules):
    """The costs of the watchdog and of monit. Each worker forks a job every 3 s."""
    program = compiled("forker.c", sandbox.folder / "rq")
    pids = [sandbox.start([program, "worker", sandbox.token, JOB_MS]).pid for _ in range(workers)]
    stranger = sandbox.start([program, strangers_a_second])
    pool = {"runtime": "rq", "match": {"cmdline": sandbox.token}, "max_rss": "512MiB", "max_age": "6h", **rules}
    dog = Watchdog(sandbox, {"bench": pool}, interval="1s")
    pidfiles = [sandbox.write(f"w{pid}.pid", str(pid)) for pid in pids]
    monit = start_monit(sandbox, pidfiles, "if memory > 512 MB then alert\n  if uptime > 6 hours then alert")
    result = costs(sandbox, [Watcher(dog.process.pid, dog.port), monit], seconds)
    assert (dog.metric("workers"), dog.metric("recycles_total"), dog.metric("errors_total")) == (workers, 0, 0), dog.log
    assert dog.metric("jobs_total") > workers * seconds / 4
    for pid in (*pids, stranger.pid):
        os.killpg(pid, signal.SIGKILL)  # first, or the sandbox would chase their forks
    return result
