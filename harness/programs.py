"""Finds the real programs that tests run, or skips the test and says what to install."""

import importlib.util
import os
import shutil
import sys

import pytest

# Marks a skip that CI accepts.
UNINSTALLABLE = "(not installed by CI)"


def need_program(name, install):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}: {install}")


def need_module(name):
    if not importlib.util.find_spec(name):
        pytest.skip(f"needs the Python module {name}: pip install '.[peers]'")
