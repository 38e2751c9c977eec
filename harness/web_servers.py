"""The real web servers, on loopback, each running the app in web_apps/. One server to a sandbox."""

import glob
import http.client
import os
import shutil
import sys
from contextlib import closing
from pathlib import Path

import psutil

from harness.fastcgi import FastCgiConnection
from harness.http_load import HttpLoad
from harness.programs import need_module, need_program
from harness.sandbox import alive, free_port, listening
from harness.waiting import wait_for
from harness.watchdog import Watchdog

APPS = Path(__file__).with_name("web_apps")
RUBY_LIB = Path(__file__).parents[1] / "contrib/ruby/lib"
GUNICORN_CLASSES = {
    "sync": ["-k", "sync"],
    "gthread": ["-k", "gthread", "--threads", "4"],
    "gevent": ["-k", "gevent"],
    "asgi": ["-k", "asgi"],
    "uvicorn": ["-k", "uvicorn_worker.UvicornWorker"],
}


class WebServer:
    runtime = None

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.folder = sandbox.folder
        self.port = free_port()
        self.pidfile = self.folder / "server.pid"
        shutil.copytree(APPS, self.folder, dirs_exist_ok=True)

    def _start(self, command, env=None):
        self.process = self.sandbox.start(command, env=env)
        self.master = psutil.Process(self.process.pid)
        self.wait(lambda: self.process.poll() is not None or listening(self.port), "the server to listen")
        assert self.process.poll() is None, self.log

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

    def load(self, **options):
        return HttpLoad(self.port, connection=self.connection, **options)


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
    ):
        super().__init__(sandbox)
        for module in [
            "gunicorn",
            *{"gevent": ["gevent"], "uvicorn": ["uvicorn_worker"]}.get(worker_class, []),
        ]:
            need_module(module)
        for module, wanted in {"setproctitle": titles, "uvloop": uvloop, "httptools": uvloop}.items():
            if not wanted:
                sandbox.write(f"{module}.py", "raise ImportError")
        command = [sys.executable, "-m", "gunicorn", "-b", f"127.0.0.1:{self.port}", "-p", self.pidfile]
        command += ["-w", workers, *GUNICORN_CLASSES[worker_class], "--control-socket", "control"]
        command += ["-c", "python:watchdog_sidecar.adapters.gunicorn"] if adapter else []
        app = app or ("app:asgi" if worker_class in ("asgi", "uvicorn") else "app:wsgi")
        self._start([*command, *arguments, app], env)


def _ruby_env(adapter, env):
    lib = os.pathsep.join(filter(None, [str(RUBY_LIB), os.environ.get("RUBYLIB")]))
    return {"RUBYLIB": lib, **({"ADAPTER": "1"} if adapter else {}), **(env or {})}


class Unicorn(WebServer):
    runtime = "unicorn"

    def __init__(self, sandbox, config="", workers=3, adapter=False, app="app.ru", env=None):
        super().__init__(sandbox)
        program = need_program("unicorn", "apt install unicorn")
        sandbox.write("unicorn.rb", f"worker_processes {workers}\n{config}\n")
        command = [program, "-E", "none", "-l", f"127.0.0.1:{self.port}", "-c", "unicorn.rb", app]
        self._start(command, _ruby_env(adapter, env))
        self.pidfile.write_text(f"{self.master.pid}\n")  # with its own `pid` setting, `worker_exec` fails


class Puma(WebServer):
    runtime = "puma"

    def __init__(self, sandbox, config="", workers=3, adapter=True, app="app.ru", env=None):
        super().__init__(sandbox)
        program = need_program("puma", "apt install puma")
        sandbox.write(
            "puma.rb", f"workers {workers}\nthreads 4, 4\npidfile '{self.pidfile}'\npreload_app! false\n{config}\n"
        )
        command = [program, "-e", "production", "-b", f"tcp://127.0.0.1:{self.port}", "-C", "puma.rb", app]
        self._start(command, _ruby_env(adapter, env))


class Uwsgi(WebServer):
    runtime = "uwsgi"

    def __init__(self, sandbox, *arguments, workers=3, socket="--http-socket", master=True, recent=False):
        super().__init__(sandbox)
        if recent:
            command = [need_program("pyuwsgi", "pip install '.[peers]'")]
        else:
            program = need_program("uwsgi_python3", "apt install uwsgi-core uwsgi-plugin-python3")
            command = [program, "--plugins", "corerouter,http"]
        command += [socket, f"127.0.0.1:{self.port}"]
        command += ["--master"] * master + ["--processes", workers]
        command += ["--pidfile", self.pidfile, "--module", "app:wsgi", "--disable-logging"]
        self._start([*command, *arguments])


class PhpFpm(WebServer):
    runtime = "php-fpm"

    def __init__(self, sandbox, config="", workers=3):
        super().__init__(sandbox)
        versioned = max(glob.glob("/usr/sbin/php-fpm[0-9]*"), default="php-fpm")
        program = need_program(versioned, "apt install php-fpm")
        settings = f"[global]\npid = {self.pidfile}\nerror_log = {self.folder}/fpm.log\n"
        settings += f"[www]\nlisten = 127.0.0.1:{self.port}\npm = static\npm.max_children = {workers}\n"
        path = sandbox.write("fpm.conf", f"{settings}{config}\n")
        self._start([program, "--no-php-ini", "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", path])

    def connection(self):
        return FastCgiConnection(self.port, self.folder / "app.php")
