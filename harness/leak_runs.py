"""The shop under a real server and a real watchdog. A run is the life of one worker, up to its recycle."""

import random
import re
import shutil
import time
from pathlib import Path

import psutil

from harness.programs import need_module
from harness.queues import Celery
from harness.shop import JOBS
from harness.waiting import wait_for
from harness.watchdog import Watchdog
from harness.web_servers import Gunicorn

GROWTH = 40 * 2**20  # at which a leaking worker is recycled
JOBS_WITHOUT_LEAK = 1500


class WebShop:
    culprit = "POST /search/<item>"

    def __init__(self, sandbox, env):
        need_module("flask")
        self.server = Gunicorn(sandbox, "--preload", workers=1, app="shop:web()", env=env)
        self.pool = self.server.pool()

    def send(self, name):
        self.server.post(f"/{name}/{random.randrange(10**6)}?key=secret")


class TaskShop(Celery):
    culprit = "shop.search"

    def __init__(self, sandbox, env):
        super().__init__(sandbox, worker_prefetch_multiplier=0)
        self.env.update(env)
        self.pool = {"runtime": "celery", "match": self.match(self.start("--concurrency", "1"))}

    def _command(self, *arguments):
        command, env = super()._command(*arguments)
        return ["shop" if word == "tasks" else word for word in command], env

    def send(self, name):
        self.app.send_task(f"shop.{name}")
        wait_for(lambda: self.waiting() + self.redis.hlen("unacked") <= 200, lambda: f"room in the queue:\n{self.log}")


def first_suspects(sandbox, shop_class, leak, churn, runs, seed=1):
    """Whom each of so many recycles names first; None for nobody."""
    shutil.copy(Path(__file__).with_name("shop.py"), sandbox.folder)
    shop = shop_class(sandbox, {"LEAK": leak, "CHURN": churn})
    shop.send("home")
    worker = wait_for(lambda: next(sandbox.counter_dir.glob("[0-9]*"), None), "a worker")
    limit = psutil.Process(int(worker.name)).memory_info().rss + GROWTH
    rule = {"max_jobs": JOBS_WITHOUT_LEAK} if leak == "nothing" else {"max_rss": f"{limit}B"}
    watchdog = Watchdog(sandbox, {"shop": {**shop.pool, **rule}})
    choose, deadline = random.Random(seed).choices, time.monotonic() + 200 * runs
    while len(lines := re.findall("recycling worker.*", watchdog.log)) < runs:
        assert time.monotonic() < deadline, watchdog.log
        for name in choose(list(JOBS), k=50):
            shop.send(name)
    return [(found := re.search("suspects?: (.*?) kept", line)) and found[1] for line in lines[:runs]]
