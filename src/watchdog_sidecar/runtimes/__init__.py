"""One module for each kind of server: how its processes are recognised, and how a worker is safely stopped."""

from importlib import import_module

from watchdog_sidecar.runtimes.model import Runtime

WEB_SERVERS = ("gunicorn", "uvicorn", "granian", "hypercorn", "unicorn", "puma", "uwsgi", "php-fpm", "node")
QUEUE_WORKERS = ("sidekiq", "resque", "rq", "celery", "dramatiq", "huey", "pubsub")

RUNTIMES: dict[str, Runtime] = {
    name: import_module(f"{__name__}.{name.replace('-', '_')}").RUNTIME for name in (*WEB_SERVERS, *QUEUE_WORKERS)
}
