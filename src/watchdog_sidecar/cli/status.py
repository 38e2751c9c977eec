import click


@click.command("status")
def command() -> None:
    """Ask a running watchdog: pools, workers, holds and recent recycles."""
