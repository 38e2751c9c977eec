"""Apps that start their server from code, taken through the README's steps."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.programs import need_module
from harness.redis_server import start_redis
from harness.rollout import in_own_pid_namespace, listed, protect, watchdog, workers
from harness.sandbox import free_port, listening
from harness.waiting import wait_for
from harness.watchdog import COMMAND, Watchdog, direct
from watchdog_sidecar.runtimes import WEB_SERVERS

# By runtime. Each has two workers, and PORT is its own or its broker's.
LAUNCHERS = {
    "gunicorn": """
from gunicorn.app.base import BaseApplication
class Server(BaseApplication):
    def load_config(self):
        self.cfg.set("workers", 2)
        self.cfg.set("bind", f"127.0.0.1:{PORT}")
    def load(self):
        return print
Server().run()
""",
    "uvicorn": """
import multiprocessing, time, uvicorn
app = print
if __name__ == "__mp_main__":
    __import__("setproctitle").setproctitle("shop")
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=time.sleep, args=[600]).start()
    uvicorn.run("manage:app", port=PORT, workers=2, lifespan="off", timeout_worker_healthcheck=600)
""",
    "granian": """
import granian
app = print
if __name__ == "__main__":
    granian.Granian("manage:app", port=PORT, interface="wsgi", workers=2, process_name="shop").serve()
""",
    "dramatiq": """
import dramatiq.brokers.redis, dramatiq.cli
dramatiq.set_broker(dramatiq.brokers.redis.RedisBroker(host="127.0.0.1", port=PORT))
if __name__ == "__main__":
    dramatiq.cli.main(dramatiq.cli.make_argument_parser().parse_args(["manage", "-p", "2"]))
""",
    "celery": """
import celery
celery.Celery(broker=f"redis://127.0.0.1:{PORT}").worker_main(["worker", "-c", "2", "--without-mingle"])
""",
    "rq": """
import redis, rq.worker_pool
if __name__ == "__main__":
    rq.worker_pool.WorkerPool(["default"], redis.Redis("127.0.0.1", PORT), num_workers=2).start()
""",
    "huey": """
import huey
queue = huey.RedisHuey(host="127.0.0.1", port=PORT)
queue.create_consumer(workers=1, worker_type="process").run()
""",
}


def launch(sandbox, runtime, *launcher):
    need_module(runtime)
    need_module("setproctitle")
    port = free_port() if runtime in WEB_SERVERS else start_redis(sandbox)
    script = sandbox.write("manage.py", f"PORT = {port}\n{LAUNCHERS[runtime]}")
    if "title" not in LAUNCHERS[runtime] and "process_name" not in LAUNCHERS[runtime]:
        sandbox.write("setproctitle.py", "raise ImportError")  # or the server's own title would give it away
    env = {"HOME": str(sandbox.folder), "C_FORCE_ROOT": "1"}
    return sandbox.start([*launcher, sys.executable, script], env=env), port


@pytest.mark.parametrize("runtime", LAUNCHERS)
@in_own_pid_namespace
def test_an_embedded_server_is_found_and_its_master_replaces_a_worker(sandbox, runtime):
    master, _ = launch(sandbox, runtime, *COMMAND, "exec", "--")
    wait_for(lambda: sum("ready=1" in file.read_text() for file in sandbox.counter_dir.glob("[0-9]*")) == 2, "workers")
    pool = listed(sandbox)[runtime]
    assert [row["pid"] for row in pool["processes"] if row["role"] == "master"] == [master.pid]
    assert (len(workers(pool)), pool["verdict"]) == (2, "can be recycled safely")

    dog = protect(sandbox, f"pools:\n  app: {{runtime: {runtime}, max_rss: 1GiB}}\n")
    watchdog(sandbox, "recycle", str(workers(pool)[0]), "--config", sandbox.folder / "watchdog.yaml")
    wait_for(lambda: re.search(r"\d+ replaced worker", dog.log.read_text()), dog.log.read_text)
    assert master.poll() is None
    assert not re.search("no master|fails to fork", dog.log.read_text())


AWAITED = {
    "uvicorn": "import uvicorn; server = uvicorn.Server(uvicorn.Config(app, port=PORT, lifespan='off')).serve()",
    "hypercorn": "server = hypercorn.asyncio.serve(app, config)",
    "hypercorn with a trigger": "server = hypercorn.asyncio.serve(app, config, shutdown_trigger=stopped.wait)",
}
AWAITING_APP = """
import asyncio, os, signal, hypercorn.asyncio
async def app(scope, receive, send):
    if scope["type"] == "http":
        while not os.path.exists("go"):
            await asyncio.sleep(0.05)
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"done"})
async def main():
    config, stopped = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{PORT}", graceful_timeout=0), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    SERVER
    await server
asyncio.run(main())
"""


@pytest.mark.parametrize("server", AWAITED)
def test_a_server_that_an_app_awaits_is_a_worker_and_drains(sandbox, server):
    need_module("hypercorn")
    need_module(runtime := server.split()[0])
    port = free_port()
    script = sandbox.write("serve.py", f"PORT = {port}\n{AWAITING_APP.replace('SERVER', AWAITED[server])}")
    process = sandbox.start([*COMMAND, "exec", "--", sys.executable, script])
    report = sandbox.counter_dir / str(process.pid)
    wait_for(lambda: report.exists() and "ready=1" in report.read_text(), process.log.read_text)
    with ThreadPoolExecutor() as client:
        reply = client.submit(lambda: direct.open(f"http://127.0.0.1:{port}/", timeout=60).read())
        wait_for(lambda: "busy=1" in report.read_text(), "the request")
        Watchdog(sandbox, {"web": {"runtime": runtime, "match": {"cmdline": str(script)}, "max_age": "1s"}})
        wait_for(lambda: "draining=1" in report.read_text(), "the drain")
        sandbox.write("go", "")
        assert reply.result() == b"done"
    assert process.wait(60) == 0


@in_own_pid_namespace
def test_init_waits_for_every_worker_of_an_app_that_has_just_been_launched(sandbox):
    launch(sandbox, "gunicorn", *COMMAND, "exec", "--")
    assert watchdog(sandbox, "init").stderr == "gunicorn: 2 workers; can be recycled safely\n"


@in_own_pid_namespace
def test_without_the_launcher_a_likely_server_is_pointed_at(sandbox):
    master, port = launch(sandbox, "gunicorn")
    wait_for(lambda: listening(port), "its port")
    for command in ("ps", "init"):
        [hint] = re.findall("(?m)^process .*", watchdog(sandbox, command).stderr)
        assert re.match(rf"process {master.pid} .* listens on port {port}, .* `watchdog exec -- COMMAND`", hint)
