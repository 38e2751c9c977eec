"""Namespaces of a test's own."""

import os
import subprocess

import pytest

from harness.programs import need_program


def unshare(*kinds):
    """The command prefix, or a skip where this user may not have such namespaces."""
    command = [need_program("unshare", "apt install util-linux"), *["--map-root-user"] * bool(os.geteuid()), *kinds]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs namespaces: run as root, or allow unprivileged user namespaces")
    return command


def new_pid_namespace():
    return unshare("--pid", "--fork", "--mount-proc", "--kill-child")


def need_root():
    if os.geteuid():
        pytest.skip("needs a second user: run as root")
