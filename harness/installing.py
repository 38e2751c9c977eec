"""Packages from PyPI and npm, and Node's releases from conda-forge. Each is installed once, under .tools/."""

import fcntl
import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.programs import need_program

_FOLDER = Path(__file__).parents[1] / ".tools" / "installed"


def from_pypi(*requirements):
    """The bin folder of a virtual environment that holds these, and lacks this package."""

    def commands(folder):
        uv = need_program("uv", "pip install '.[peers]'")
        yield [uv, "venv", "--python", sys.executable, folder]
        yield [uv, "pip", "install", "--compile-bytecode", "--python", folder, *requirements]

    return _installed(requirements, commands) / "bin"


def from_npm(*packages):
    """The node_modules folder that holds these."""

    def commands(folder):
        npm = need_program("npm", "apt install npm")
        yield [npm, "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", *packages]

    return _installed(packages, commands) / "node_modules"


def node_release(major):
    """The bin folder of that release of Node."""

    def commands(folder):
        micromamba = need_program("micromamba", "see https://mamba.readthedocs.io")
        yield [micromamba, "create", "--yes", "--prefix", folder, "--channel", "conda-forge", f"nodejs={major}"]

    return _installed([f"nodejs{major}", str(major)], commands) / "bin"


def in_free_threaded_python(*requirements):
    """The bin folder of a Python without the GIL that holds these."""

    def commands(folder):
        micromamba = need_program("micromamba", "see https://mamba.readthedocs.io")
        python = ["python-freethreading=3.14", "pip"]
        yield [micromamba, "create", "--yes", "--prefix", folder, "--channel", "conda-forge", *python]
        yield [folder / "bin/python", "-m", "pip", "install", *requirements]

    return _installed(["free-threaded", *requirements], commands) / "bin"


def _installed(names, commands):
    digest = hashlib.sha256(" ".join(names).encode()).hexdigest()[:8]
    folder = _FOLDER / f"{re.match(r'[a-z0-9-]*', names[0])[0]}-{digest}"
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            for command in commands(folder):
                done = subprocess.run(command, capture_output=True, text=True)
                if done.returncode:
                    pytest.skip(f"needs to install {' '.join(names)}: {done.stderr[-500:]}")
            (folder / "complete").touch()
    return folder
