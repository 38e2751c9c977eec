"""Removes each case's guard from a copy of the source, and checks that a test of that case then fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks.isolation import isolate

ROOT = Path(__file__).parents[1]
# Case -> file, the guard, and what takes its place.
GUARDS = {
    1: ("config/runtimes/web.py", "Role.MASTER if _GUNICORN.search", "Role.WORKER if _GUNICORN.search"),
    2: ("policy/census.py", "self._own_family = self.tree.own_family()", "pass"),
    3: ("policy/budget.py", "workers = stopping ", "workers = [w for w in workers if not w.stop] "),
    4: ("policy/futility.py", "STRIKES = 3", "STRIKES = 10**9"),
    5: ("policy/judging.py", "report.ready if report else None", "None"),
    6: ("policy/state.py", "{turn.boot_id} {self.pid} {self.process.start}", "{id(self)} {turn.now}"),
    7: ("policy/recycling.py", "if not has_slot and", "if False and"),
    8: ("policy/budget.py", "sum(smaps.pss for", "sum(smaps.rss for"),
    9: ("policy/gauges.py", "if level.rule.swap:", "if True:"),
    10: ("policy/gauges.py", "    if level.rule.descendants:", "    if False:"),
    11: ("policy/stopping.py", "self._kill_members(Role.CHILD, turn)", "pass"),
    12: ("policy/roles.py", "if not place or place.role is not Role.WORKER or not place.parent:", "if True:"),
    13: ("host/procfs.py", 'fields[_STATE] in b"ZX"', "False"),
    14: ("host/errands.py", "len(self._running) < _MAX_THREADS", "False"),
    15: ("host/table.py", "process.started if possible else self.now", "process.started"),
    16: ("host/files.py", "return started - slack <=", "return"),
    17: ("host/signals.py", "if self._source.start_of(pid) != process.start:", "if False:"),
    18: ("policy/judging.py", "if offence and not worker.stop:", "if offence:"),
    19: ("host/procfs.py", '.rpartition(b")")', '.partition(b")")'),
    20: ("config/document.py", "if keys is not None and key not in keys:", "if False:"),
    21: ("policy/judging.py", "if offence and not worker.stop:", "if offence:"),
    22: ("policy/recycling.py", "\n        stop.escalate(offence, turn)", "\n        pass"),
    23: ("policy/engine.py", "pace(pool, turn)", "any(n.stop for n in self.roster.nodes.values()) or pace(pool, turn)"),
    24: ("report/hooks.py", "MAX_RUNNING = 4", "MAX_RUNNING = 99"),
    25: ("host/table.py", "self._marks.pop(pid, None)", "pass"),
    26: ("host/signals.py", "return not isinstance(error, PermissionError)", "return True"),
    27: ("policy/roster.py", "turn.events.append(Advice(pool.name, message))", "pass"),
    28: ("policy/gauges.py", "return time_since(worker.progress_at, worker, level, turn)", "return None"),
    29: ("adapters/pubsub/inbox.py", "self._release(self._backlog.remove(lambda _: True))", "pass"),
}


def remove_guard(case):
    """Whether a test noticed, and its complaint."""
    file, guard, without = GUARDS[case]
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(ROOT / "src/watchdog_sidecar", Path(folder, "watchdog_sidecar")) / file
        assert path.read_text().count(guard) == 1, f"case {case}: {guard!r} is no longer once in {file}"
        path.write_text(path.read_text().replace(guard, without))
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=line", "-k", f"test_case_{case:02}"]
        environment = {**os.environ, "PYTHONPATH": folder, "COLUMNS": "200"}
        result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    failure = re.search(r"^FAILED \S+::(.*)", result.stdout, re.M)
    return bool(failure), failure[1] if failure else "NO TEST FAILED"


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.IntRange(1, len(GUARDS)))
def main(cases):
    isolate()
    cases, noticed = cases or GUARDS, 0
    with ThreadPoolExecutor(3) as pool:
        for case, (failed, complaint) in zip(cases, pool.map(remove_guard, cases), strict=True):
            noticed += failed
            click.echo(f"{case:2} {complaint}")
    click.echo(f"{noticed} of {len(cases)} removals were noticed")
    sys.exit(noticed != len(cases))


if __name__ == "__main__":
    main()
