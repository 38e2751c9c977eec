"""A short run of each queue row of `make bench-loss`."""

import pytest

from harness.loss import queues, threaded
from harness.loss.rows import Mode


@pytest.mark.parametrize("row", queues.ROWS + threaded.ROWS, ids=lambda row: row.name)
def test_no_job_is_lost_failed_or_repeated(sandbox, monkeypatch, row):
    monkeypatch.setattr(queues, "WORKERS", 3)
    monkeypatch.setitem(queues.LIMITS, "max_age", "1s..2s")
    monkeypatch.setattr(queues, "LONG_JOBS", (1, 1))
    monkeypatch.setattr("harness.queue_load.BURST", 2 if "Spawn" in row.name else 10)
    result = row.run(sandbox, Mode.OURS, 4)
    assert result.recycles >= 4
    assert result.losses == {"lost": 0, "failed": 0, "repeated": 0}
