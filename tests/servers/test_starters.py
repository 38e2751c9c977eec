"""A worker without a master is recycled unless what started it is known to leave it down, or to go down with it."""

import shlex
import sys

import psutil
import pytest

from harness.installing import from_npm
from harness.node_servers import PM2_ENV, pm2_program
from harness.programs import need_module, need_program
from harness.sandbox import alive
from harness.waiting import wait_for
from harness.watchdog import COMMAND, Watchdog

SUPERVISORD = "[supervisord]\nnodaemon=true\n[include]\nfiles=programs/*.conf\n"
PROGRAMS = "[program:other]\ncommand=sleep 600\n[program:jobs]\ncommand=WORKER\n"
ON_A_SOCKET = "[fcgi-program:jobs]\nsocket=unix://%(here)s/s\ncommand=WORKER\n"
JOINS = """
import subprocess
for child in [subprocess.Popen("OTHER".split()), subprocess.Popen("WORKER".split())]:
    child.wait()
"""
CALLS_IN_A_LOOP = """
import subprocess
subprocess.Popen("OTHER".split())
while True:
    subprocess.call("WORKER".split())
"""
WAIT_FOR_DATABASE = "until true; do sleep 1; done # while it starts\n"


def find(program):
    if program == "pm2-runtime":
        return pm2_program(program)
    if program in ("concurrently", "nodemon"):
        return from_npm("concurrently@9", "nodemon@3") / ".bin" / program
    return need_program(program, f"install {program}")


def start(sandbox, line, text):
    """`text` is the file `start`, or one of supervisord's. In it, WORKER is the worker and OTHER is another server."""
    need_module("huey")
    for name in (sandbox.token, "other"):
        sandbox.write(f"{name}.py", f"import huey\nqueue = huey.SqliteHuey(filename='{name}.db')")
    consumer = f"{COMMAND[0]} exec -- {sys.executable} -m huey.bin.huey_consumer"
    text = text.replace("WORKER", f"{consumer} {sandbox.token}.queue").replace("OTHER", f"{consumer} other.queue")
    (sandbox.folder / "programs").mkdir()
    sandbox.write("programs/jobs.conf" if "supervisord" in line else "start", text)
    sandbox.write("supervisord.conf", SUPERVISORD)
    program, *arguments = shlex.split(line)
    top = psutil.Process(sandbox.start([find(program), *arguments], env=PM2_ENV).pid)
    wait_for(lambda: len(list(sandbox.counter_dir.glob("[0-9]*"))) == text.count(consumer), "the workers")
    return top, Watchdog(sandbox, {"jobs": {"runtime": "huey", "match": {"cmdline": sandbox.token}, "max_age": "1s"}})


@pytest.mark.parametrize(
    ("line", "text", "why"),
    [
        ("honcho start -f start", "web: sleep 600\nworker: WORKER\n", "or stop all its programs"),
        ("bash start", f"{WAIT_FOR_DATABASE}OTHER &\nWORKER &\nwait -n\n", "starts it once, beside other servers"),
        ("sh start", "WORKER &\nsleep 600\n", "starts it once, in the background"),
        ("python start", JOINS, "starts it once, beside other servers"),
        ("supervisord -c supervisord.conf", PROGRAMS, "only with `autorestart=true`"),
        ("concurrently 'sleep 600' 'sh start'", "exec WORKER\n", "would leave it down"),
        ("nodemon --no-update-notifier --exec sh start", "exec WORKER\n", "only when a file changes"),
        ("pm2-runtime start --interpreter sh --no-autorestart start", "exec WORKER\n", "pm2 would leave it down"),
    ],
    ids=["procfile", "wait for any", "in the background", "joined", "supervisord", "concurrently", "nodemon", "pm2"],
)
def test_a_recycle_is_held_where_nothing_would_restart_the_worker(sandbox, line, text, why):
    top, watchdog = start(sandbox, line, text)
    watchdog.wait_log(f"holding recycles: .*{why}")
    assert why in watchdog.ask("ps")
    assert watchdog.metric("signals_total") == 0
    assert alive(top)


@pytest.mark.parametrize(
    ("line", "text", "said"),
    [
        ("bash start", "OTHER &\nwhile true; do WORKER; done\n", "See that the loop in bash"),
        ("bash start", "while true; do bash -c 'sleep 600 & WORKER | cat'; done\n", "See that the loop in bash"),
        ("python start", CALLS_IN_A_LOOP, "Have its parent or systemd"),
        ("supervisord", f"{PROGRAMS}autorestart=true\n", "supervisord restarts it"),
        ("supervisord", f"{ON_A_SOCKET}autorestart=true\n", "supervisord restarts it"),
        ("pm2-runtime start --interpreter sh start", "WORKER\n", "pm2 restarts it"),
    ],
    ids=["loop", "pipeline", "calls", "supervisord", "fcgi-program", "pm2"],
)
def test_a_worker_that_is_restarted_is_recycled(sandbox, line, text, said):
    _, watchdog = start(sandbox, line, text)
    watchdog.wait_log("replaced worker")
    assert said in watchdog.log
