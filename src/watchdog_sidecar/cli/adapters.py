import py_compile
import shutil
from contextlib import suppress
from os import umask
from pathlib import Path
from tempfile import TemporaryDirectory

import click

_PACKAGE = Path(__file__).parents[1]


@click.command("adapters")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
def command(folder: Path) -> None:
    """Write the adapters to DIR, for an app that lacks this package. Start it with DIR/exec COMMAND..."""
    if ":" in str(folder):
        raise click.BadParameter("PYTHONPATH cannot hold a path with a colon.", param_hint="DIR")
    ours = [folder / _PACKAGE.name, folder / "exec"]
    if any(path.exists() for path in ours) and not (folder / _PACKAGE.name / "exec-folder").exists():
        raise click.ClickException(f"{folder} already holds an `exec` or a `{_PACKAGE.name}` of its own.")
    try:
        _write(folder)
    except OSError as error:
        raise click.ClickException(f"cannot write to {folder}: {error.strerror or error}") from error
    click.echo(f"Start the server with `{folder / 'exec'} COMMAND`")


def _write(folder: Path) -> None:
    """Servers may be running from an earlier copy, so the new one is moved into place when it is whole."""
    umask(0o022)  # the app may run as another user
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as temporary:
        package, launcher = Path(temporary, _PACKAGE.name), Path(temporary, "exec")
        shutil.copytree(_PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
        (package / "exec-folder").write_text("`watchdog adapters` wrote this folder, and may replace it.\n")
        # Every Python under the launcher runs this file, and cannot cache it on a read-only volume.
        py_compile.compile(str(package / "loader/python/sitecustomize.py"))
        for path in [package, *package.rglob("*")]:
            path.chmod(0o755 if path.is_dir() else 0o644)
        shutil.copyfile(package / "loader" / "exec", launcher)
        launcher.chmod(0o755)
        with suppress(FileNotFoundError):
            (folder / package.name).rename(Path(temporary, "earlier"))
        package.rename(folder / package.name)
        launcher.rename(folder / launcher.name)
