"""The adapters of earlier releases stay in app images, so this watchdog must go on recycling their workers safely."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness.contrib import ROOT, output
from harness.programs import need_program
from tests.conformance.running import Running
from tests.conformance.scenes import lost_in_a_recycle, serving
from tests.conformance.servers import BY_NAME, FromDebian
from tests.conformance.web_clients import APPS

GUNICORN_CONFIG = "-c python:watchdog_sidecar.adapters.gunicorn"
# The first release had no launcher. Its manual says to add these to the command.
LOADED_BY_HAND = {
    "gunicorn-sync": GUNICORN_CONFIG,
    "gunicorn-gthread": GUNICORN_CONFIG,
    "gunicorn-gevent": GUNICORN_CONFIG,
    "gunicorn-asgi": GUNICORN_CONFIG,
    "gunicorn-uvicorn": GUNICORN_CONFIG,
    "puma-cluster": "adapted.ru",
    "unicorn": "adapted.ru",
    "celery-prefork": "-I watchdog_sidecar.adapters.celery",
    "celery-threads": "-I watchdog_sidecar.adapters.celery",
    "rq": "-w watchdog_sidecar.adapters.rq.Worker",
    "resque": "-r watchdog_sidecar/resque",
}
LAUNCHED = [
    *LOADED_BY_HAND,
    "uvicorn-workers",
    "granian-asgi",
    "granian-wsgi",
    "hypercorn",
    "dramatiq",
    "huey-threads",
    "huey-processes",
    "sidekiq",
]
RUBY_VERSIONS = {"puma": FromDebian(5), "sidekiq": FromDebian(6)}


def as_tested_then(name):
    """Those releases were not tested with HTTP/2, or with newer Ruby servers."""
    server = BY_NAME[name]
    return replace(server, http2=None, version=RUBY_VERSIONS.get(server.runtime))


def checked_out(commit, tmp_path_factory):
    git = [need_program("git", "apt install git"), "-C", ROOT]
    archive = subprocess.run([*git, "archive", commit, "src", "contrib/ruby"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {commit}: run it in a clone, after `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp(commit)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return SimpleNamespace(folder=folder)


@pytest.fixture(scope="module")
def image_of_208f6d2(tmp_path_factory):
    return checked_out("208f6d2", tmp_path_factory)


@pytest.fixture(scope="module")
def image_of_35bdab3(tmp_path_factory):
    image = checked_out("35bdab3", tmp_path_factory)
    # Python looks in its working folder first, so it runs that release.
    output(sys.executable, "-m", "watchdog_sidecar", "adapters", image.folder / "adapters", cwd=image.folder / "src")
    return image


def assert_recycled_without_loss(running):
    serving(running)
    assert lost_in_a_recycle(running) == {}
    assert running.watchdog.metric("jobs_total") > 0  # which only an adapter can tell it
    assert not any(b" asks=" in path.read_bytes() for path in running.counter_files()), "it has today's adapter"


@pytest.mark.parametrize("name", LOADED_BY_HAND)
def test_an_adapter_of_208f6d2(sandbox, image_of_208f6d2, name):
    image = image_of_208f6d2
    sandbox.write("adapted.ru", f'require "watchdog_sidecar/rack"\n{(APPS / "config.ru").read_text()}')
    server = as_tested_then(name).variant("adapted", LOADED_BY_HAND[name])
    env = {"PYTHONPATH": str(image.folder / "src"), "RUBYLIB": str(image.folder / "contrib/ruby/lib")}
    assert_recycled_without_loss(Running(server, sandbox, image, launched=False, env=env))


@pytest.mark.parametrize("name", LAUNCHED)
def test_an_adapter_of_35bdab3(sandbox, image_of_35bdab3, name):
    assert_recycled_without_loss(Running(as_tested_then(name), sandbox, image_of_35bdab3, launched=True))
