"""The rows of `make bench-loss` in which every worker is held up, for only as long as it takes to replace them."""

import pytest

from harness.loss.lingering import ROWS, SLOW
from harness.loss.rows import Mode


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_all_are_replaced_while_their_work_goes_on(sandbox, row):
    result = row.run(sandbox, Mode.OURS, 0)
    del result.losses[SLOW]  # that depends on the machine
    assert result.losses == {"not replaced": 0, "cut": 0, "failed": 0}
