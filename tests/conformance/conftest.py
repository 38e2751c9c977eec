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

        def run(scene, env=None):
            boxes = [sandboxes.enter_context(Sandbox(tmp_path_factory.mktemp("box"))) for _ in range(2)]
            sides = Running(server, boxes[0], image, False, env), Running(server, boxes[1], image, True, env)
            seen = list(threads.map(scene, sides))
            for title, side, its in zip(("stock", "launched"), sides, seen, strict=True):
                print(f"--- {title}: {its}\n{side.log[-3000:]}")
            return seen

        yield run
