"""The ASGI servers that run by themselves, and servers of one process, on the app in web_apps/."""

import os
import sys
from pathlib import Path

from harness import newer_ruby
from harness.launching import launched
from harness.old_versions import installed
from harness.programs import need_program
from harness.web_servers import WebServer

RESTARTER = Path(__file__).with_name("restarter.py")


class _Server(WebServer):
    def _launch(self, command, adapter, env=None, copies=0):
        """With `copies`, that many run under a parent that holds the listener, and restarts them."""
        command = launched(self.sandbox, command) if adapter else command
        if copies:
            command = [sys.executable, RESTARTER, copies, self.port, *command]
        self.copies = copies
        self._start(command, env)
        self.pidfile.write_text(f"{self.master.pid}\n")

    def children(self):
        return [child for child in super().children() if "resource_tracker" not in command_line(child)]

    def pool(self, **settings):
        tie = {"pidfile": str(self.pidfile)}
        return super().pool(**{"match": {"parent": tie} if self.copies else tie, **settings})


def command_line(process):
    try:
        return Path(f"/proc/{process.pid}/cmdline").read_text()
    except OSError:
        return ""


def _python_server(name, version):
    """Its program, and the environment for that version."""
    env = {"PYTHONPATH": str(installed(f"{name}=={version}"))} if version else {}
    return need_program(name, "pip install '.[peers]'"), env


class Uvicorn(_Server):
    runtime = "uvicorn"

    def __init__(self, sandbox, *arguments, workers=3, adapter=True, alone=False, version=None, env=None, line=None):
        """`alone`: each worker is a server of one process. `line` stands in place of `uvicorn app:asgi`."""
        super().__init__(sandbox, workers)
        program, version_env = _python_server("uvicorn", version)
        command = [*(line or (program, "app:asgi", "--no-access-log")), *arguments]
        if alone:
            command += ["--fd", 3]
        else:
            command += ["--host", "127.0.0.1", "--port", self.port]
            command += ["--workers", workers] if workers > 1 else []
        self._launch(command, adapter, version_env | (env or {}), workers if alone else 0)


class FastApi(Uvicorn):
    def __init__(self, sandbox, **options):
        sandbox.write("api.py", "import app, fastapi\napi = fastapi.FastAPI()\napi.mount('', app.asgi)\n")
        super().__init__(sandbox, line=[need_program("fastapi", "pip install fastapi-cli"), "run", "api.py"], **options)


class Granian(_Server):
    runtime = "granian"

    def __init__(self, sandbox, *arguments, workers=3, adapter=True, interface="asgi", titles=True, version=None):
        super().__init__(sandbox, workers)
        program, env = _python_server("granian", version)
        path = os.pathsep.join([str(self.folder), *env.values()])
        if not titles:
            sandbox.write("setproctitle.py", "raise ImportError")
        command = [program, "--interface", interface, "--host", "127.0.0.1", "--port", self.port, "--workers", workers]
        self._launch([*command, *arguments, f"app:{interface}"], adapter, {"PYTHONPATH": path})


class Hypercorn(_Server):
    runtime = "hypercorn"

    def __init__(self, sandbox, *arguments, workers=3, adapter=True, app="app:asgi", version=None):
        super().__init__(sandbox, workers)
        program, env = _python_server("hypercorn", version)
        self._launch([program, "-b", f"127.0.0.1:{self.port}", "-w", workers, *arguments, app], adapter, env)


class SinglePuma(_Server):
    """Each worker is a puma in single mode."""

    runtime = "puma"

    def __init__(self, sandbox, workers=3, adapter=True, version=5):
        super().__init__(sandbox, workers)
        program = newer_ruby.program("puma", version)
        command = [program, "-e", "production", "-b", f"tcp://127.0.0.1:{self.port}", "-t", "4:4", "app.ru"]
        self._launch(command, adapter, copies=workers)
