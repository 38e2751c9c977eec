"""The applications, each started as its own manual says, with two workers or as two copies."""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.installing import from_npm, from_pypi, node_release
from harness.node_servers import PM2_ENV, pm2_program
from harness.programs import need_program

WORKERS = 2
PORTS = [8001, 8002]  # each run has a network of its own


def alone(command: str, _folder: Path) -> tuple[list, list[int]]:
    """The app has a master of its own. Like the others below, it returns the whole command and its ports."""
    return shlex.split(command.format(port=PORTS[0])), PORTS[:1]


def under_supervisord(command: str, folder: Path) -> tuple[list, list[int]]:
    output = "stdout_logfile=/dev/stdout\nstdout_logfile_maxbytes=0\nredirect_stderr=true"
    programs = [
        f"[program:at{port}]\ncommand={command.format(port=port)}\nautorestart=true\n{output}" for port in PORTS
    ]
    (folder / "supervisord.conf").write_text("\n".join(["[supervisord]\nnodaemon=true", *programs]))
    return [need_program("supervisord", "pip install '.[peers]'"), "-c", "supervisord.conf"], PORTS


def under_pm2(command: str, folder: Path, ports: list[int] = PORTS, **settings: object) -> tuple[list, list[int]]:
    script, _, arguments = command.partition(" ")
    apps = [{"name": f"at{port}", "script": script, "args": arguments.format(port=port), **settings} for port in ports]
    (folder / "apps.json").write_text(json.dumps({"apps": apps}))
    return [pm2_program("pm2-runtime"), "apps.json"], ports


@dataclass(frozen=True)
class App:
    name: str  # also of its folder in sites/
    title: str
    packages: str
    command: str
    path: str
    start: Callable[[str, Path], tuple[list, list[int]]] = alone
    set_up: tuple[str, ...] = ()  # shell commands, run once
    env: dict[str, str] = field(default_factory=dict)
    body: object = None  # to POST as JSON
    headers: dict[str, str] = field(default_factory=dict)


class PythonApp(App):
    def install(self) -> Path:
        return from_pypi(*self.packages.split()).parent

    def environment(self, site: Path) -> dict[str, str]:
        return {"PATH": f"{self.install()}/bin:{os.environ['PATH']}", "PYTHONPATH": str(site), **self.env}


class NodeApp(App):
    def install(self) -> Path:
        node_release(24)
        pm2_program("pm2")
        return from_npm(*self.packages.split()).parent

    def environment(self, site: Path) -> dict[str, str]:
        return {
            "PATH": f"{self.install()}/node_modules/.bin:{node_release(24)}:{os.environ['PATH']}",
            "NODE_OPTIONS": f"--require={site}/planted_leak.cjs",
            "NODE_ENV": "production",
            "NPM_CONFIG_UPDATE_NOTIFIER": "false",
            **PM2_ENV,
            **self.env,
        }


# By default uvicorn kills a worker that takes 5 s to import its app, as LiteLLM and MLflow do on a busy machine.
APPS = [
    PythonApp(
        "superset",
        "Superset 6.1, gunicorn with threads",
        "apache-superset==6.1.0 cachetools rich flask-caching==2.3.1",
        "gunicorn -w 2 -k gthread --threads 4 --timeout 120 -b 127.0.0.1:{port} 'superset.app:create_app()'",
        "/login/",
        set_up=("superset db upgrade",),
    ),
    PythonApp(
        "litellm",
        "LiteLLM 1.108, its own launcher",
        "litellm[proxy]==1.108.22",
        "litellm --config config.yaml --num_workers 2 --timeout_worker_healthcheck 600 --host 127.0.0.1 --port {port}",
        "/v1/chat/completions",
        env={"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"},
        body={"model": "canned", "stream": True, "messages": [{"role": "user", "content": "Hello"}]},
        headers={"Authorization": "Bearer sk-only-for-this-benchmark", "Content-Type": "application/json"},
    ),
    PythonApp(
        "mlflow",
        "MLflow 3.19, its own launcher",
        "mlflow==3.19.0",
        "mlflow server --workers 2 --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port {port}"
        " --uvicorn-opts=--timeout-worker-healthcheck=600",
        "/api/2.0/mlflow/experiments/search?max_results=10",
        env={"MLFLOW_DISABLE_TELEMETRY": "true"},
    ),
    PythonApp(
        "wagtail",
        "Wagtail 8.1, gunicorn",
        "wagtail==8.1.1 gunicorn",
        "gunicorn -w 2 -b 127.0.0.1:{port} shop.wsgi",
        "/",
        set_up=(
            "env -u DJANGO_SETTINGS_MODULE wagtail start shop .",
            "python manage.py migrate",
            "python manage.py collectstatic --no-input",
        ),
        env={"DJANGO_SETTINGS_MODULE": "site_settings"},
    ),
    PythonApp(
        "datasette",
        "Datasette 0.65, under supervisord",
        "datasette==0.65.7",
        "datasette serve --memory --plugins-dir plugins --port {port}",
        "/_memory?sql=select+sqlite_version()",
        start=under_supervisord,
    ),
    NodeApp(
        "nextjs",
        "A Next.js 16.5 app, `npm start` under supervisord",
        "next@16.5.3 react@19.3.1 react-dom@19.3.1",
        "npm start -- --port {port}",
        "/",
        start=under_supervisord,
        set_up=("npm run build",),
        env={"NEXT_TELEMETRY_DISABLED": "1"},
    ),
    NodeApp(
        "node-red",
        "Node-RED 5.0, under supervisord",
        "node-red@5.0.7",
        "node-red --no-telemetry --userDir at{port} -D uiHost=127.0.0.1 --port {port} ./flows.json",
        "/hello",
        start=under_supervisord,
    ),
    NodeApp(
        "verdaccio",
        "Verdaccio 6.10, pm2 in fork mode",
        "verdaccio@6.10.4",
        "node_modules/.bin/verdaccio --config config.yaml --listen 127.0.0.1:{port}",
        "/-/verdaccio/data/packages",
        start=under_pm2,
    ),
    NodeApp(
        "json-server",
        "JSON Server 0.17, pm2 in cluster mode",
        "json-server@0.17.4",
        "server.js {port}",
        "/posts",
        start=partial(under_pm2, ports=PORTS[:1], exec_mode="cluster", instances=WORKERS),
    ),
]
BY_NAME = {app.name: app for app in APPS}
