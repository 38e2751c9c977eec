"""Set-ups in which a stop would lose requests are held, and each hold's advice, followed as printed, ends it."""

import re
import shlex
import signal
import time
from functools import partial

import psutil
import pytest

from harness.nginx import PhpBehindNginx
from harness.sandbox import alive
from harness.watchdog import COMMAND, Watchdog
from harness.web_servers import Gunicorn, Uwsgi


def cases(**starts):
    return pytest.mark.parametrize("start", starts.values(), ids=starts)


def watch(server):
    server.post()
    return server.watch(max_age="300ms", boot_time="1s", surge=False)


def assert_held(watchdog, words):
    """Returns the reason and the advice."""
    hold = watchdog.wait_log(f"holding recycles: (.*{re.escape(words)}.*)")[1]
    assert watchdog.metric("signals_total") == 0
    return hold


def assert_recycled_without_loss(server, watchdog, **load_options):
    done = watchdog.metric("recycles_total")
    with server.load(**load_options) as load:
        watchdog.wait_metric("recycles_total", done + 2)
    assert load.served
    assert load.failed == 0, load


def bare(worker_class, *arguments, **options):
    return lambda box: Gunicorn(box, *arguments, worker_class=worker_class, workers=1, adapter=False, **options)


def own_config(sandbox):
    sandbox.write("own.py", "from uvicorn_worker import UvicornWorker\nclass Tuned(UvicornWorker): pass")
    sandbox.write("settings.py", "worker_class = 'own.Tuned'")
    return bare(None, "-c", "settings.py", app="app:asgi")(sandbox)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        pytest.param(own_config, "this worker class", id="own config"),
        pytest.param(bare("asgi"), "this worker class", id="asgi on uvloop"),
        pytest.param(bare("asgi", uvloop=False), "this worker class", id="asgi on asyncio"),
        pytest.param(bare("tornado"), "this worker class", id="tornado"),
        pytest.param(bare("aiohttp"), "this worker class", id="aiohttp"),
        pytest.param(bare("eventlet"), "this worker class", id="eventlet"),
        pytest.param(bare("gthread", version="20.1.0"), "this worker class", id="gthread 20"),
        pytest.param(bare("gthread", version="25.3.0", titles=False), "this is gunicorn 25", id="gthread 25"),
        pytest.param(bare("sync", "--reuse-port"), "reuse_port", id="reuse_port"),
        pytest.param(bare("gevent", "-t", 120, titles=False), "graceful_timeout", id="gevent with a long timeout"),
    ],
)
def test_gunicorn_is_held_until_it_is_started_as_advised(sandbox, start, words):
    server = start(sandbox)
    watchdog = watch(server)
    program, *advised = shlex.split(re.search("`(.*) COMMAND`", assert_held(watchdog, words))[1])
    assert program == "watchdog"
    server.restart([*COMMAND, *advised, *server.process.args])
    assert_recycled_without_loss(server, watchdog, keep_alive=True)


# What an app opens for itself: a Kafka client, a subprocess, an event loop, a port for its metrics.
BUSY_APP = """
import asyncio, os, selectors, socket
from app import wsgi
own = [selectors.DefaultSelector(), socket.socketpair(), os.pipe(), socket.create_server(("127.0.0.1", 0))]
own[0].register(own[3], selectors.EVENT_READ)
own.append(asyncio.new_event_loop())
"""


@cases(
    sync=bare("sync", app="busy:wsgi"),
    sync_20=bare("sync", app="busy:wsgi", version="20.1.0"),
    sync_preloaded=bare("sync", "--preload", app="busy:wsgi"),
    gthread=bare("gthread", app="busy:wsgi"),
    gthread_untitled=bare("gthread", app="busy:wsgi", titles=False),
    gevent=bare("gevent", app="busy:wsgi"),
    uwsgi=lambda sandbox: Uwsgi(sandbox, "--lazy-apps", "--module", "busy:wsgi", workers=1),
    uwsgi_threads=lambda sandbox: Uwsgi(sandbox, "--threads", 2, "--module", "busy:wsgi", workers=1, recent=True),
    uwsgi_gevent=lambda sandbox: Uwsgi(sandbox, "--gevent", 8, workers=1, recent=True),
    php_fpm=PhpBehindNginx,
)
def test_what_a_signal_stops_safely_is_recycled_whatever_the_app_has_open(sandbox, start):
    sandbox.write("busy.py", BUSY_APP)
    server = start(sandbox)
    watchdog = watch(server)
    assert_recycled_without_loss(server, watchdog)
    assert watchdog.metric("pool_held", cause="unsafe") == watchdog.metric("pool_held", cause="needs_adapter") == 0


def test_a_class_that_the_adapter_does_not_know_is_held_until_a_known_one_is_used(sandbox):
    source = "from gunicorn.workers import base, sync\nmethods = {**vars(sync.SyncWorker), '__module__': __name__}\n"
    sandbox.write("own.py", source + "Own = type('Own', (base.Worker,), methods)")
    server = Gunicorn(sandbox, "-k", "own.Own", workers=1, titles=False)
    watchdog = watch(server)
    assert_held(watchdog, "Use one that it knows")
    assert "does not know the worker class Own" in server.log
    server.restart([word.replace("own.Own", "sync") for word in server.process.args])
    assert_recycled_without_loss(server, watchdog)


def test_a_chmod_is_no_new_code(sandbox):
    server = Gunicorn(sandbox, workers=1, adapter=False)
    worker = server.post()
    watchdog = Watchdog(
        sandbox, {"web": {"runtime": "gunicorn", "match": {"pidfile": str(server.pidfile)}, "max_age": "1h"}}
    )
    watchdog.wait_metric("workers_ready", 1)  # which takes a look at the worker, and so at its code
    (sandbox.folder / "app.py").chmod(0o600)
    watchdog.wait_polls(12)  # one look at the code serves for a second
    watchdog.ask("recycle", str(int(worker)))
    watchdog.wait_log("replaced worker")


@cases(
    gunicorn=partial(Gunicorn, workers=1, adapter=False),
    uwsgi=lambda sandbox: Uwsgi(sandbox, "--lazy-apps", workers=1),
    uwsgi_titled=lambda sandbox: Uwsgi(sandbox, "--lazy-apps", "--auto-procname", workers=1),
)
def test_a_recycle_is_never_the_first_to_try_new_code(sandbox, start):
    server = start(sandbox)
    worker = psutil.Process(int(server.post()))
    source = (sandbox.folder / "app.py").read_text()
    time.sleep(0.05)  # file times and start times have the grain of a clock tick
    sandbox.write("app.py", "import no_such_module")
    watchdog = watch(server)
    assert_held(watchdog, "'app.py' has changed")
    sandbox.write("app.py", source)
    server.master.send_signal(signal.SIGHUP)  # reloads either server
    server.wait(lambda: not alive(worker), "the reload")
    assert_recycled_without_loss(server, watchdog)


def uwsgi_with_ini(sandbox):
    sandbox.write("uwsgi.ini", "[uwsgi]\nasync = 8\n")
    return Uwsgi(sandbox, "--ini", "uwsgi.ini", workers=1)


@pytest.mark.parametrize(
    ("start", "option", "words"),
    [
        (lambda box: Uwsgi(box, "--async", 8, workers=1), "--async", "Use processes in place of --async"),
        (uwsgi_with_ini, "--ini", "Use processes in place of --async"),
        (lambda box: Uwsgi(box, "--threads", 2, workers=1), "--threads", "use processes in place of threads"),
    ],
    ids=["async", "async in a file", "old threads"],
)
def test_uwsgi_is_held_until_it_uses_processes(sandbox, start, option, words):
    server = start(sandbox)
    if option == "--threads":
        skip_unless_old(server)
    watchdog = watch(server)
    assert_held(watchdog, words)
    command = server.process.args
    server.restart([*command[: command.index(option)], "--processes", 2])
    assert_recycled_without_loss(server, watchdog)


def skip_unless_old(server):
    server.post()
    if int(re.search(r"Starting uWSGI 2\.0\.(\d+)", server.log)[1]) >= 27:
        pytest.skip("needs a uwsgi_python3 older than 2.0.27, as in Debian 12")


def test_uwsgi_threads_are_held_under_a_title_until_it_is_upgraded(sandbox):
    server = Uwsgi(sandbox, "--threads", 2, "--auto-procname", workers=1)
    skip_unless_old(server)
    watchdog = watch(server)
    assert_held(watchdog, "Upgrade uWSGI")
    command = server.process.args
    server.restart([*Uwsgi.program(recent=True), *command[command.index("--http-socket") :]])
    assert_recycled_without_loss(server, watchdog)


def test_uwsgi_without_a_master_is_left_alone_until_it_is_started_as_advised(sandbox):
    server = Uwsgi(sandbox, workers=2, master=False)
    server.post()
    watchdog = server.watch(max_age="100ms", boot_time="500ms")
    options = re.search("start it with `(.*)`", assert_held(watchdog, "--master"))[1]
    server.restart([*server.process.args, *options.split()])
    assert_recycled_without_loss(server, watchdog)


@pytest.mark.parametrize("unix", [False, True], ids=["tcp", "unix"])
def test_php_fpm_is_held_until_nginx_keeps_no_connections(sandbox, unix):
    server = PhpBehindNginx(sandbox, keep_conn=True, unix=unix)
    with server.load(clients=2) as load:
        watchdog = watch(server)
        assert_held(watchdog, "set `fastcgi_keep_conn off`")
    assert load.failed == 0
    server.nginx.terminate()
    server.nginx.wait()
    server.start_nginx(keep_conn=False)
    assert_recycled_without_loss(server, watchdog)
