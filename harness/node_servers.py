"""Node's servers: a cluster, pm2 in both modes, and one process, on the app in web_apps/."""

import json
import sys

from harness.balancing import BalancedConnection
from harness.installing import from_npm
from harness.programs import need_program
from harness.sandbox import free_port, listening
from harness.standalone_servers import RESTARTER
from harness.web_servers import EXEC, WebServer

# pm2 keeps its sockets and logs in the sandbox, and asks nobody for its latest version.
PM2_ENV = {"PM2_HOME": "pm2-home", "PM2_DISABLE_VERSION_CHECK": "true", "PM2_DISCRETE_MODE": "true"}


def node():
    return need_program("node", "apt install nodejs")


def pm2_program(name):
    return from_npm("pm2@7.0.4") / ".bin" / name


class _Node(WebServer):
    runtime = "node"

    def _launch(self, command, adapter, env):
        self._start(command, {name: str(value) for name, value in env.items()}, adapter and EXEC)

    def children(self):
        """Those that serve. If a comparison ended a worker while the others booted, it would lose more than is fair."""
        return [child for child in super().children() if (self.folder / f"listening.{child.pid}").exists()]

    def pool(self, **settings):
        self.pidfile.write_text(f"{self.master.pid}\n")
        return super().pool(**{"match": {"parent": {"pidfile": str(self.pidfile)}}, **settings})


class NodeCluster(_Node):
    def __init__(self, sandbox, workers=3, adapter=True, **env):
        super().__init__(sandbox, workers)
        self._launch([node(), "app.js"], adapter, {"PORT": self.port, "WORKERS": workers, **env})


class Http2NodeCluster(NodeCluster):
    """Without TLS, a Node server speaks only one version of HTTP."""

    def __init__(self, sandbox, **options):
        super().__init__(sandbox, HTTP2=1, **options)

    def post(self, path="/"):
        with self.load(http2=True, keep_alive=True, clients=1, paths=[path]) as load:
            self.wait(lambda: load.served, "an answer")


class SingleNode(_Node):
    """Each worker is one process, under a parent that holds their listener, and restarts them."""

    def __init__(self, sandbox, workers=3, adapter=True):
        super().__init__(sandbox, workers)
        self._launch([sys.executable, RESTARTER, workers, self.port, node(), "app.js"], adapter, {})


class Pm2(_Node):
    """In fork mode each worker has a port of its own."""

    def __init__(self, sandbox, workers=3, adapter=True, exec_mode="cluster", **settings):
        super().__init__(sandbox, workers)
        self.ports = [self.port, *(free_port() for _ in range(workers - 1) if exec_mode == "fork")]
        app = {"script": "app.js", "exec_mode": exec_mode, "instances": workers // len(self.ports), **settings}
        apps = [{**app, "name": f"app{port}", "env": {"PORT": port}} for port in self.ports]
        sandbox.write("apps.json", json.dumps({"apps": apps}))
        # By default pm2 looks at its limits only every 30 s.
        env = {**PM2_ENV, "PM2_WORKER_INTERVAL": 2000}
        self._launch([pm2_program("pm2-runtime"), "apps.json"], adapter, env)

    def _listens(self):
        return all(map(listening, self.ports))

    def connection(self):
        return BalancedConnection(self.ports)
