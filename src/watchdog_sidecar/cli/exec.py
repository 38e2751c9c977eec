import click

from watchdog_sidecar.loader.launch import become


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(words: tuple[str, ...]) -> None:
    """Become COMMAND, with adapters that load themselves in Python and Ruby."""
    become(list(words))
