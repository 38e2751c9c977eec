"""A few recycles of each web row of `make bench-loss`."""

import pytest

from harness.loss.rows import Mode
from harness.loss.web import ROWS

BY_NAME = {row.name: row for row in ROWS}


@pytest.mark.parametrize("name", BY_NAME)
def test_no_request_fails(sandbox, name):
    result = BY_NAME[name].run(sandbox, Mode.OURS, 2)
    assert result.total > 0
    assert result.losses == {"failed": 0}


def test_the_load_sees_what_plain_term_loses(sandbox):
    assert BY_NAME["php-fpm"].run(sandbox, Mode.TERM, 5).losses["failed"] > 0
