"""Starts a server as an app that lacks this package would: through `DIR/exec`."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from harness.watchdog import COMMAND


def launcher(sandbox):
    """The path of `DIR/exec`."""
    folder = sandbox.folder / "adapters"
    if not folder.exists():
        subprocess.run([*COMMAND, "adapters", folder], check=True, capture_output=True)
    return folder / "exec"


def app_python(sandbox):
    """An interpreter that has every package of this one, except watchdog-sidecar."""
    folder = sandbox.folder / "app-env"
    if not folder.exists():
        venv.create(folder, symlinks=True)
        packages = next(folder.glob("lib/*/site-packages"))
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if "watchdog_sidecar" not in entry.name:
                (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


def without_package(sandbox, command):
    """`command`, run by `app_python` if it is this Python or one of its scripts, such as gunicorn."""
    program, *arguments = map(str, command)
    if program == sys.executable:
        return [app_python(sandbox), *arguments]
    if os.path.dirname(program) == os.path.dirname(sys.executable):
        return [app_python(sandbox), program, *arguments]
    return [program, *arguments]


def launched(sandbox, command):
    """`command` through `DIR/exec`, in an environment that lacks the package."""
    return [launcher(sandbox), *without_package(sandbox, command)]
