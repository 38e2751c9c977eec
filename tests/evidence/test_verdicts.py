"""A sample of `python -m benchmarks.leaks`, on real apps under load, and the trim that spares a recycle."""

import pytest

from harness import planted

SAMPLE = "celery unbounded_lru_cache", "fastapi tasks_that_never_end", "django middleware", "django catalogue_alone"


@pytest.mark.parametrize("name", SAMPLE)
def test_the_verdict_names_what_was_planted_and_no_user(sandbox, name):
    [case] = [case for case in (*planted.CASES, *planted.HEALTHY) if str(case) == name]
    assert planted.is_right(case, verdict := planted.verdict_on(sandbox, case)), verdict


def test_with_explain_off_nothing_is_said_and_nothing_is_sampled(sandbox):
    store = planted.start_store(sandbox, "django", "module_cache")
    watchdog = planted.watch(sandbox, store, explain=False)
    marks = [sandbox.counter_dir / f".no-sampling-{worker.pid}" for worker in store.workers]
    watchdog.wait(lambda: all(mark.exists() for mark in marks), "word to the samplers")
    with store.load(clients=1):
        pid = watchdog.wait_log(r"recycling worker (\d+)")[1]
    assert "verdict" not in watchdog.log and "suspect" not in watchdog.log
    watchdog.wait(
        lambda: all(path.name.rpartition("-")[2] != pid for path in sandbox.counter_dir.iterdir()),
        "its files to be removed",
    )
