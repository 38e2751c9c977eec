"""A few recycles of each web row of `make bench-loss`."""

import pytest

from benchmarks.loss.rows import Mode
from benchmarks.loss.web import ROWS

AVOIDABLE = {row.name: row for row in ROWS if not row.unavoidable}


@pytest.mark.parametrize("name", AVOIDABLE)
def test_no_request_fails(sandbox, name):
    result = AVOIDABLE[name].run(sandbox, Mode.OURS, 3)
    assert result.total > 0
    assert result.losses == {"failed": 0}


def test_the_load_sees_what_plain_term_loses(sandbox):
    assert AVOIDABLE["php-fpm"].run(sandbox, Mode.TERM, 5).losses["failed"] > 0
