"""What the status and observing cost a watchdog with 1,000 idle workers. With --picture, draws the README's picture."""

import argparse
import os
import random
import shutil
import signal
import tempfile
import time

import psutil

from benchmarks.isolation import isolate
from harness import shop
from harness.browser import browser_page
from harness.queues import RQ
from harness.sandbox import Sandbox
from harness.scene import pool, start_idlers
from harness.watchdog import Watchdog
from harness.web_servers import Gunicorn

WORKERS, REQUESTS, IDLE_SECONDS = 1000, 20, 30


def cost(sandbox: Sandbox) -> None:
    idlers = start_idlers(sandbox, WORKERS)
    rules = pool(sandbox, max_rss="400MiB..500MiB", max_age="6h..8h")
    watchdog = Watchdog(sandbox, {"idle": rules}, interval="1s")
    watchdog.wait_metric("workers_ready", WORKERS)
    process = psutil.Process(watchdog.process.pid)
    print(f"RSS before: {process.memory_info().rss / 2**20:.1f} MiB")
    for path in ("/metrics", "/", "/status.json", "/all"):
        before = sum(process.cpu_times()[:2])
        size = max(len(watchdog.get(path)) for _ in range(REQUESTS))
        spent = (sum(process.cpu_times()[:2]) - before) / REQUESTS * 1000
        print(
            f"{path}: {spent:.0f} ms of CPU, {size / 1000:.0f} kB; RSS then {process.memory_info().rss / 2**20:.1f} MiB"
        )
    for mode in ("enforce", "observe"):
        watchdog.configure({"idle": rules | {"mode": mode}}, interval="1s")
        time.sleep(5)
        before = sum(process.cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        share = (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS
        print(f"mode: {mode}: {share:.2%} of a core; RSS then {process.memory_info().rss / 2**20:.1f} MiB")
    os.killpg(idlers.pid, signal.SIGKILL)  # far quicker than one by one


def shop_scene(sandbox: Sandbox) -> Watchdog:
    """A leaking Flask app, and an RQ worker without its adapter, whose recycle is held."""
    shutil.copy(shop.__file__, sandbox.folder)
    server = Gunicorn(sandbox, "--preload", app="shop:web()", env={"LEAK": "buffers", "CHURN": "buffers"})
    queue = RQ(sandbox)
    pools = {
        "web": server.pool(max_rss="80MiB..120MiB", max_age="6h..8h"),
        "mailers": {"runtime": "rq", "match": queue.match(queue.start(adapter=False)), "max_rss": "30MiB"},
    }
    watchdog = Watchdog(sandbox, pools, interval="1s")
    deadline = time.monotonic() + 600
    while (watchdog.log.count("recycling") < 3 or "holding" not in watchdog.log) and time.monotonic() < deadline:
        shop_requests(server, 200)
    shop_requests(server, 1500)
    return watchdog


def shop_requests(server: Gunicorn, count: int) -> None:
    for name in random.choices(list(shop.JOBS), k=count):
        server.post(f"/{name}/1")
        time.sleep(0.003)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", metavar="PNG")
    picture = parser.parse_args().picture
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        if not picture:
            cost(sandbox)
        else:
            watchdog = shop_scene(sandbox)
            with browser_page(viewport={"width": 1280, "height": 400}, device_scale_factor=1.25) as page:
                page.goto(f"http://127.0.0.1:{watchdog.port}/")
                page.screenshot(path=picture, full_page=True)


if __name__ == "__main__":
    isolate()
    main()
