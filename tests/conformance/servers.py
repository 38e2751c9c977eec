"""The servers that the suite runs, and what each of them has.

To add a web server, declare it here, and put an app that does what apps/app.py does beside that one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, Signals

from harness import newer_ruby, web_servers
from harness.installing import node_release
from harness.node_servers import PM2_ENV, pm2_program
from harness.old_versions import OLDEST, installed
from harness.queues import APPS, QUEUE, RQ, Celery, Resque
from harness.threaded_queues import Dramatiq, Huey, Sidekiq
from tests.conformance.job_clients import JobClients
from tests.conformance.web_clients import WebClients


class FromPip:
    def __init__(self, *requirements):
        self.requirements = requirements

    def find(self, _program):
        """The program, unless it is the usual one, and what it needs in its environment."""
        return None, {"PYTHONPATH": str(installed(*self.requirements))}


class FromDebian:
    def __init__(self, major):
        self.major = major

    def find(self, program):
        return newer_ruby.program(program, self.major), {}

    def ruby(self, program):
        return Path(newer_ruby.program(program, self.major)).with_name("ruby")


class FromConda:
    def __init__(self, major):
        self.major = major

    def find(self, _program):
        return node_release(self.major) / "node", {}


class Pm2:
    def find(self, program):
        return pm2_program(program), PM2_ENV


@dataclass(frozen=True)
class Server:
    """In a command or an option, a word such as `NAME=value` sets a variable.

    The command turns the server's own time-outs off, or makes them longer than any test. An option that is None is
    something that the server does not have, and the behaviours that need it are left out.
    """

    name: str
    runtime: str
    command: str
    clients: Callable = WebClients
    install: str = "pip install '.[peers]'"
    version: FromPip | FromDebian | FromConda | Pm2 | None = None  # None is the one that is installed
    is_newest: bool = True

    workers: int = 1
    has_master: bool = True
    concurrent: bool = True  # a web worker keeps connections, and serves several at once
    forks_jobs: bool = False
    reacts_in: float = 0.5  # seconds: more than the timers that stand between a signal and its whole effect
    exits_in: float = 15  # seconds: the same, between the end of its work and its exit
    hangs_by_itself: bool = False  # now and then, also when stock. A scene in which it hangs is played again

    stop: Signals = SIGTERM  # the graceful one
    reload: Signals | None = None
    listen: str | None = None
    tls: str | None = None  # in place of `listen`
    http2: str | None = None
    http2_needs_tls: bool = False
    one_worker: str = ""  # where chance decides the exit status if several fail to boot
    stop_timeout: str | None = None  # ends a stop after a second or so
    work_timeout: str | None = None  # ends a request or a job after a few seconds
    keep_alive_timeout: str | None = None
    work_limit: str | None = None  # ends a worker after a few requests or jobs

    # The docs promise that a second stop signal, unlike in the stock server, does not end the work.
    ignores_second_stop: bool = False

    def variant(self, name, arguments="", **changes):
        return replace(self, name=f"{self.name}-{name}", command=f"{self.command} {arguments}", **changes)

    def older(self, name, version, **changes):
        return self.variant(name, version=version, is_newest=False, **changes)


GUNICORN = Server(
    "gunicorn",
    "gunicorn",
    "gunicorn --timeout 600 --graceful-timeout 600 --keep-alive 600",
    reacts_in=1.5,
    reload=SIGHUP,
    listen="-b 127.0.0.1:{port}",
    tls="-b 127.0.0.1:{port} --certfile cert.pem --keyfile key.pem",
    stop_timeout="--graceful-timeout 1",
    keep_alive_timeout="--keep-alive 1",
    work_limit="--max-requests 4",
)
GUNICORN_HTTP2 = " ".join(web_servers.GUNICORN_HTTP2)
GUNICORN_20 = FromPip(*OLDEST["gunicorn"])
SYNC = GUNICORN.variant(
    "sync",
    "-w 2 app:wsgi",
    workers=2,
    concurrent=False,
    keep_alive_timeout=None,
    work_timeout="--timeout 5",
    one_worker="-w 1",
)
GTHREAD = GUNICORN.variant("gthread", "--threads 16 app:wsgi", http2=GUNICORN_HTTP2, reacts_in=5.5)
# With HTTP/2 in the clear, it hangs up on a silent client after a second, so the machine's speed would decide.
GEVENT = GUNICORN.variant("gevent", "-k gevent app:wsgi", http2="--http-protocols h2,h1", http2_needs_tls=True)
# The last gunicorn that has it collects a whole HTTP/2 response before it sends any, so it has no streams there.
EVENTLET = GUNICORN.variant("eventlet", "-k eventlet app:wsgi", reacts_in=3.5)

UVICORN = Server(
    "uvicorn",
    "uvicorn",
    "uvicorn app:asgi --timeout-keep-alive 600",
    reacts_in=1,
    listen="--port {port}",
    tls="--port {port} --ssl-certfile cert.pem --ssl-keyfile key.pem",
    stop_timeout="--timeout-graceful-shutdown 1",
    keep_alive_timeout="--timeout-keep-alive 1",
    work_limit="--limit-max-requests 4",
)
UVICORN_WORKERS = UVICORN.variant("workers", "--workers 2", workers=2, reload=SIGHUP)

GRANIAN = Server(
    "granian",
    "granian",
    "granian --http1-header-read-timeout 60000 --respawn-interval 0.1",
    reload=SIGHUP,
    listen="--port {port}",
    tls="--port {port} --ssl-certificate cert.pem --ssl-keyfile key.pem",
    http2="--http auto",
    stop_timeout="--workers-kill-timeout 1",
)
GRANIAN_ASGI = GRANIAN.variant("asgi", "--interface asgi app:asgi")
GRANIAN_WSGI = GRANIAN.variant("wsgi", "--interface wsgi --blocking-threads 16 app:wsgi")

HYPERCORN = Server(
    "hypercorn",
    "hypercorn",
    "hypercorn app:asgi --graceful-timeout 600 --keep-alive 600",
    reload=SIGHUP,
    listen="-b 127.0.0.1:{port}",
    tls="-b 127.0.0.1:{port} --certfile cert.pem --keyfile key.pem",
    http2="",
    stop_timeout="--graceful-timeout 1",
    keep_alive_timeout="--keep-alive 1",
    work_limit="--max-requests 4",
)

PUMA = Server(
    "puma",
    "puma",
    "puma -e production -C puma.rb -t 16:16",
    install="apt install puma",
    version=FromDebian(8),
    hangs_by_itself=True,  # on Ruby 3.3, its handler of TERM can write to a pipe just as another thread closes it
    listen="-b tcp://127.0.0.1:{port}",
    tls="-b ssl://127.0.0.1:{port}?cert=cert.pem&key=key.pem",
    keep_alive_timeout="KEEP_ALIVE=1",
)
PUMA_CLUSTER = PUMA.variant("cluster", "-w 1", reload=SIGUSR1, stop_timeout="WORKER_SHUTDOWN_TIMEOUT=1")
PUMA_SINGLE = PUMA.variant("single", has_master=False, reload=SIGUSR2, stop_timeout="FORCE_SHUTDOWN_AFTER=1")

UNICORN = Server(
    "unicorn",
    "unicorn",
    "unicorn -E none -c unicorn.rb",
    install="apt install unicorn",
    workers=2,
    concurrent=False,
    stop=SIGQUIT,
    reload=SIGHUP,
    listen="-l 127.0.0.1:{port}",
    work_timeout="TIMEOUT=5",
)

NODE = Server(
    "node",
    "node",
    "node app.js",
    version=FromConda(26),
    listen="PORT={port}",
    tls="PORT={port} TLS=1",
    keep_alive_timeout="KEEP_ALIVE=1",
)
NODE_CLUSTER = NODE.variant("cluster", "WORKERS=2", workers=2, http2="HTTP2=1", http2_needs_tls=True)
NODE_SINGLE = NODE.variant("single", has_master=False)
PM2 = replace(
    NODE, name="pm2", command="pm2-runtime app.js PM2_KILL_TIMEOUT=600000", version=Pm2(), reacts_in=1, tls=None
)

CELERY = Server(
    "celery",
    "celery",
    "celery -A tasks worker -c 1 --without-mingle --without-gossip --without-heartbeat",
    partial(JobClients, Celery),
    reacts_in=1.5,
    reload=SIGHUP,
)
# A child that exits may wait 30 s for its master to read its last result.
PREFORK = CELERY.variant("prefork", exits_in=45, work_timeout="--time-limit 3", work_limit="--max-tasks-per-child 2")

RQ_WORKER = Server(
    "rq",
    "rq",
    f"rq worker --url {{url}} --config jobs {QUEUE}",
    partial(JobClients, RQ),
    has_master=False,
    forks_jobs=True,
    work_limit="--max-jobs 2",
    exits_in=70,  # now and then it waits a minute for one of its threads
    ignores_second_stop=True,
)

DRAMATIQ = Server(
    "dramatiq",
    "dramatiq",
    "dramatiq dramatiq_app -p 1 -t 2",
    partial(JobClients, Dramatiq),
    reacts_in=2.5,
    reload=SIGHUP,
    stop_timeout="--worker-shutdown-timeout 1000",
)

HUEY = Server(
    "huey",
    "huey",
    "huey_consumer huey_app.huey -w 2",
    partial(JobClients, Huey),
    reacts_in=1.5,
    stop=SIGINT,
    reload=SIGHUP,
    stop_timeout="--shutdown-timeout 1",
)
HUEY_THREADS = HUEY.variant("threads", has_master=False)

SIDEKIQ = Server(
    "sidekiq",
    "sidekiq",
    f"sidekiq -r {APPS / 'sidekiq_jobs.rb'} -q {QUEUE} -c 2 -t 600",
    partial(JobClients, Sidekiq),
    install="apt install ruby-sidekiq",
    version=FromDebian(8),
    has_master=False,
    reacts_in=2.5,
    stop_timeout="-t 1",
)

RESQUE = Server(
    "resque",
    "resque",
    f"rake -f {APPS / 'Rakefile'} resque:work",
    partial(JobClients, Resque),
    install="apt install rake",
    has_master=False,
    forks_jobs=True,
    stop=SIGQUIT,
)

SERVERS = [
    SYNC,
    SYNC.older("20", GUNICORN_20),
    GTHREAD,
    GTHREAD.older("20", GUNICORN_20, http2=None, reacts_in=1.5),
    GEVENT,
    GUNICORN.variant("asgi", "-k asgi app:asgi", http2=GUNICORN_HTTP2),
    GUNICORN.variant("uvicorn", "-k uvicorn_worker.UvicornWorker app:asgi"),
    GUNICORN.variant("tornado", "-k tornado tornado_app:app", reacts_in=2.5, keep_alive_timeout=None),
    GUNICORN.variant("aiohttp", "-k aiohttp.GunicornWebWorker aiohttp_app:app"),
    EVENTLET.older("25", FromPip("gunicorn==25.3.0", "setuptools<80")),
    UVICORN_WORKERS,
    UVICORN_WORKERS.older("0.30", FromPip("uvicorn==0.30.0")),
    UVICORN.variant("single", has_master=False, http2="--http zttp --http2"),
    GRANIAN_ASGI,
    GRANIAN_ASGI.older("2", FromPip("granian==2.4.0")),
    GRANIAN_WSGI,
    HYPERCORN,
    HYPERCORN.older("0.17", FromPip("hypercorn==0.17.3"), reload=None),
    PUMA_CLUSTER,
    PUMA_CLUSTER.older("5", FromDebian(5), hangs_by_itself=False),
    PUMA_SINGLE,
    UNICORN,
    NODE_CLUSTER,
    NODE_CLUSTER.older("18", FromConda(18)),
    NODE_SINGLE,
    NODE_SINGLE.variant("no-handler", "NO_HANDLER=1", tls=None, keep_alive_timeout=None),
    PM2.variant("cluster", "-i 2", workers=2, stop_timeout="PM2_KILL_TIMEOUT=1000"),
    PREFORK,
    PREFORK.older("5.2", FromPip(*OLDEST["celery"])),
    CELERY.variant("threads", "-P threads", has_master=False),
    RQ_WORKER,
    RQ_WORKER.older("1.16", FromPip(*OLDEST["rq"])),
    DRAMATIQ,
    DRAMATIQ.older("1.17", FromPip("dramatiq==1.17.1", "redis<6")),
    HUEY_THREADS,
    HUEY_THREADS.older("2.5", FromPip("huey==2.5.2"), stop_timeout=None),
    HUEY.variant("processes", "-k process", work_limit="--max-tasks 2"),
    SIDEKIQ,
    SIDEKIQ.older("6", FromDebian(6)),
    RESQUE,
]
BY_NAME = {server.name: server for server in SERVERS}
