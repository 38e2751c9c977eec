"""Older releases of the Python servers. pip installs each once, under .tools/."""

import fcntl
import subprocess
import sys
from pathlib import Path

import pytest

_FOLDER = Path(__file__).parents[1] / ".tools" / f"old-versions-{sys.implementation.cache_tag}"

# The oldest supported release of each, and what it needs beside it.
OLDEST = {
    "celery": ("celery==5.2.7", "kombu==5.2.4", "redis==4.6.0", "setuptools<80"),
    "gunicorn": ("gunicorn==20.1.0", "setuptools<80"),
    "rq": ("rq==1.16.2", "redis==4.6.0"),
}


def installed(*requirements):
    """A folder with these packages. Put it on PYTHONPATH, where it hides the current releases."""
    folder = _FOLDER / "+".join(requirements).replace("<", "-below-")
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            command = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", folder]
            pip = subprocess.run([*command, *requirements], capture_output=True, text=True)
            if pip.returncode:
                pytest.skip(f"needs pip to install {' '.join(requirements)}: {pip.stderr[-300:]}")
            (folder / "complete").touch()
    return folder


def oldest(server):
    return installed(*OLDEST[server])
