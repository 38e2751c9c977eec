import compileall
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness.launching import app_python, launcher
from harness.sandbox import Sandbox
from tests.conformance.running import Running


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """What an app's image holds: the launcher, and a Python that lacks this package."""
    image = SimpleNamespace(folder=tmp_path_factory.mktemp("image"))
    compileall.compile_dir(launcher(image).parent, quiet=1)
    app_python(image)
    return image


@pytest.fixture
def side_by_side(server, image, tmp_path_factory):
    """Runs a scene on the stock server and under the launcher, at the same time, and returns what each gave."""
    with ThreadPoolExecutor() as threads, ExitStack() as sandboxes:

        def start(scene, launched, env):
            sandbox = sandboxes.enter_context(Sandbox(tmp_path_factory.mktemp("box")))
            running = Running(server, sandbox, image, launched, env)
            return running, threads.submit(scene, running)

        def run(scene, env=None, tries=3 if server.hangs_by_itself else 1):
            sides = dict(start(scene, launched, env) for launched in (False, True))
            for running, seen in sides.items():
                print(f"--- {running.side}: {seen.exception() or seen.result()}\n{running.log[-3000:]}")
            if tries > 1 and any(running.has_hung for running in sides):
                return run(scene, env, tries - 1)
            return [seen.result() for seen in sides.values()]

        yield run
