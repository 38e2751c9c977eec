import time


def wait_for(condition, what="the condition", timeout=60):
    """Return the first true result of `condition`. `what` may be a function, for a late description."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what() if callable(what) else what}")
        time.sleep(0.02)
    return result
