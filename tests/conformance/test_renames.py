"""A server's next release may rename anything that an adapter relies on. The adapter must then stay out of its way."""

import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from harness.contrib import output
from harness.programs import need_program
from harness.queues import GEM, need_gem
from tests.conformance.python_copies import copy_with_rename
from tests.conformance.scenes import assert_alike, serving, stop_during_work
from tests.conformance.servers import BY_NAME
from watchdog_sidecar.adapters.relied_on import RELIED_ON

# The server on which a list of names is tried, by the first words of its key, where those are not its name.
SERVER_FOR = BY_NAME | {
    "gunicorn": BY_NAME["gunicorn-sync"],
    "gunicorn-eventlet": BY_NAME["gunicorn-eventlet-25"],
    "gunicorn-eventlet-http2": BY_NAME["gunicorn-eventlet-25"].variant("http2", "--http-protocols h2,h1"),
    "uvicorn": BY_NAME["uvicorn-workers"],
    "uvicorn-http2": BY_NAME["uvicorn-single"],
    "granian": BY_NAME["granian-asgi"],
    "celery": BY_NAME["celery-prefork"],
    "huey": BY_NAME["huey-threads"],
    "puma": BY_NAME["puma-cluster"],
    "unicorn-gc_between_requests": BY_NAME["unicorn"].variant("gc", "OPTION=gc_between_requests"),
    "unicorn-term_as_quit": BY_NAME["unicorn"].variant("term", "OPTION=term_as_quit"),
}
LEFT_OUT = {
    "solid_queue": "neither Debian nor conda-forge has it",
    "granian threads": "it needs a free-threaded Python",
    "granian.server.common:SocketSpec.build": "it is in compiled code",
}

# Run by the server's own Ruby, which may have a /usr of its own.
COPY_GEM = """
gem, folder = ARGV
require gem
main = $LOAD_PATH.resolve_feature_path(gem).last
FileUtils.cp_r([main, main.delete_suffix(".rb")], folder)
"""


def ruby_names():
    """Read as text, so that the cases are the same on a machine without Ruby."""
    text = (GEM / "watchdog_sidecar/relied_on.rb").read_text()
    lists = {key: names.split() for key, names in re.findall(r'"([^"]+)" => %w\[(.*?)\]', text, re.S)}
    assert lists and len(lists) == text.count("=>"), "relied_on.rb has a list in another form"
    return lists


def server_for(key):
    words = key.split()
    names = ("-".join(words[:count]) for count in range(len(words), 0, -1))
    return next(SERVER_FOR[name] for name in names if name in SERVER_FOR)


def cases(lists):
    return [
        pytest.param(server_for(key), name, id=f"{key}-{name}".replace(" ", "-"))
        for key, names in lists.items()
        for name in names
        if key not in LEFT_OUT and name not in LEFT_OUT
    ]


def assert_as_stock(side_by_side, env, word):
    def scene(running):
        serving(running)
        seen = stop_during_work(running)
        if running.launched:
            said = re.findall(r"watchdog-sidecar: .*", running.log)
            assert len(said) == 1 and "stays out" in said[0] and word in said[0], said
        return seen

    assert_alike(*side_by_side(scene, env))


@pytest.mark.parametrize(("server", "name"), cases(RELIED_ON))
def test_a_python_server_with_a_renamed_name_is_as_stock(server, name, side_by_side, tmp_path):
    path = [*(server.version.find(server.runtime)[1].values() if server.version else ()), *sys.path]
    packages = {server.runtime, re.split("[.:]", name)[0], *re.findall("uvicorn_worker", server.command)}
    specs = [
        PathFinder.find_spec(package, path) or pytest.skip(f"needs {package}: {server.install}") for package in packages
    ]
    copy_with_rename([Path(spec.origin).parent for spec in specs], name, tmp_path)
    assert_as_stock(side_by_side, {"PYTHONPATH": str(tmp_path)}, re.split("[.:]", name)[-1])


@pytest.mark.parametrize(("server", "name"), cases(ruby_names()))
def test_a_ruby_server_with_a_renamed_name_is_as_stock(server, name, side_by_side, tmp_path):
    if server.runtime == "resque":
        need_gem("resque", "resque")
    ruby = server.version.ruby(server.runtime) if server.version else need_program("ruby", "apt install ruby")
    output(ruby, "-rfileutils", "-e", COPY_GEM, server.runtime, tmp_path)
    word = re.split(r"[#.]", name)[-1].rstrip("!?=")
    for source in tmp_path.rglob("*.rb"):
        source.write_text(re.sub(rf"\b{word}\b", f"{word}_renamed", source.read_text()))
    assert_as_stock(side_by_side, {"RUBYLIB": str(tmp_path)}, word)
