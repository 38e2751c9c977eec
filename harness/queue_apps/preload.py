"""`python preload.py COUNT COMMAND...` keeps COUNT `rq` or `celery` commands alive.

It imports them once and forks, so a restart costs little. Each child shows the command as its title.
"""

import gc
import importlib
import os
import sys

from setproctitle import setproctitle

MODULES = {
    "rq": ["rq.cli", "jobs"],
    "celery": [
        "celery.__main__",
        "celery.bin.celery",
        "celery.apps.worker",
        "kombu.transport.redis",
        "tasks",
    ],
}

count, command = int(sys.argv[1]), sys.argv[2:]
if "gevent" in command:
    importlib.import_module("gevent.monkey").patch_all(os=False, signal=False, subprocess=False)
if "eventlet" in command:
    importlib.import_module("eventlet").monkey_patch(os=False)
program, *_ = [importlib.import_module(name) for name in MODULES[os.path.basename(command[0])]]
gc.freeze()
setproctitle("preload")
while True:
    for _ in range(count):
        if os.fork() == 0:
            setproctitle(" ".join(command))
            sys.argv = command
            sys.exit(program.main())
    os.wait()
    count = 1
