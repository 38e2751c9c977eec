"""The README's steps: `watchdog ps`, `watchdog init`, and a run on what that wrote.

These see every server, and what `init` writes matches by runtime alone. So each test runs in a PID namespace of its
own, where it cannot touch a server of the user's.
"""

import json
import os
import subprocess
import sys
from functools import wraps

import pytest
import yaml

from harness.namespaces import new_pid_namespace
from harness.sandbox import free_port
from harness.waiting import wait_for
from harness.watchdog import COMMAND


def in_own_pid_namespace(test):
    """Runs the test anew in one, below a shell as PID 1."""

    @wraps(test)
    def wrapper(**fixtures):
        if os.getpid() < 10 and os.environ.get("OWN_PID_NAMESPACE"):
            return test(**fixtures)
        name = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0].partition("::")[2]
        pytest_there = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"{test.__code__.co_filename}::{name}",
        ]
        command = [*new_pid_namespace(), "sh", "-c", '"$@"; exit $?', "sh", *pytest_there]
        env = {**os.environ, "OWN_PID_NAMESPACE": "1"}
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        if "SKIPPED" in result.stdout:
            pytest.skip(result.stdout.partition("SKIPPED")[2].splitlines()[0])
        return None

    return wrapper


def watchdog(sandbox, *arguments):
    return subprocess.run([*COMMAND, *arguments], env=sandbox.env, capture_output=True, text=True)


def listed(sandbox, *arguments):
    return {pool["name"]: pool for pool in json.loads(watchdog(sandbox, "ps", "--json", *arguments).stdout)["pools"]}


def workers(pool):
    return [row["pid"] for row in pool["processes"] if row["role"] == "worker"]


def protect(sandbox, config):
    """Run what `init` wrote. Only its port is changed, since the usual one may be in use on this machine."""
    path = sandbox.write("watchdog.yaml", f"{config}listen: 127.0.0.1:{free_port()}\n")
    dog = sandbox.start([*COMMAND, "--config", path])
    pools = len(yaml.safe_load(config)["pools"])
    wait_for(lambda: dog.log.read_text().count(": watching ") == pools, dog.log.read_text)
    return dog
