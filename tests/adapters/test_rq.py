import signal
import sys
import time

import psutil
import pytest

from harness.programs import need_module
from harness.queues import QUEUE, RQ, assert_reports_and_drains, wait_report
from harness.waiting import wait_for

OWN_CLASSES = """
import rq.worker
class Careful(rq.worker.RoundRobinWorker):
    def request_stop(self, *arguments):
        super().request_stop(*arguments)
    def execute_job(self, job, queue):
        super().execute_job(job, queue)
class Deaf(rq.worker.Worker):
    def _install_signal_handlers(self):
        pass
"""
MIXED_IN = """
from watchdog_sidecar.adapters.rq import Watched
import rq.worker
class Mine(Watched, rq.worker.SpawnWorker):
    pass
"""


def rq_with_own_classes(sandbox, oldest=False):
    queue = RQ(sandbox)
    sandbox.write("own.py", OWN_CLASSES)
    sandbox.write("mixed.py", MIXED_IN)
    queue.env["PYTHONPATH"] += f":{sandbox.folder}"
    if oldest:
        queue.use_oldest_version()
    return queue


@pytest.mark.parametrize(
    ("worker_class", "launcher", "oldest"),
    [
        *((name, True, oldest) for name in ("Worker", "SimpleWorker", "own.Careful") for oldest in (False, True)),
        ("SpawnWorker", True, False),
        ("mixed.Mine", True, False),
        ("watchdog_sidecar.adapters.rq.Worker", False, True),
        ("watchdog_sidecar.adapters.rq.SimpleWorker", False, False),
    ],
)
def test_reports_jobs_in_the_workers_file_and_drains_on_term(sandbox, worker_class, launcher, oldest):
    queue = rq_with_own_classes(sandbox, oldest)
    worker = queue.start(worker=worker_class, adapter=launcher)
    runner = assert_reports_and_drains(queue, worker, signal.SIGTERM)
    assert (runner == worker.pid) == ("Simple" in worker_class)


def test_djangos_rqworker_gets_the_adapter(sandbox):
    need_module("django_rq")
    queue = RQ(sandbox)
    settings = {"INSTALLED_APPS": ["django_rq"], "RQ_QUEUES": {QUEUE: {"URL": queue.url}}, "SECRET_KEY": "test"}
    manage = f"""
from django.conf import settings
from django.core.management import execute_from_command_line
settings.configure(**{settings})
execute_from_command_line()
"""
    worker = queue.run([sys.executable, sandbox.write("manage.py", manage), "rqworker", QUEUE])
    assert_reports_and_drains(queue, worker, signal.SIGTERM)


@pytest.mark.parametrize(
    ("worker_class", "version"),
    [("own.Deaf", "3.0"), ("rq.Worker", "4.0"), ("watchdog_sidecar.adapters.rq.Worker", "4.0")],
)
def test_an_unknown_class_or_version_is_left_alone(sandbox, worker_class, version):
    queue = rq_with_own_classes(sandbox)
    arguments = ["worker", "--url", queue.url, "-w", worker_class, QUEUE]
    sandbox.write("version.py", f"VERSION = {version!r}")
    script = f"import sys, version; sys.modules['rq.version'] = version; import rq.cli; rq.cli.main({arguments})"
    worker = queue.run([sys.executable, "-c", script])
    queue.wait("done", queue.enqueue(0))
    assert wait_report(sandbox, worker.pid, adapter="rq", drains=0)["done"] == "0"


@pytest.mark.parametrize(("adapter", "oldest"), [(True, False), (True, True), (False, False)])
def test_term_just_after_the_dequeue_loses_the_job_only_without_the_adapter(sandbox, adapter, oldest):
    queue = rq_with_own_classes(sandbox, oldest)
    worker = queue.start(adapter=adapter)
    wait_for(lambda: queue.redis.info()["blocked_clients"], "the worker to wait for a job")
    # Redis hands the job to the stopped worker, which then gets the signal before it can be "busy".
    while True:
        worker.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
        job = queue.enqueue(0)
        if not queue.waiting():
            break
        worker.send_signal(signal.SIGCONT)  # it was between two waits
        queue.wait("done", job)
    worker.terminate()
    worker.send_signal(signal.SIGCONT)
    worker.wait()
    assert queue.outcome()["lost"] == (0 if adapter else 1)


@pytest.mark.parametrize("oldest", [False, True])
def test_an_idle_worker_exits_without_waiting_out_rqs_dequeue_timeout(sandbox, oldest):
    worker = rq_with_own_classes(sandbox, oldest).start()
    wait_report(sandbox, worker.pid, ready=1)
    worker.terminate()
    assert worker.wait(timeout=30) == 0


def test_only_a_second_int_kills_the_job(sandbox):
    queue = RQ(sandbox)
    worker = queue.start()
    horse = sandbox.adopt(queue.wait("started", queue.enqueue()))
    worker.terminate()
    wait_report(sandbox, worker.pid, draining=1)
    time.sleep(1.1)  # RQ ignores a second signal within one second of the first
    for number in (signal.SIGTERM, signal.SIGINT):
        worker.send_signal(number)
        with pytest.raises(psutil.TimeoutExpired):
            horse.wait(0.3)
    worker.send_signal(signal.SIGINT)
    worker.wait()
    assert not horse.is_running()


def test_a_description_of_the_users_is_not_the_name(sandbox):
    queue = RQ(sandbox)
    worker = queue.start()
    queue.queue.enqueue("jobs.mail", 1, None, 0, description="Mail to ann@example.com (urgent)")
    assert wait_report(sandbox, worker.pid, busy=1)["job"] == "jobs.mail"


def test_an_unusable_folder_fails_no_job(sandbox):
    queue = RQ(sandbox)
    queue.env["WATCHDOG_COUNTER_DIR"] = str(sandbox.write("file", "") / "counters")
    queue.enqueue(0)
    assert queue.start("--burst").wait() == 0
    queue.assert_all_done_once()
