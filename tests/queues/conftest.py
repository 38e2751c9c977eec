import pytest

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
