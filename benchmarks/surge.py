"""The slowest request while a lone gunicorn worker, which takes 2 s to boot, is recycled: with and without `surge`."""

import tempfile

import click

from benchmarks.isolation import isolate
from harness.sandbox import Sandbox
from harness.watchdog import Watchdog
from harness.web_servers import GUNICORN_CLASSES, Gunicorn


def measure(worker_class: str, surge: bool, recycles: int) -> str:
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        server = Gunicorn(sandbox, worker_class=worker_class, workers=1, env={"BOOT_SECONDS": "2"})
        server.wait_ready(1)
        server.post()
        watchdog = Watchdog(sandbox, {"web": server.pool(max_jobs=500, surge=surge)}, interval="1s")
        with server.load() as load:
            watchdog.wait(lambda: watchdog.log.count(" replaced worker ") >= recycles, "the recycles", 60 * recycles)
        return f"slowest {load.slowest * 1000:,.0f} ms, {load.failed} failed of {load.served + load.failed:,}"


@click.command(help=__doc__)
@click.option("--worker-class", "classes", multiple=True, default=["sync"], type=click.Choice(list(GUNICORN_CLASSES)))
@click.option("--recycles", default=10, show_default=True, type=click.IntRange(1))
def main(classes: tuple[str, ...], recycles: int) -> None:
    for worker_class in classes:
        for surge in (True, False):
            click.echo(f"{worker_class}, surge: {str(surge).lower()}: {measure(worker_class, surge, recycles)}")


if __name__ == "__main__":
    isolate()
    main()
