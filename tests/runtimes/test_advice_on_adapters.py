"""Where Celery, RQ, Resque or puma lacks its adapter, the log's advice is followed to the letter."""

import os
import re
import shlex
import sys

import pytest

from harness.launching import without_package
from harness.queues import APPS, RQ, Celery, Resque
from harness.watchdog import Watchdog
from harness.web_servers import Puma, Unicorn


def as_advised(watchdog, command):
    """The launch line that the log asks for, with this one as its COMMAND."""
    advice = watchdog.wait_log(r"Start the server with `(.*COMMAND.*?)`")[1]
    assert watchdog.metric("signals_total") == 0
    line = advice.replace("COMMAND", shlex.join(map(str, without_package(watchdog.sandbox, command))))
    return ["env", f"PATH={os.path.dirname(sys.executable)}:{os.environ['PATH']}", *shlex.split(line)]


@pytest.mark.parametrize(
    ("kind", "arguments", "titles", "hold"),
    [
        pytest.param(RQ, ["--with-scheduler"], True, "loses that job", id="rq"),
        pytest.param(RQ, ["--with-scheduler", "-w", "rq.worker.RandomWorker"], False, "loses that job", id="rq -w"),
        pytest.param(Celery, ["-c", 1, "--beat"], True, "loses its task", id="celery"),
        pytest.param(Celery, ["-c", 1, "--beat", "--include=jobs"], False, "loses its task", id="celery --include"),
        pytest.param(Celery, ["-P", "solo"], False, "before Celery 5.3", id="celery 5.2 solo"),
        pytest.param(Resque, [], True, None, id="resque, for max_jobs"),
    ],
)
def test_a_queue_worker_is_then_recycled(sandbox, kind, arguments, titles, hold):
    queue = Resque(sandbox) if kind is Resque else kind(sandbox, titles)
    if "solo" in arguments:
        queue.use_oldest_version()
    first = queue.start(*arguments, adapter=False)
    queue.wait("done", queue.enqueue(0))
    watchdog = queue.watch(first, boot_time="1s", **({"max_age": "100ms"} if hold else {"max_jobs": 1}))
    command = as_advised(watchdog, first.args)
    if hold:
        [message] = re.findall("holding recycles: .*", watchdog.log)
        assert hold in message
        assert watchdog.metric("pool_held") == watchdog.metric("pool_held", cause="needs_adapter") == 1
        assert watchdog.metric("workers") == 1
    watchdog.stop()
    first.terminate()
    first.wait()

    second = queue.run(command, adapter=False)
    queue.wait("done", queue.enqueue(0))
    queue.wait("started", queue.enqueue())
    queue.watch(second, max_jobs=1).wait_metric("recycles_total", 1)
    queue.release()
    queue.assert_all_done_once()


@pytest.mark.parametrize("kind", [Puma, Unicorn])
def test_a_rack_worker_is_then_recycled(sandbox, kind):
    server = kind(sandbox, workers=2, adapter=False)
    server.post()
    watchdog = server.watch(boot_time="1s", **({"max_age": "100ms"} if kind is Puma else {"max_jobs": 1}))
    command = as_advised(watchdog, server.process.args)
    watchdog.stop()
    server.restart(command)
    server.pidfile.write_text(f"{server.master.pid}\n")
    server.wait_ready(2)
    served_by = int(server.post())
    server.watch(max_jobs=1).wait_log(f"recycling worker {served_by}")
    server.post()


def test_a_resque_worker_that_looks_like_a_job_is_then_recycled(sandbox):
    queue = Resque(sandbox)
    queue.env["FORK_PER_JOB"] = "false"
    command = ["ruby", "-e", f"require '{APPS}/jobs'; Process.wait(fork {{ Resque::Worker.new.work(0.1) }})"]
    first = queue.run(command, adapter=False)
    queue.wait("started", queue.enqueue())
    pool = {"runtime": "resque", "max_age": "100ms", "boot_time": "200ms"}
    watchdog = Watchdog(sandbox, {"jobs": {**pool, "match": {"parent": queue.match(first)}}})
    second = queue.run(as_advised(watchdog, command), adapter=False)
    worker = queue.wait("started", queue.enqueue())
    watchdog = Watchdog(sandbox, {"jobs": {**pool, "match": {"parent": queue.match(second)}}})
    watchdog.wait_log(f"recycling worker {worker}")
    queue.release()
    queue.assert_all_done_once()


def test_an_adapter_that_does_not_know_its_server_is_not_advised_again(sandbox):
    queue = RQ(sandbox)
    sandbox.write("own.py", "import rq\nclass Own(rq.Worker):\n def request_stop(self, *_): pass")
    queue.env["PYTHONPATH"] += f":{sandbox.folder}"
    worker = queue.start(worker="own.Own")
    queue.wait("done", queue.enqueue(0))
    watchdog = queue.watch(worker, max_age="100ms", boot_time="1s")
    watchdog.wait_log("holding recycles: .*does not know this version or worker class")
    assert "watchdog exec" not in watchdog.log
    assert watchdog.metric("signals_total") == 0
