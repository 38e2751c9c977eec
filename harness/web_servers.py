"""The real web servers, on loopback, each running the app in web_apps/. One server to a sandbox."""

import glob
import http.client
import os
import shutil
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from harness import newer_ruby
from harness.fastcgi import FastCgiConnection
from harness.http2 import Http2Connection
from harness.http_load import HttpLoad
from harness.launching import launched
from harness.old_versions import installed
from harness.programs import need_module, need_program
from harness.sandbox import alive, free_port, listening
from harness.waiting import wait_for
from harness.watchdog import Watchdog

APPS = Path(__file__).with_name("web_apps")
RUBY_LIB = Path(__file__).parents[1] / "contrib/ruby/lib"


class WorkerClass(NamedTuple):
    arguments: str
    app: str = "app:wsgi"
    module: str = "gunicorn"  # that it needs
    last_version: str | None = None  # of gunicorn, if the current one has dropped it


GUNICORN_CLASSES = {
    "sync": WorkerClass("-k sync"),
    "gthread": WorkerClass("-k gthread --threads 4"),
    "gevent": WorkerClass("-k gevent", module="gevent"),
    "gevent_pywsgi": WorkerClass("-k gevent_pywsgi", module="gevent"),
    "eventlet": WorkerClass("-k eventlet", module="eventlet", last_version="25.3.0"),
    "asgi": WorkerClass("-k asgi", "app:asgi"),
    "uvicorn": WorkerClass("-k uvicorn_worker.UvicornWorker", "app:asgi", "uvicorn_worker"),
    "tornado": WorkerClass("-k tornado", "tornado_app:app", "tornado"),
    "aiohttp": WorkerClass("-k aiohttp.GunicornWebWorker", "aiohttp_app:app", "aiohttp"),
}
GUNICORN_HTTP2 = ("--http-protocols", "h2,h1", "--http2-cleartext", "both")
# As `adapter`, in place of True: through DIR/exec, with the app in an environment that lacks the package.
EXEC = "exec"


class WebServer:
    runtime = None

    def __init__(self, sandbox, workers=1):
        self.sandbox = sandbox
        self.workers = workers
        self.folder = sandbox.folder
        self.port = free_port()
        self.pidfile = self.folder / "server.pid"
        shutil.copytree(APPS, self.folder, dirs_exist_ok=True)

    def _start(self, command, env=None, adapter=False):
        command = launched(self.sandbox, command) if adapter == EXEC else command
        self.env = env
        self.process = self.sandbox.start(command, env=env)
        self.master = psutil.Process(self.process.pid)
        self.wait(lambda: self.process.poll() is not None or self._listens(), "the server to listen")
        assert self.process.poll() is None, self.log

    def restart(self, command):
        """End the server, and run `command` in its place."""
        processes = [self.master, *self.master.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):  # a worker may have followed its master already
                process.kill()
        self.process.wait()
        self.wait(lambda: not any(map(alive, processes)), "the server to end")
        self.pidfile.unlink(missing_ok=True)  # puma listens before it writes the file
        self._start(command, self.env)

    def _listens(self):
        return listening(self.port) or (self.folder / "fpm.sock").exists()

    @property
    def log(self):
        return self.process.log.read_text(errors="replace")

    def wait(self, condition, what, timeout=60):
        return wait_for(condition, lambda: f"{what}; the server said:\n{self.log[-3000:]}", timeout)

    def pool(self, **settings):
        """A pool of the watchdog's that takes this server and no other."""
        return {"runtime": self.runtime, "match": {"pidfile": str(self.pidfile)}, **settings}

    def watch(self, **settings):
        return Watchdog(self.sandbox, {"web": self.pool(**settings)})

    def children(self):
        return sorted((child for child in self.master.children() if alive(child)), key=lambda p: p.pid)

    def report(self, pid):
        """The fields of a worker's counter file, with its count as `jobs`."""
        try:
            line = (self.sandbox.counter_dir / str(pid)).read_text().partition("\n")[0]
        except FileNotFoundError:
            return {}
        return dict(field.partition("=")[::2] for field in f"jobs={line}".split())

    def wait_ready(self, count):
        """Wait until there are exactly `count` children and their adapters all say ready; return them."""

        def ready():
            children = self.children()
            reports = [self.report(child.pid) for child in children]
            serving = all(report.get("ready") == "1" and "draining" not in report for report in reports)
            return serving and len(children) == count and children

        return self.wait(ready, f"{count} ready workers")

    def marked(self, mark):
        """The pids that the app has left a file `mark.PID` for."""
        return [int(path.suffix[1:]) for path in self.folder.glob(f"{mark}.*")]

    def connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def post(self, path="/"):
        with closing(self.connection()) as connection:
            connection.request("POST", path, b"x=1", {"Connection": "close"})
            reply = connection.getresponse()
            assert reply.status == 200
            return reply.read()

    def load(self, http2=False, **options):
        connection = partial(Http2Connection, self.port) if http2 else self.connection
        return HttpLoad(self.port, connection=connection, **options)


class Gunicorn(WebServer):
    runtime = "gunicorn"

    def __init__(
        self,
        sandbox,
        *arguments,
        worker_class="sync",
        workers=3,
        adapter=True,
        app=None,
        titles=True,
        uvloop=True,
        env=None,
        version=None,
        program=("-m", "gunicorn"),
    ):
        super().__init__(sandbox, workers)
        kind = GUNICORN_CLASSES[worker_class] if worker_class else WorkerClass("")  # None: the config names it
        need_module("gunicorn")
        need_module(kind.module)
        env = {"HOME": str(self.folder), "XDG_RUNTIME_DIR": str(self.folder), **(env or {})}  # for its control socket
        if version := version or kind.last_version:
            env["PYTHONPATH"] = str(installed(f"gunicorn=={version}", "setuptools<80"))
        for module, wanted in {"setproctitle": titles, "uvloop": uvloop, "httptools": uvloop}.items():
            if not wanted:
                sandbox.write(f"{module}.py", "raise ImportError")
        command = [sys.executable, *program, "-b", f"127.0.0.1:{self.port}", "-p", self.pidfile]
        command += ["-w", workers, *kind.arguments.split()]
        command += ["-c", "python:watchdog_sidecar.adapters.gunicorn"] if adapter is True else []
        self._start([*command, *arguments, app or kind.app], env, adapter)


def _ruby_env(adapter, env):
    if adapter == EXEC:
        return env
    lib = os.pathsep.join(filter(None, [str(RUBY_LIB), os.environ.get("RUBYLIB")]))
    return {"RUBYLIB": lib, **({"ADAPTER": "1"} if adapter else {}), **(env or {})}


class Unicorn(WebServer):
    runtime = "unicorn"

    def __init__(self, sandbox, config="", workers=3, adapter=False, app="app.ru", env=None):
        super().__init__(sandbox, workers)
        program = need_program("unicorn", "apt install unicorn")
        sandbox.write("unicorn.rb", f"worker_processes {workers}\n{config}\n")
        command = [program, "-E", "none", "-l", f"127.0.0.1:{self.port}", "-c", "unicorn.rb", app]
        self._start(command, _ruby_env(adapter, env), adapter)
        self.pidfile.write_text(f"{self.master.pid}\n")  # with its own `pid` setting, `worker_exec` fails


class Puma(WebServer):
    runtime = "puma"

    def __init__(self, sandbox, config="", workers=3, adapter=True, app="app.ru", env=None, version=5):
        super().__init__(sandbox, workers)
        program = newer_ruby.program("puma", version)
        sandbox.write(
            "puma.rb", f"workers {workers}\nthreads 4, 4\npidfile '{self.pidfile}'\npreload_app! false\n{config}\n"
        )
        command = [program, "-e", "production", "-b", f"tcp://127.0.0.1:{self.port}", "-C", "puma.rb", app]
        self._start(command, _ruby_env(adapter, env), adapter)


class Uwsgi(WebServer):
    runtime = "uwsgi"

    def __init__(self, sandbox, *arguments, workers=3, socket="--http-socket", master=True, recent=False):
        super().__init__(sandbox, workers)
        command = self.program(recent)
        command += [socket, f"127.0.0.1:{self.port}"]
        command += ["--master"] * master + ["--processes", workers]
        command += ["--pidfile", self.pidfile, "--module", "app:wsgi", "--disable-logging"]
        self._start([*command, *arguments])

    @staticmethod
    def program(recent):
        if recent:
            return [need_program("pyuwsgi", "pip install '.[peers]'")]
        program = need_program("uwsgi_python3", "apt install uwsgi-core uwsgi-plugin-python3")
        return [program, "--plugins", "corerouter,http"]


class PhpFpm(WebServer):
    runtime = "php-fpm"

    def __init__(self, sandbox, config="", workers=3, unix=False):
        super().__init__(sandbox, workers)
        self.address = self.folder / "fpm.sock" if unix else f"127.0.0.1:{self.port}"
        versioned = max(glob.glob("/usr/sbin/php-fpm[0-9]*"), default="php-fpm")
        program = need_program(versioned, "apt install php-fpm")
        settings = f"[global]\npid = {self.pidfile}\nerror_log = {self.folder}/fpm.log\n"
        settings += f"[www]\nlisten = {self.address}\npm = static\npm.max_children = {workers}\n"
        path = sandbox.write("fpm.conf", f"{settings}{config}\n")
        self._start([program, "--no-php-ini", "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", path])

    def connection(self):
        return FastCgiConnection(self.port, self.folder / "app.php")
