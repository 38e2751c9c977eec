"""Runs `watchdog ARGUMENTS` in a fork for each line of input, which saves each run the imports.

It prints the fork's pid and, after another line of input, its exit status: until then the pid is not reused.
"""

import os
import sys

import watchdog_sidecar.queues  # noqa: F401
from watchdog_sidecar.cli import main

while sys.stdin.readline():
    pid = os.fork()
    if pid == 0:
        os.dup2(2, 1)
        main()
    print(pid, flush=True)
    sys.stdin.readline()
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
