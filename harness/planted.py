"""The store of store_app/ with one cause of growth, under a real server, a load and a watchdog."""

import re
import shutil
import sys
import threading
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import psutil

from harness.programs import need_module
from harness.queues import Celery, report_of
from harness.standalone_servers import Uvicorn
from harness.waiting import wait_for
from harness.watchdog import Watchdog
from harness.web_servers import Gunicorn

PRIVATE = "alice.smith"
GROWTH = 60 * 2**20  # at which a worker is recycled
_JOBS = ("search", "nothing", "search", "export")


class Case(NamedTuple):
    app: str
    cause: str  # a function of store/causes.py
    verdict: str | None  # how it must begin; None for a healthy app
    names: str = ""  # a pattern for the holder or the job that it must name
    trim: bool = True

    def __str__(self):
        return f"{self.app} {self.cause}"


LEAK, JOB, FREED, NATIVE = "a leak", "one large job", "freed memory", "native memory"
CASES = [
    Case("django", "module_cache", LEAK, r"store\.causes\.RESULTS"),
    Case("fastapi", "module_list", LEAK, r"store\.causes\.PAGES"),
    Case("celery", "unbounded_lru_cache", LEAK, r"the lru_cache of store\.causes\.quote"),
    Case("django", "large_lru_cache", LEAK, r"the lru_cache of store\.causes\.render"),
    Case("celery", "class_attribute", LEAK, r"store\.causes\.Order\.seen"),
    Case("fastapi", "closure", LEAK, r"store\.causes\.make_recorder\.<locals>\.record\.history"),
    Case("django", "signal_receivers", LEAK, r"store\.signals\.order_paid\.receivers"),
    Case("celery", "log_handlers", LEAK, r"logging\.\w*Logger\.handlers"),
    Case("fastapi", "tasks_that_never_end", LEAK, r"the pile of tasks in store\.causes\.poll"),
    Case("django", "middleware", LEAK, r"store\.django_app\.Audit\.trail"),
    Case("fastapi", "middleware", LEAK, r"store\.fastapi_app\.Audit\.trail"),
    Case("celery", "c_buffer", NATIVE),
    Case("django", "pinned_objects", f"{FREED}|{JOB}"),
    Case("django", "freed_buffers", FREED, trim=False),
    Case("django", "huge_request", JOB, "POST /export/<customer>"),
    Case("fastapi", "catalogue_and_c_buffer", NATIVE),
    Case("django", "catalogue_and_module_cache", LEAK, r"store\.causes\.RESULTS"),
]
KEPT_ASIDE = [
    Case("django", "default_argument", LEAK, r"store\.causes\.default_argument\.sent"),
    Case("fastapi", "lists_in_a_small_dict", LEAK, r"store\.causes\.BY_SHOP"),
    Case("celery", "queue_without_a_consumer", LEAK, r"store\.causes\.OUTBOX(\.queue)?"),
    Case("django", "kept_exceptions", LEAK, r"store\.causes\.[cC]lient\.failures"),
    Case("fastapi", "cached_method", LEAK, r"the lru_cache of store\.causes\.Pricer\.price"),
    Case("celery", "one_growing_buffer", LEAK, r"store\.causes\.JOURNAL"),
    Case("django", "ordered_dict", LEAK, r"store\.causes\.SESSIONS"),
    Case("fastapi", "native_mappings", NATIVE),
    Case("celery", "exit_handlers", LEAK, "atexit.*"),
]
HEALTHY = [
    Case("django", "catalogue_alone", None),
    Case("fastapi", "bounded_cache", None),
    Case("celery", "nothing", None),
]


class _Web:
    def __init__(self, server):
        self.server, self.pool = server, server.pool()
        self.workers = server.wait_ready(2)

    def load(self, clients=8):
        return self.server.load(clients=clients, paths=[f"/{job}/{PRIVATE}" for job in _JOBS])


class _Tasks(Celery):
    def __init__(self, sandbox, env):
        super().__init__(sandbox)
        self.env.update(env)
        master = self.start("--concurrency", "2")
        self.pool = {"runtime": "celery", "match": self.match(master)}

        def ready():
            children = psutil.Process(master.pid).children()
            workers = [child for child in children if report_of(sandbox, child.pid).get("ready") == "1"]
            return len(workers) == 2 and workers

        self.workers = wait_for(ready, lambda: f"two workers:\n{self.log}")

    def _command(self, *arguments):
        command, env = super()._command(*arguments)
        return ["store.celery_app" if word == "tasks" else word for word in command], env

    @contextmanager
    def load(self):
        stop, jobs = threading.Event(), cycle(_JOBS)

        def feed():
            while not stop.wait(0.002):
                if self.waiting() < 20:
                    self.app.send_task(f"store.{next(jobs)}", [PRIVATE])

        (feeder := threading.Thread(target=feed)).start()
        try:
            yield
        finally:
            stop.set()
            feeder.join()


def start_store(sandbox, app, cause, seed=0):
    """Two ready `workers`, their `pool`, and a `load()` for them."""
    need_module(app)
    shutil.copytree(Path(__file__).with_name("store_app"), sandbox.folder, dirs_exist_ok=True)
    env = {"CAUSE": cause, "SEED": str(seed)}
    if app == "django":
        return _Web(
            Gunicorn(sandbox, "--threads=12", worker_class=None, workers=2, app="store.django_app:app", env=env)
        )
    if app == "fastapi":
        return _Web(
            Uvicorn(sandbox, workers=2, line=(sys.executable, "-m", "uvicorn", "store.fastapi_app:app"), env=env)
        )
    return _Tasks(sandbox, env)


def watch(sandbox, store, growth=GROWTH, **keys):
    limit = max(worker.memory_info().rss for worker in store.workers) + growth
    watchdog = Watchdog(sandbox, {"store": {**store.pool, "max_rss": f"{limit}B", **keys}}, interval="1s")
    watchdog.wait_log("watching 2 workers")
    return watchdog


def verdict_on(sandbox, case, seed=0):
    """That of the first recycle or, for a healthy app, of `watchdog why` after a thousand jobs."""
    store = start_store(sandbox, case.app, case.cause, seed)
    watchdog = watch(sandbox, store, trim=case.trim)
    with store.load():
        if not case.verdict:
            watchdog.wait_metric("jobs_total", 1000, timeout=300)
            said = watchdog.ask("why", str(store.workers[0].pid))
            verdict = re.search("Verdict on its memory: (.*)", said)[1]
        else:
            said, (pid, verdict) = "", watchdog.wait_log(r"recycling worker (\d+).*verdict: (.*)", 300).groups()
            if "has yet to show" in verdict:
                verdict = watchdog.wait_log(rf"verdict on worker {pid}: (.*)", 300)[1]
        assert PRIVATE not in said + watchdog.log + watchdog.get("/status.json") + watchdog.get("/metrics")
    return verdict


def holders_in(verdict):
    return re.findall(r"(?:: |; )([^;:]+) holds", verdict) if verdict.startswith(LEAK) else []


def wrong_holders(case, verdict):
    return [name for name in holders_in(verdict) if case.verdict != LEAK or not re.fullmatch(case.names, name)]


def is_right(case, verdict):
    if not case.verdict:
        return verdict.startswith("cannot tell: its heap has hardly grown")
    return bool(re.match(case.verdict, verdict) and re.search(case.names, verdict)) and not wrong_holders(case, verdict)
