"""Newer releases of puma and Sidekiq, from Debian's later suites. Each suite is unpacked once, under .tools/.

A suite's programs need its own Ruby and C library. So each runs in a mount namespace in which /usr is the suite's.
Everything else is shared with the test: its PID namespace, /tmp, /dev/shm and the project.
"""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.contrib import ROOT, output
from harness.guest.cache import cached
from harness.programs import need_program

# The suite that has each major version. None stands for the programs that are installed on this machine.
SUITES = {
    "puma": {5: None, 6: "trixie", 8: "forky"},
    "sidekiq": {6: None, 7: "trixie", 8: "forky"},
}

_PACKAGES = "puma,ruby-sidekiq,ruby-rack,bundler,dash,coreutils"
_PROGRAMS = "puma", "pumactl", "sidekiq", "ruby", "bundle"
_WRAPPER = """#!/bin/sh
exec unshare --mount sh -c 'mount --bind "$0" /usr && exec "$@"' {usr} /usr/bin/{program} "$@"
"""


def program(name, major):
    """The path of a command such as `puma` in this major version. It becomes the server, with the same pid."""
    suite = SUITES[name][major]
    if suite is None:
        return need_program(name, "apt install puma ruby-sidekiq")
    return str(programs_of(suite) / name)


def programs_of(suite):
    """A folder for PATH, with the suite's puma, pumactl, sidekiq, ruby and bundle."""
    return _unpacked(suite) / "bin"


def gems_of(suite):
    """The folder below which the suite's gems are, for a test that reads or copies their source."""
    return _unpacked(suite) / "usr"


def _unpacked(suite):
    if subprocess.run([need_program("unshare", "apt install util-linux"), "--mount", "true"]).returncode:
        pytest.skip(f"needs root, to run the Ruby of Debian {suite} in a mount namespace")
    if ROOT.resolve().is_relative_to("/usr"):
        pytest.skip(f"needs a checkout outside /usr, which the Ruby of Debian {suite} hides")
    return cached(f"ruby-{suite}", [_PACKAGES, _PROGRAMS, _WRAPPER], lambda folder: _build(suite, folder))


def _build(suite, folder):
    mmdebstrap = need_program("mmdebstrap", "apt install mmdebstrap")
    mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Identifier: Packages")
    if not mirrors:
        pytest.skip("needs Debian, and its package lists: apt-get update")
    # Not in the cache's folder, which apt's own user may be unable to reach.
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        root = Path(scratch, "root")
        # A mirror's index of a suite in development may be past its date. Its signature is still checked.
        options = ["--variant=extract", f"--include={_PACKAGES}", '--aptopt=Acquire::Check-Valid-Until "false"']
        command = [mmdebstrap, *options, suite, root, f"deb {mirrors.split()[0]} {suite} main"]
        built = subprocess.run(command, capture_output=True, text=True)
        if built.returncode:
            pytest.skip(f"needs apt's mirror to serve Debian {suite}: {built.stderr[-300:]}")
        output("mv", root / "usr", folder)

    (folder / "bin").mkdir()
    usr = shlex.quote(str(folder.with_suffix("") / "usr"))  # where the cache puts it once it is finished
    for name in _PROGRAMS:
        (folder / "bin" / name).write_text(_WRAPPER.format(usr=usr, program=name))
        (folder / "bin" / name).chmod(0o755)
