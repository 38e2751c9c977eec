import pytest

pytest.register_assert_rewrite("guest_tests.common")
