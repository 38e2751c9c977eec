import pytest

from harness.link import Link
from harness.sandbox import Sandbox
from tests.queues.store import Store


@pytest.fixture(scope="module")
def _server(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("redis")) as sandbox:
        yield Store(sandbox)


@pytest.fixture
def store(_server):
    _server.client.flushall()
    return _server


@pytest.fixture
def link(store):
    """The way to Redis for a command that the test holds up or cuts off."""
    with Link(store.port) as link:
        link.url = f"redis://127.0.0.1:{link.port}?socket_timeout=60"
        yield link
