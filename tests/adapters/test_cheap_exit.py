"""A recycled worker exits without copying the heap that it shares with its master, and loses no data for that."""

import sys

import pytest

from harness.asking import ask_to_drain
from harness.sandbox import alive
from harness.web_servers import Gunicorn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

SHOP = """
import atexit, gc, logging, mmap, os
import app
logging.basicConfig(filename="shop.log")
atexit.register(lambda: os.mknod(f"frozen-{gc.get_freeze_count() > 10_000}.{os.getpid()}"))
def wsgi(environ, start_response):
    global journal, index
    if environ["PATH_INFO"] in ("/index", "/order"):
        with open("journal", "w+b") as file:
            file.truncate(1)
            index = mmap.mmap(file.fileno(), 1)
    if environ["PATH_INFO"] == "/order":
        journal = open("journal", "w")
        journal.write("one order")
    return app.wsgi(environ, start_response)
"""


def frozen_at_exit(sandbox, path, stop):
    sandbox.write("shop.py", SHOP)
    server = Gunicorn(sandbox, "--preload", workers=1, app="shop:wsgi")
    [worker] = server.wait_ready(1)
    server.post(path)
    stop(worker, server.report(worker.pid))
    server.wait(lambda: not alive(worker), "the worker to exit")
    [mark] = sandbox.folder.glob(f"frozen-*.{worker.pid}")
    return "True" in mark.name


def recycle(worker, report):
    ask_to_drain(worker.pid, report)


@pytest.mark.parametrize("path", ["/", "/index"], ids=["with a log", "with a mapped file"])
def test_a_recycle_leaves_the_heap_alone_and_runs_exit_handlers(sandbox, path):
    assert frozen_at_exit(sandbox, path, recycle)


def test_a_file_that_the_app_never_closes_is_still_flushed(sandbox):
    frozen_at_exit(sandbox, "/order", recycle)
    assert (sandbox.folder / "journal").read_text() == "one order"


def test_any_other_stop_exits_as_usual(sandbox):
    assert not frozen_at_exit(sandbox, "/", lambda worker, _: worker.terminate())
