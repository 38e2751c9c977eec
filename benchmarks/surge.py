"""The slowest of the other requests while a lone gunicorn worker, which takes 2 s to boot, passes `max_rss` in a
long request: on default settings, and with `surge: false`."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import click

from benchmarks.isolation import isolate
from harness.sandbox import Sandbox, alive
from harness.watchdog import Watchdog
from harness.web_servers import EXEC, Gunicorn

CLASSES = ["gthread", "gevent", "uvicorn"]


def measure(worker_class: str, seconds: float, **settings: object) -> str:
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        server = Gunicorn(sandbox, worker_class=worker_class, workers=1, adapter=EXEC, env={"BOOT_SECONDS": "2"})
        [worker] = server.wait_ready(1)
        server.post()
        pool = server.pool(max_rss=f"{worker.memory_info().rss // 2**20 + 15}MiB", **settings)
        watchdog = Watchdog(sandbox, {"web": pool}, interval="1s")
        with server.load(clients=2) as load, ThreadPoolExecutor(1) as background:
            long_request = background.submit(server.post, f"/leak/{seconds}")
            watchdog.wait(lambda: not alive(worker), "the recycle")
            assert int(long_request.result()) == worker.pid
            server.wait_ready(1)
        return f"{load.slowest * 1000:,.0f} ms, {load.failed} failed of {load.served + load.failed:,}"


@click.command(help=__doc__)
@click.option("--worker-class", "classes", multiple=True, default=CLASSES, type=click.Choice(CLASSES))
@click.option("--seconds", default=15.0, show_default=True, help="Of the long request.")
def main(classes: tuple[str, ...], seconds: float) -> None:
    click.echo("| Worker | Default | `surge: false` |\n|---|---|---|")
    for name in classes:
        click.echo(f"| {name} | {measure(name, seconds)} | {measure(name, seconds, surge=False)} |")


if __name__ == "__main__":
    isolate()
    main()
