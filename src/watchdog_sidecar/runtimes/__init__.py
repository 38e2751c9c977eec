"""One module for each kind of server: how its processes are recognised, and how a worker is safely stopped."""

from importlib import import_module

from watchdog_sidecar.runtimes.model import Runtime

_WEB = ("gunicorn", "uvicorn", "granian", "hypercorn", "unicorn", "puma", "uwsgi", "php_fpm", "node")
_QUEUES = ("sidekiq", "resque", "rq", "celery", "dramatiq", "huey", "pubsub")

RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime for runtime in (import_module(f"{__name__}.{name}").RUNTIME for name in (*_WEB, *_QUEUES))
}
