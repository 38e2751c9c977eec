"""An app's site: its config, its planted leak, and whatever its set-up creates, such as a database."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from harness.namespaces import unshare
from harness.real_apps.catalog import App

SITES = Path(__file__).with_name("sites")


def confined(*command: object) -> list:
    """The command, where it sees no other process and can reach only loopback. The shell reaps orphans."""
    namespaces = unshare("--net", "--pid", "--fork", "--mount-proc", "--kill-child")
    return [*namespaces, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", *map(str, command)]


def environment(app: App, site: Path) -> dict[str, str]:
    return {"HOME": str(site), "XDG_RUNTIME_DIR": str(site), "DO_NOT_TRACK": "1", **app.environment(site)}


def prepared(app: App) -> Path:
    """Install the app and set its site up, unless that has been done with the same files and commands."""
    sources = SITES / "common", SITES / app.name
    files = sorted(path for source in sources for path in source.rglob("*.*") if path.suffix != ".pyc")
    digest = hashlib.sha256(b"".join([repr(app.set_up).encode(), *map(Path.read_bytes, files)])).hexdigest()
    site = app.install().resolve() / f"site-{digest[:8]}"
    if not (site / "complete").exists():
        shutil.rmtree(site, ignore_errors=True)
        for source in sources:
            shutil.copytree(source, site, dirs_exist_ok=True)
        for line in app.set_up:
            env = os.environ | environment(app, site)
            done = subprocess.run(confined("sh", "-c", line), cwd=site, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"`{line}` failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        (site / "complete").touch()
    return site


def copy_site(app: App, folder: Path) -> None:
    shutil.copytree(site := prepared(app), folder, symlinks=True, dirs_exist_ok=True)
    if (modules := site.parent / "node_modules").exists():
        (folder / modules.name).symlink_to(modules)
