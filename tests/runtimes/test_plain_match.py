"""A plain `match`, on real programs that no runtime knows."""

import sys
import time

import psutil
import pytest

from harness.programs import need_program
from harness.sandbox import alive, free_port
from harness.waiting import wait_for
from harness.watchdog import Watchdog

FILES = {
    "supervisord.conf": "[supervisord]\nnodaemon=true\n[program:one]\ncommand=sleep 600\n",
    "Procfile": "one: sleep 600\ntwo: sleep 601\n",
    "loop.sh": "while true; do sleep 600; done\n",
    "master.js": """
        const cluster = require("cluster");
        cluster.setupPrimary({exec: "worker.js", args: []});
        cluster.fork(); cluster.fork(); cluster.on("exit", () => cluster.fork());
    """,
    "worker.js": "setInterval(() => {}, 1000);",
    "pool.py": """
import multiprocessing, time
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(time.sleep, [600, 600])
""",
}
NGINX = """
daemon off; worker_processes 2; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; }}
}}
"""


def watch(sandbox, process, **keys):
    match = {"pidfile": str(sandbox.write("top.pid", f"{process.pid}\n"))}
    return Watchdog(sandbox, {"app": {"match": match, "boot_time": "200ms", **keys}})


@pytest.mark.parametrize(
    ("line", "install", "has_workers"),
    [
        ("supervisord -c supervisord.conf", "pip install supervisor", False),
        ("honcho start", "pip install honcho", False),
        ("nginx -p . -e stderr -c nginx.conf", "apt install nginx", False),
        ("bash loop.sh", "apt install bash", False),
        ("node master.js", "apt install nodejs", True),
        ("python pool.py", "", True),
    ],
)
def test_no_supervisor_is_signalled(sandbox, line, install, has_workers):
    for name, text in {**FILES, "nginx.conf": NGINX.format(port=free_port())}.items():
        sandbox.write(name, text)
    program, *arguments = line.split()
    top = psutil.Process(sandbox.start([need_program(program, install), *arguments]).pid)
    wait_for(top.children, "its children")
    # Until a child has lived for a second, it may be a job.
    wait_for(lambda: all(time.time() - child.create_time() > 2 for child in top.children()), "them to be kept")
    watchdog = watch(sandbox, top, max_age="1s")
    if has_workers:
        watchdog.wait_log("replaced worker")
    else:
        watchdog.wait(lambda: "other processes. Match those" in watchdog.ask("ps"), "the reason")
        watchdog.wait_polls(10)
        assert watchdog.metric("signals_total") == 0
    assert alive(top)
    assert f"worker {top.pid}" not in watchdog.log


def test_a_worker_that_is_taken_for_a_supervisor_does_not_pass_its_limit_in_silence(sandbox):
    helpers = "[subprocess.Popen(['sleep', '600']) for _ in range(2)]"
    code = f"import subprocess, time; {helpers}; kept = b'x' * (90 << 20); time.sleep(600)"
    top = psutil.Process(sandbox.start([sys.executable, "-c", code]).pid)
    wait_for(lambda: sum(time.time() - child.create_time() > 3 for child in top.children()) == 2, "them to be kept")
    watchdog = watch(sandbox, top, hard_rss="50MiB")
    watchdog.wait_log(f"{top.pid} is at .* above hard_rss 50 MiB, and is left alone")
    assert watchdog.metric("violations_total", reason="hard_rss") == 1
    watchdog.wait(lambda: "above hard_rss" in watchdog.get("/"), "the status")
    assert alive(top)


@pytest.mark.parametrize("handles", [True, False])
def test_a_worker_without_a_handler_is_pointed_out(sandbox, handles):
    handler = "signal.signal(signal.SIGTERM, print)" if handles else "pass"
    code = f"import signal, time; {handler}; open('up', 'w'); time.sleep(600)"
    worker = sandbox.start([sys.executable, "-c", code])
    wait_for((sandbox.folder / "up").exists, "its handler")
    watchdog = watch(sandbox, worker, max_rss="1GiB")
    watchdog.wait_polls(5)
    note = "no handler for TERM, so a recycle cuts its work"
    assert (note in watchdog.ask("ps")) is not handles
    assert (note in watchdog.log) is not handles
