"""The real watchdog beside real web servers, told no more than the runtime and a limit."""

import re
import signal
import subprocess
import time
from functools import partial

import psutil
import pytest

from harness.draining import held_request
from harness.sandbox import alive
from harness.watchdog import COMMAND, Watchdog
from harness.web_servers import Gunicorn, PhpFpm, Puma, Unicorn, Uwsgi
from watchdog_sidecar.messages.inspection import Inspection
from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.runtimes import RUNTIMES
from watchdog_sidecar.runtimes.model import Evidence, Role
from watchdog_sidecar.steps import show_steps

REQUIRE = 'require "watchdog_sidecar/rack"'
RUBY_HELPER = "fork { sleep }"


def cases(**starts):
    return pytest.mark.parametrize("start", starts.values(), ids=starts)


def process(title):
    return Process(pid=9, start=1, started=1, ppid=1, pgid=8, session=8, uid=0, name="x", cmdline=title, forked=True)


def recycled(watchdog):
    return [int(pid) for pid in re.findall(r"recycling worker (\d+)", watchdog.log)]


def gunicorn_with_helpers(sandbox, **options):
    sandbox.write("dirty.py", "from gunicorn.dirty import DirtyApp\nclass App(DirtyApp): pass")
    sandbox.write("gunicorn.conf.py", "import os, time\ndef when_ready(_): os.fork() or time.sleep(600)")
    name = ["--name", sandbox.token]  # gunicorn ends the dirty arbiter of any other server of its name
    dirty = ["--dirty-app", "dirty:App", "--dirty-workers", 1]
    server = Gunicorn(sandbox, *name, *dirty, workers=1, adapter=False, env={"TMPDIR": str(sandbox.folder)}, **options)

    def arbiters():
        parents = {process.info["ppid"] for process in psutil.process_iter(["ppid"])}
        return [child for child in server.children() if child.pid in parents]

    # Its successor is forked after the worker, and so has the worker's heartbeat file.
    server.post()
    [first] = server.wait(arbiters, "the dirty arbiter")
    first.kill()
    server.wait(lambda: set(arbiters()) - {first}, "another dirty arbiter")
    return server


def uwsgi_with_helpers(*arguments):
    def start(sandbox):
        (sandbox.folder / "spool").mkdir()
        return Uwsgi(sandbox, "--mule", "--spooler", "spool", *arguments, socket="--http", workers=1)

    return start


@cases(
    gunicorn=gunicorn_with_helpers,
    gunicorn_untitled=partial(gunicorn_with_helpers, titles=False),
    unicorn=partial(Unicorn, config=f"before_fork {{ |_, _| $helper ||= {RUBY_HELPER} }}", workers=1),
    unicorn_worker_exec=partial(Unicorn, config="worker_exec true", workers=1),
    puma=partial(Puma, config=f"before_fork {{ {RUBY_HELPER} }}", workers=1),
    uwsgi=uwsgi_with_helpers("--auto-procname"),
    uwsgi_untitled=uwsgi_with_helpers(),
    uwsgi_own_titles=uwsgi_with_helpers("--procname", "shop"),
    php_fpm=partial(PhpFpm, workers=1),
)
def test_workers_are_recycled_and_helpers_left_alone(sandbox, start):
    server = start(sandbox)
    worker = int(server.post())
    others = [server.master, *(child for child in server.children() if child.pid != worker)]
    # With this boot_time, only the runtime's own sign can say "ready".
    watchdog = server.watch(max_age="300ms", boot_time="1h", surge=False)
    watchdog.wait_metric("recycles_total", 3)
    assert recycled(watchdog)[0] == worker
    assert not {other.pid for other in others} & set(recycled(watchdog))
    assert all(map(alive, others))
    assert watchdog.metric("workers") <= 1
    assert watchdog.metric("signals_total", signal="KILL") == watchdog.metric("errors_total") == 0


def test_puma_workers_that_worker_0_forked_are_recycled_before_and_after_it(sandbox):
    server = Puma(sandbox, "fork_worker\nworker_check_interval 1", workers=2)
    first, second = server.wait(lambda: len(both := server.master.children(recursive=True)) == 2 and both, "workers")
    server.wait(lambda: server.report(second.pid).get("ready") == "1", "worker 1")
    first.terminate()
    server.wait(lambda: not alive(first), "worker 0 to exit")
    watchdog = server.watch(max_age="1s")
    watchdog.wait(lambda: second.pid in recycled(watchdog), "the worker that lost its parent to be recycled")
    watchdog.wait_metric("recycles_total", 4)
    assert watchdog.metric("errors_total") == 0, watchdog.log


@pytest.mark.parametrize(
    ("runtime", "title"),
    [
        ("gunicorn", "gunicorn: worker [app]"),
        ("unicorn", "unicorn worker[0] -c unicorn.rb"),
        ("puma", "puma: cluster worker 0: 7 [app]"),
        ("uwsgi", "uWSGI worker 1"),
        ("uwsgi", "grep uWSGI worker"),
        ("php-fpm", "php-fpm: pool www"),
    ],
)
def test_a_title_alone_makes_no_worker(runtime, title):
    """A daemon that a request has left behind keeps its worker's title."""
    assert RUNTIMES[runtime].role(Evidence(process(title), None, None, None, inspected=True)) is not Role.WORKER


@pytest.mark.parametrize(("mode", "booted"), [(0o600, False), (0, True), (1, True)])
def test_gunicorn_21_shows_that_it_has_booted_by_its_heartbeats_mode(mode, booted):
    inspection = Inspection({}, (1.7e9,), frozenset(), frozenset(), 1, marker_modes=(mode,))
    assert RUNTIMES["gunicorn"].booted(Evidence(None, None, None, None, True, inspection)) is booted


@cases(
    gunicorn=partial(Gunicorn, workers=1, adapter=False),
    gunicorn_adapter=partial(Gunicorn, workers=1, worker_class="uvicorn"),
    unicorn=partial(Unicorn, workers=1),
    puma=partial(Puma, config=REQUIRE, workers=1, adapter=False),
    uwsgi=lambda sandbox: Uwsgi(sandbox, "--lazy-apps", workers=1),
)
def test_a_booting_worker_gets_its_signal_only_once_it_is_ready(sandbox, start):
    stall = sandbox.write("stall", "")
    server = start(sandbox)
    [pid] = server.wait(lambda: server.marked("stalled"), "the app to load")
    worker = psutil.Process(pid)
    watchdog = server.watch(max_age="100ms", boot_time="200ms")
    watchdog.wait_metric("pool_held", 1, cause="not_ready")
    assert watchdog.metric("signals_total") == 0
    stall.unlink()
    watchdog.wait(lambda: not alive(worker), "the worker to exit")
    assert watchdog.wait(partial(recycled, watchdog), "the log line")[0] == pid
    assert watchdog.metric("signals_total", signal="KILL") == 0


@cases(gunicorn=Gunicorn, unicorn=Unicorn, puma=Puma)
def test_a_replacement_that_fails_to_boot_holds_the_pool(sandbox, start):
    server = start(sandbox, workers=2, adapter=True)
    workers = server.wait_ready(2)
    broken = sandbox.write("broken", "")
    watchdog = server.watch(max_age="100ms", boot_time="500ms")
    watchdog.wait_metric("pool_held", 1)
    server.wait(lambda: len(server.marked("failed")) >= 2, "two failed boots")
    [survivor] = filter(alive, workers)
    assert int(server.post()) == survivor.pid
    assert watchdog.metric("recycles_total") == 1
    broken.unlink()
    if start is Gunicorn:
        server.master.send_signal(signal.SIGHUP)  # as a deploy does
    watchdog.wait_log(r"replaced worker")
    watchdog.wait(lambda: not alive(survivor), "the second worker's turn")


@cases(
    gunicorn=lambda sandbox: Gunicorn(sandbox, "--graceful-timeout", 0, worker_class="gthread", workers=1),
    gunicorn_without_adapter=partial(Gunicorn, workers=1, adapter=False),
    unicorn=partial(Unicorn, workers=1),
    puma=partial(Puma, workers=1),
    uwsgi=partial(Uwsgi, workers=1),
    php_fpm=partial(PhpFpm, workers=1),
)
def test_a_long_request_outlasts_the_timed_wait_of_the_stop(sandbox, start):
    server = start(sandbox)
    stop = show_steps(RUNTIMES[server.runtime].stop)
    assert "30s" in stop
    with held_request(server) as pid:
        watchdog = server.watch(max_age="100ms", stop=stop.replace("30s", "200ms"))
        watchdog.wait_log(f"recycling worker {pid}")
        time.sleep(0.6)


def test_puma_is_held_without_the_adapter(sandbox):
    server = Puma(sandbox, workers=1, adapter=False)
    server.post()
    watchdog = server.watch(max_age="100ms", boot_time="200ms")
    watchdog.wait_metric("pool_held", 1, cause="needs_adapter")
    watchdog.wait_log(re.escape(RUNTIMES[server.runtime].adapter.advice))
    assert watchdog.metric("signals_total") == 0


@pytest.mark.parametrize(
    ("runtime", "words"),
    [("gunicorn", "watchdog exec"), ("puma", "are held"), ("uwsgi", "lazy-apps"), ("php-fpm", "fastcgi_keep_conn")],
)
def test_check_says_what_is_at_risk(sandbox, runtime, words):
    pool = {"runtime": runtime, "match": {"cmdline": sandbox.token}, "max_rss": "1GiB"}
    path = Watchdog(sandbox, {"web": pool}, start=False).path
    assert words in subprocess.check_output([*COMMAND, "check", "--config", path], text=True)


def gunicorn_collecting(sandbox):
    config = "from watchdog_sidecar.adapters.gunicorn import gc_between_requests\ngc_between_requests(0.1)"
    sandbox.write("gunicorn.conf.py", config)
    return Gunicorn(sandbox, workers=1, adapter=False)


UNICORN_GC = 'require "watchdog_sidecar/unicorn"\nWatchdogSidecar::Unicorn.gc_between_requests(after_seconds: 0.1)'


@cases(gunicorn=gunicorn_collecting, unicorn=partial(Unicorn, config=UNICORN_GC, workers=1))
def test_collections_between_requests_show_in_the_metrics(sandbox, start):
    server = start(sandbox)
    server.wait_ready(1)
    watchdog = server.watch(max_age="1h")
    watchdog.wait_metric("workers", 1)
    server.wait(lambda: server.post("/sleep/0.1") and watchdog.metric("gc_seconds_total"), "a collection")
    assert watchdog.metric("gc_runs_total") >= 1
