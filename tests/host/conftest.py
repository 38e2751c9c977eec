import sys

import pytest

from harness.fake_proc import FakeProc

if sys.platform != "linux":
    pytest.skip("needs Linux", allow_module_level=True)


@pytest.fixture
def proc(tmp_path):
    return FakeProc(tmp_path)
