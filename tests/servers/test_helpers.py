"""A worker includes its helpers: they count, and those that it leaves useless are ended. Its work never is."""

import re
import sys

import pytest

from harness.programs import need_module
from harness.rollout import in_own_pid_namespace, listed, protect, watchdog, workers
from harness.sandbox import alive, free_port
from harness.waiting import wait_for
from harness.watchdog import COMMAND, Watchdog, direct

# GET /NAME runs the function NAME, and answers with the worker's pid and those that the function gives.
APP = """
import multiprocessing, os, subprocess, sys, time
from concurrent.futures import ProcessPoolExecutor
kept = []
def hold(mebibytes):
    kept.append(b"x" * (mebibytes << 20))
def python(code, **options):
    return [subprocess.Popen([sys.executable, "-c", f"import socket, time; {code}; time.sleep(600)"], **options).pid]
def pool(method="spawn"):
    kept.append(executor := ProcessPoolExecutor(2, multiprocessing.get_context(method)))
    list(executor.map(time.sleep, [0.5, 0.5]))
    return list(executor._processes)
def forked_pool():
    return pool("fork")
def leak():
    kept[0].submit(hold, 400).result()
    return []
def driver():
    return python("listener = socket.create_server(('127.0.0.1', 0))")
def export():
    return python("pass")
def detached():
    return python("kept = b'x' * (120 << 20)", start_new_session=True)
def at_boot():
    return helpers
helpers = globals()[os.environ.pop("AT_BOOT")]() if "AT_BOOT" in os.environ else []
async def app(scope, receive, send):
    body = " ".join(map(str, [os.getpid(), *globals()[scope["path"][1:]]()])).encode()
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body})
"""


class Server:
    def __init__(self, sandbox, **env):
        need_module("uvicorn")
        self.sandbox, self.port = sandbox, free_port()
        sandbox.write(f"{sandbox.token}.py", APP)
        uvicorn = [sys.executable, "-m", "uvicorn", f"{sandbox.token}:app", "--port", self.port, "--lifespan", "off"]
        options = ["--workers", 2, "--timeout-worker-healthcheck", 600]
        process = sandbox.start([*COMMAND, "exec", "--", *uvicorn, *options], env=env)
        wait_for(
            lambda: sum("ready=1" in file.read_text() for file in sandbox.counter_dir.iterdir()) == 2,
            process.log.read_text,
        )

    def ask(self, name):
        with direct.open(f"http://127.0.0.1:{self.port}/{name}", timeout=60) as reply:
            return [self.sandbox.adopt(int(pid)) for pid in reply.read().split()]

    def watch(self, **keys):
        pool = {"runtime": "uvicorn", "match": {"cmdline": self.sandbox.token}, "max_age": "1h", **keys}
        dog = Watchdog(self.sandbox, {"web": pool})
        dog.wait_log("watching")
        return dog


@in_own_pid_namespace
def test_init_counts_a_process_pool_and_its_leak_is_recycled(sandbox):
    server = Server(sandbox, AT_BOOT="pool")
    dog = protect(sandbox, watchdog(sandbox, "init").stdout)
    worker = server.ask("leak")[0]
    helpers = worker.children()
    wait_for(lambda: re.search(rf"worker {worker.pid}: rss .*with descendants", dog.log.read_text()), dog.log.read_text)
    wait_for(lambda: not any(map(alive, helpers)), dog.log.read_text)
    assert worker.pid not in workers(listed(sandbox)["uvicorn"])


@pytest.mark.parametrize("helper", ["forked_pool", "driver", "at_boot"])
def test_a_helper_that_is_left_useless_is_ended(sandbox, helper):
    server = Server(sandbox, **({"AT_BOOT": "export"} if helper == "at_boot" else {}))
    dog = server.watch(boot_time="1m")
    worker, *helpers = server.ask(helper)
    first_workers = worker.parent().children()
    dog.ask("recycle", str(worker.pid), "--wait")
    if helper == "driver":  # until a new worker has started its own, the workers may share this one
        dog.wait(lambda: server.ask(helper)[0] not in first_workers, "the replacement's request")
    dog.wait(lambda: not any(map(alive, helpers)), "the helpers' end")


def test_work_that_outlives_its_worker_goes_on_and_is_named_if_large(sandbox):
    server = Server(sandbox)
    dog = server.watch()
    started = [server.ask(name) for name in ("export", "driver", "detached")]
    for worker in {worker for worker, _ in started}:
        dog.ask("recycle", str(worker.pid), "--wait")
    server.ask("export")
    dog.wait_log(f"left process {started[-1][1].pid} .* detached on purpose")
    dog.wait_polls(70)
    assert all(alive(work) for _, work in started)
