import pytest

from harness.emulator import Emulator, Subscription
from harness.programs import need_module
from harness.pubsub_workers import KINDS, Workers
from harness.sandbox import Sandbox


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    need_module("grpc")
    with Sandbox(tmp_path_factory.mktemp("emulator")) as box:
        emulator = Emulator(box)
        # Much rests on `unacked` seeing a message that someone still holds.
        subscription = Subscription(emulator, ackDeadlineSeconds=600)
        subscription.publish("held")
        assert subscription.lease() and not subscription.take() and subscription.unacked() == ["held"]
        yield emulator


@pytest.fixture
def subscription(emulator, request):
    """Parametrize it indirectly to give it settings."""
    return Subscription(emulator, **getattr(request, "param", {}))


@pytest.fixture
def workers(sandbox, subscription):
    return Workers(sandbox, subscription)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param
