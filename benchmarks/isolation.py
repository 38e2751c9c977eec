"""Benchmarks start and end thousands of processes, so each runs where it can see no others."""

import compileall
import os
import sys

import watchdog_sidecar

_MARK = "WATCHDOG_BENCHMARK_ISOLATED"


def isolate():
    """Run this program again in a PID namespace of its own, which ends with it."""
    if os.environ.get(_MARK):
        return
    # As pip does for a wheel. Compiling at each start would take time and memory that users do not pay.
    compileall.compile_dir(watchdog_sidecar.__path__[0], quiet=1)
    user = ["--map-root-user"] if os.geteuid() else []
    # The shell is PID 1, and reaps orphans.
    unshare = ["unshare", *user, "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit $?', "sh"]
    os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], {**os.environ, _MARK: "1"})
